//! Pooled HTTP connections to one server.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Builder;
use hyper::{Method, Uri};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shardvec_protocol::frame::{self, Part};
use shardvec_protocol::{Error, check_name, error, json, quoted};

use crate::{ClientError, Result};

/// A handle on one server. Clones share its connections.
#[derive(Debug, Clone)]
pub struct Client {
    url: String,
    pool: legacy::Client<HttpConnector, UnsyncBoxBody<Bytes, Infallible>>,
    idempotency_key: Option<HeaderValue>,
}

impl Client {
    /// Connections are made when they are first needed.
    pub fn new(url: &str) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        match url.parse::<Uri>() {
            Ok(uri) if uri.scheme_str() == Some("http") && uri.query().is_none() => {}
            _ => return Err(ClientError::BadUrl(url)),
        }
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(Duration::from_secs(10)));
        let pool = legacy::Client::builder(TokioExecutor::new())
            // Sooner than the server closes them, so that no request meets a closing connection.
            .pool_idle_timeout(Duration::from_secs(30))
            .build(connector);
        Ok(Self { url: url.trim_end_matches('/').to_owned(), pool, idempotency_key: None })
    }

    /// A handle for one write, which the server applies once however often it is sent. After an
    /// error that leaves the outcome unknown, make the same call with the same key.
    ///
    /// ```no_run
    /// # use shardvec_client::{Client, Result, protocol::Push};
    /// # async fn example(client: Client, push: Push) -> Result<()> {
    /// client.with_idempotency_key("job-7/rank-0/step-12")?.push(&push).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn with_idempotency_key(&self, key: &str) -> Result<Self> {
        let key = HeaderValue::from_str(key).map_err(|_| {
            error!(
                BadRequest,
                "the idempotency key is {}; expected no control characters",
                quoted(key)
            )
        })?;
        Ok(Self { idempotency_key: Some(key), ..self.clone() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> Builder {
        let request = hyper::Request::builder().method(method).uri(format!("{}{path}", self.url));
        match &self.idempotency_key {
            Some(key) => request.header("idempotency-key", key),
            None => request,
        }
    }

    /// Sends a request, and returns the body of a successful reply as it arrives.
    pub(crate) async fn send(
        &self,
        request: Builder,
        body: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<Incoming> {
        let body = StreamBody::new(body.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync();
        let request = request.body(body).map_err(|cause| self.transport_error(cause))?;
        let reply =
            self.pool.request(request).await.map_err(|cause| self.transport_error(cause))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply.into_body());
        }
        let body = self.collect(reply.into_body()).await?;
        Err(match serde_json::from_slice::<Error>(&body) {
            Ok(error) => error.into(),
            Err(_) => {
                let text = quoted(&String::from_utf8_lossy(&body));
                ClientError::BadReply(format!("{status}, with the body {text}"))
            }
        })
    }

    pub(crate) async fn collect(&self, body: Incoming) -> Result<Bytes> {
        Ok(body.collect().await.map_err(|cause| self.transport_error(cause))?.to_bytes())
    }

    pub(crate) async fn read_json<T: DeserializeOwned>(&self, body: Incoming) -> Result<T> {
        serde_json::from_slice(&self.collect(body).await?).map_err(ClientError::bad_reply)
    }

    /// A call with no body and a JSON reply.
    pub(crate) async fn call<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        let request = self.request(method, path).header(CONTENT_LENGTH, 0);
        self.read_json(self.send(request, stream::empty()).await?).await
    }

    pub(crate) async fn call_json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let body = serde_json::to_vec(body).expect("request bodies are plain data");
        let request = self
            .request(method, path)
            .header(CONTENT_TYPE, json::CONTENT_TYPE)
            .header(CONTENT_LENGTH, body.len());
        self.read_json(self.send(request, stream::iter([body.into()])).await?).await
    }

    /// Posts a frame, and returns the parts of the frame that answers it.
    pub(crate) async fn call_frame(&self, request: Builder, parts: Vec<Part>) -> Result<Vec<Part>> {
        let chunks = frame::encode(parts);
        let request = request
            .header(CONTENT_TYPE, frame::CONTENT_TYPE)
            .header(CONTENT_LENGTH, chunks.iter().map(Bytes::len).sum::<usize>());
        let reply = self.collect(self.send(request, stream::iter(chunks)).await?).await?;
        frame::decode(&reply).map_err(ClientError::bad_reply)
    }

    /// Posts a frame of one part, and reads the one part that answers it.
    pub(crate) async fn call_part<T>(
        &self,
        path: &str,
        part: Part,
        read: fn(&Part) -> shardvec_protocol::Result<T>,
    ) -> Result<T> {
        match &self.call_frame(self.request(Method::POST, path), vec![part]).await?[..] {
            [part] => read(part).map_err(ClientError::bad_reply),
            parts => Err(ClientError::BadReply(format!("{} results for 1 request", parts.len()))),
        }
    }

    pub(crate) fn transport_error(
        &self,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> ClientError {
        ClientError::Transport { url: self.url.clone(), source: cause.into() }
    }
}

/// The path of a table, followed by `rest`. A valid name needs no escaping.
pub(crate) fn table_path(table: &str, rest: &str) -> Result<String> {
    check_name("table", table)?;
    Ok(format!("/v1/tables/{table}{rest}"))
}
