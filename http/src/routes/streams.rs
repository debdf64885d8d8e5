//! Whole versions, in and out as streams of frames that end with an empty one.

use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::{HttpRequest, HttpResponse, web};
use bytes::Bytes;
use futures_util::stream;
use shardvec_protocol::admin::ImportOptions;
use shardvec_protocol::frame::{self, FrameSplitter};
use shardvec_protocol::{Batch, Limits, Result, ensure, error};
use tokio::sync::mpsc;

use super::versions::version_in_path;
use crate::body::next_chunk;
use crate::call::{Call, blocking, refuse_idempotency_key, segment, worker};
use crate::error::Reply;

/// A client may have to read or write much of a large file between two frames.
const PATIENCE: Duration = Duration::from_secs(600);

pub async fn import(request: HttpRequest, payload: web::Payload) -> Reply {
    refuse_idempotency_key(&request)?;
    let options = web::Query::<ImportOptions>::from_query(request.query_string());
    let options = options.map_err(|cause| error!(BadRequest, "{cause}"))?.into_inner();
    let (node, table) = (worker(&request).node.clone(), segment(&request, "table").to_owned());
    let (limits, mut permit) = (node.limits(), node.admit()?);
    permit.hold_for_long(limits.request_bytes)?;

    // A frame's limit on ids bounds a request's work; a stream is bounded by the memory limit.
    let any_ids = Limits { ids: usize::MAX, ..limits };
    let (frames, mut received) = mpsc::channel::<Result<Bytes>>(2);
    let mut next_batch = move || {
        let parts = frame::decode(&received.blocking_recv().ok_or_else(cut_off)??)?;
        ensure!(parts.len() <= 1, BadRequest, "a frame has {} parts; expected 1", parts.len());
        parts.first().map(|part| Batch::from_part(part, &any_ids)).transpose()
    };
    let imported = blocking(move || {
        let _held = permit;
        node.import(&table, &options, std::iter::from_fn(|| next_batch().transpose()))
    });

    let mut payload = payload.into_inner();
    tokio::select! {
        () = frames.closed() => {}
        Err(error) = forward(&mut payload, &frames, limits) => drop(frames.send(Err(error)).await),
    }
    Ok(HttpResponse::Ok().json(imported.await?))
}

/// Passes frames on until the body ends, which is an error unless the import has ended first.
async fn forward(
    payload: &mut Payload,
    frames: &mpsc::Sender<Result<Bytes>>,
    limits: Limits,
) -> Result<()> {
    let mut splitter = FrameSplitter::new(limits);
    while let Some(mut chunk) = next_chunk(payload, PATIENCE).await? {
        while let Some(frame) = splitter.next(&mut chunk)? {
            let _import_ended = frames.send(Ok(frame)).await;
        }
    }
    Err(cut_off())
}

fn cut_off() -> shardvec_protocol::Error {
    error!(BadRequest, "the stream ended without its closing frame, so nothing was imported")
}

pub async fn scan(request: HttpRequest, payload: web::Payload) -> Reply {
    let call = Call::read(request, payload).await?;
    let (node, table, version) =
        (call.node().clone(), call.table(), version_in_path(&call.request)?);
    let mut permit = call.permit;
    let (batches, permit) =
        blocking(move || Ok((node.scan(&table, version, &mut permit)?, permit))).await?;

    let (chunks, mut sent) = mpsc::channel::<Result<Bytes>>(16);
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || {
        let _held = permit;
        let send = |chunk| runtime.block_on(chunks.send_timeout(Ok(chunk), PATIENCE)).is_ok();
        for parts in
            batches.map(|batch| batch.map(|batch| vec![batch.to_part()])).chain([Ok(Vec::new())])
        {
            // A stream that stops short of its closing frame tells the client that it failed.
            if !parts.is_ok_and(|parts| frame::encode(parts).into_iter().all(send)) {
                return;
            }
        }
    });
    let body = stream::poll_fn(move |context| sent.poll_recv(context));
    Ok(HttpResponse::Ok().content_type(frame::CONTENT_TYPE).streaming(body))
}
