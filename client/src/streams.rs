//! Whole versions, streamed in and out as frames.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use shardvec_protocol::admin::{ImportOptions, ImportReport};
use shardvec_protocol::frame::{self, FrameSplitter};
use shardvec_protocol::{Batch, Limits};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::transport::table_path;
use crate::{Client, ClientError, Result};

/// Batches are sent in frames of about this size: the server works on one while the next arrives.
const FRAME_BYTES: usize = 1 << 20;

impl Client {
    /// Starts an import. Its first batch, which may have no rows, sets the width and the key kind.
    pub fn import(&self, table: &str, options: &ImportOptions) -> Result<Import> {
        let query = serde_urlencoded::to_string(options).expect("options are plain values");
        let request = self
            .request(Method::POST, &table_path(table, &format!("/import?{query}"))?)
            .header(CONTENT_TYPE, frame::CONTENT_TYPE);
        let (frames, mut queue) = mpsc::channel(2);
        let body = stream::poll_fn(move |cx| queue.poll_recv(cx)).flat_map(stream::iter);
        let client = self.clone();
        let reply = async move { client.read_json(client.send(request, body).await?).await };
        Ok(Import { frames, reply: tokio::spawn(reply) })
    }

    /// Reads every row of a live or staged version, in key order.
    pub async fn scan(&self, table: &str, version: u64) -> Result<Scan> {
        let path = table_path(table, &format!("/versions/{version}/scan"))?;
        let request = self.request(Method::GET, &path).header(CONTENT_LENGTH, 0);
        Ok(Scan {
            body: self.send(request, stream::empty()).await?,
            client: self.clone(),
            splitter: FrameSplitter::new(Limits::default()),
            chunk: Bytes::new(),
        })
    }
}

/// An import under way. Dropped before [`Import::finish`], it leaves nothing on the server.
pub struct Import {
    frames: mpsc::Sender<Vec<Bytes>>,
    reply: JoinHandle<Result<ImportReport>>,
}

impl Import {
    /// Sends a batch of any size. After an error the import is over, and must be dropped.
    pub async fn send(&mut self, batch: &Batch) -> Result<()> {
        let rows = batch.keys.len();
        let row_bytes = batch.vectors.row_bytes() + 8 + batch.keys.text_bytes() / rows.max(1);
        let step = FRAME_BYTES.div_ceil(row_bytes);
        for start in (0..rows.max(1)).step_by(step) {
            let range = start..rows.min(start + step);
            let (keys, vectors) = (batch.keys.select(range.clone()), batch.vectors.slice(range));
            let part = Batch { kind: batch.kind, keys, vectors }.to_part();
            self.send_frame(frame::encode(vec![part])).await?;
        }
        Ok(())
    }

    /// Returns once the rows are on disk and the version is in place.
    pub async fn finish(mut self) -> Result<ImportReport> {
        self.send_frame(frame::encode(Vec::new())).await?;
        drop(self.frames);
        self.reply.await.map_err(ClientError::bad_reply)?
    }

    /// Gives up, and waits until the server has let go of what it received.
    pub async fn abandon(self) {
        drop(self.frames);
        let _refusal = self.reply.await;
    }

    async fn send_frame(&mut self, chunks: Vec<Bytes>) -> Result<()> {
        tokio::select! {
            biased;
            reply = &mut self.reply => {
                reply.map_err(ClientError::bad_reply)??;
                Err(ClientError::bad_reply("the import was accepted before its end"))
            }
            Ok(()) = self.frames.send(chunks) => Ok(()),
        }
    }
}

/// The rows of a version, as they arrive. The first batch may be empty; there is always one.
pub struct Scan {
    client: Client,
    body: Incoming,
    splitter: FrameSplitter,
    chunk: Bytes,
}

impl Scan {
    /// The next batch, or `None` once the server has said that there are no more.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(bytes) =
                self.splitter.next(&mut self.chunk).map_err(ClientError::bad_reply)?
            {
                let parts = frame::decode(&bytes).map_err(ClientError::bad_reply)?;
                let batch = parts.first().map(|part| Batch::from_part(part, &Limits::default()));
                return batch.transpose().map_err(ClientError::bad_reply);
            }
            self.chunk = match self.body.frame().await {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(cause)) => return Err(self.client.transport_error(cause)),
                None => return Err(self.client.transport_error("the scan was cut off")),
            };
        }
    }
}
