//! Health, flush and shutdown.

use std::sync::atomic::Ordering::Relaxed;

use actix_web::{HttpRequest, HttpResponse, web};
use shardvec_protocol::ensure;

use crate::call::{Call, worker};
use crate::error::Reply;

fn status(status: &str) -> Reply {
    Ok(HttpResponse::Ok().json(serde_json::json!({ "status": status })))
}

/// A panic ends the process, so whatever answers is whole.
pub async fn live() -> Reply {
    status("live")
}

pub async fn ready(request: HttpRequest) -> Reply {
    let worker = worker(&request);
    ensure!(!worker.stop.draining.load(Relaxed), Unavailable, "the server is stopping");
    worker.node.check_ready()?;
    status("ready")
}

pub async fn flush(request: HttpRequest, payload: web::Payload) -> Reply {
    let call = Call::read(request, payload).await?;
    call.no_fields()?;
    call.node().flush().await?;
    status("flushed")
}

pub async fn shutdown(request: HttpRequest, payload: web::Payload) -> Reply {
    let call = Call::read(request, payload).await?;
    call.no_fields()?;
    let stop = &worker(&call.request).stop;
    stop.draining.store(true, Relaxed);
    stop.requested.notify_one();
    status("stopping")
}
