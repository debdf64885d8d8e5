//! A request that has been let in, with its body read.

use std::sync::Arc;

use actix_web::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, web};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shardvec_actors::{Node, Once, Permit, priority};
use shardvec_protocol::{Result, ensure, error, frame, json, quoted, raw};

use crate::body::{self, Chunks};
use crate::error::Reply;
use crate::server::Worker;

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// Specs and the like are small, and their JSON takes many times its size once parsed.
const MAX_ADMIN_BYTES: usize = 1 << 20;

/// A reply comes in the encoding of its request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Raw,
    Frame,
}

impl Encoding {
    /// Anything that is not one of the binary types is JSON, as `curl -d` needs.
    fn of(request: &HttpRequest) -> Self {
        let declared = request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let declared = declared.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        let is = |encoding: Self| declared.eq_ignore_ascii_case(encoding.content_type().as_bytes());
        [Self::Raw, Self::Frame].into_iter().find(|&encoding| is(encoding)).unwrap_or(Self::Json)
    }

    fn content_type(self) -> &'static str {
        match self {
            Self::Json => json::CONTENT_TYPE,
            Self::Raw => raw::CONTENT_TYPE,
            Self::Frame => frame::CONTENT_TYPE,
        }
    }

    /// What a byte costs to read or to write. Text is so many times slower.
    pub fn cost(self) -> usize {
        if self == Self::Json { 8 } else { 1 }
    }

    pub fn respond(self, chunks: Vec<Bytes>, permit: Option<Permit>) -> HttpResponse {
        let mut response = HttpResponse::Ok().body(Chunks::new(chunks, permit));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(self.content_type()));
        response
    }
}

pub fn worker(request: &HttpRequest) -> &Worker {
    request.app_data().expect("every app is given its worker")
}

/// A segment of the path that the route names.
pub fn segment<'a>(request: &'a HttpRequest, name: &str) -> &'a str {
    request.match_info().get(name).unwrap_or_default()
}

/// The table in a path that starts `/v1/tables/`.
pub fn table(request: &HttpRequest) -> &str {
    request.match_info().as_str().split('/').nth(3).unwrap_or_default()
}

pub fn refuse_query(request: &HttpRequest) -> Result<()> {
    let query = request.query_string();
    ensure!(
        query.is_empty(),
        BadRequest,
        "the query is {}, but this call takes its options in the body; only the raw encoding \
         (`Content-Type: {}`) takes them in the query",
        quoted(query),
        raw::CONTENT_TYPE
    );
    Ok(())
}

/// For a call that could not keep the header's promise.
pub fn refuse_idempotency_key(request: &HttpRequest) -> Result<()> {
    let given = request.headers().contains_key(IDEMPOTENCY_KEY);
    ensure!(!given, BadRequest, "this call takes no `Idempotency-Key`");
    Ok(())
}

pub struct Call {
    pub request: HttpRequest,
    pub encoding: Encoding,
    pub body: Bytes,
    pub permit: Permit,
}

impl Call {
    pub async fn read(request: HttpRequest, payload: web::Payload) -> Result<Self> {
        let (node, headers, encoding) =
            (&worker(&request).node, request.headers(), Encoding::of(&request));
        let mut permit = node.admit()?;
        if let Some(coding) = headers.get(CONTENT_ENCODING).filter(|&coding| coding != "identity") {
            let coding = quoted(coding.to_str().unwrap_or("?"));
            return Err(error!(
                BadRequest,
                "`Content-Encoding` is {coding}; bodies are not compressed"
            ));
        }
        if encoding != Encoding::Raw {
            refuse_query(&request)?;
        }
        let declared =
            headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let body =
            body::read(&mut payload.into_inner(), declared, &node.limits(), &mut permit).await?;
        Ok(Self { request, encoding, body, permit })
    }

    pub fn node(&self) -> &Arc<Node> {
        &worker(&self.request).node
    }

    pub fn table(&self) -> String {
        table(&self.request).to_owned()
    }

    /// The body of a call that takes only JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        refuse_query(&self.request)?;
        let bytes = self.body.len();
        ensure!(
            bytes <= MAX_ADMIN_BYTES,
            TooLarge,
            "the body takes {bytes} bytes; the limit for this call is {MAX_ADMIN_BYTES}"
        );
        json::from_slice(&self.body)
    }

    /// Checks the body of a call that has no fields.
    pub fn no_fields(&self) -> Result<()> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct NoFields {}

        self.json().map(|NoFields {}| ())
    }

    pub fn once(&self) -> Result<Option<Once>> {
        let Some(key) = self.request.headers().get(IDEMPOTENCY_KEY) else { return Ok(None) };
        let length = key.len();
        ensure!(
            (1..=255).contains(&length),
            BadRequest,
            "`Idempotency-Key` has {length} bytes; expected 1 to 255"
        );
        let (path, query) = (self.request.path(), self.request.query_string());
        Ok(Some(Once::new(key.as_bytes(), &[path.as_bytes(), query.as_bytes(), &self.body])))
    }

    /// Runs one of the controller's calls on a thread that may block, to its end even if the client
    /// hangs up, and replies with its result as JSON.
    pub async fn control<T: Serialize + Send + 'static>(
        self,
        work: impl FnOnce(&Node) -> Result<T> + Send + 'static,
    ) -> Reply {
        let (node, permit) = (self.node().clone(), self.permit);
        let result = blocking(move || work(&node).map(|done| (done, permit))).await;
        Ok(HttpResponse::Ok().json(result?.0))
    }
}

/// Starts `work` at once, on a thread that may block.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::task::spawn_blocking(|| {
        priority::stand_back();
        work()
    });
    async { task.await.map_err(|_| error!(Unavailable, "the server is stopping"))? }
}
