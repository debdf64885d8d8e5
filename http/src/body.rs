//! Reading request bodies, and sending reply bodies without joining their chunks.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::Payload;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use shardvec_actors::Permit;
use shardvec_protocol::{Limits, Result, error};

const IDLE: Duration = Duration::from_secs(30);

/// The next chunk of a request's body, unless the client takes longer than `patience` to send it.
pub async fn next_chunk(payload: &mut Payload, patience: Duration) -> Result<Option<Bytes>> {
    // Most chunks are there already, and need no timer.
    let chunk = match payload.next().now_or_never() {
        Some(chunk) => chunk,
        None => tokio::time::timeout(patience, payload.next()).await.map_err(|_| {
            error!(RequestTimeout, "no more of the body came for {} seconds", patience.as_secs())
        })?,
    };
    chunk.transpose().map_err(|cause| error!(BadRequest, "the body could not be read: {cause}"))
}

/// Reads a whole body. A `declared` length is checked and counted before any of it is read.
pub async fn read(
    payload: &mut Payload,
    declared: Option<usize>,
    limits: &Limits,
    permit: &mut Permit,
) -> Result<Bytes> {
    let expected = declared.unwrap_or(0);
    limits.check_request_bytes(expected)?;
    permit.hold(expected)?;
    let mut body = Vec::new();
    while let Some(chunk) = next_chunk(payload, IDLE).await? {
        if Some(chunk.len()) == declared {
            return Ok(chunk);
        }
        if declared.is_none() {
            limits.check_request_bytes(body.len() + chunk.len())?;
            permit.hold(chunk.len())?;
        }
        body.reserve_exact(expected.saturating_sub(body.len()));
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// A reply of known length. It holds its request's permit until the socket has taken it.
pub struct Chunks {
    chunks: std::vec::IntoIter<Bytes>,
    length: usize,
    permit: Option<Permit>,
}

impl Chunks {
    pub fn new(chunks: Vec<Bytes>, permit: Option<Permit>) -> Self {
        Self { length: chunks.iter().map(Bytes::len).sum(), chunks: chunks.into_iter(), permit }
    }
}

impl MessageBody for Chunks {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.length as u64)
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Bytes, Infallible>>> {
        // An empty chunk would be taken for the end.
        let chunk = self.chunks.find(|chunk| !chunk.is_empty());
        if chunk.is_none() {
            self.permit = None;
        }
        Poll::Ready(chunk.map(Ok))
    }
}
