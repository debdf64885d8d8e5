use actix_web::web::{self, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use shardvec_protocol::Result;

use super::at;
use crate::call::{Call, refuse_idempotency_key, segment};
use crate::error::Reply;

pub fn configure(app: &mut ServiceConfig) {
    app.service(at("/v1/snapshots").route(web::get().to(list)))
        .service(
            at("/v1/snapshots/{snapshot}")
                .route(web::get().to(describe))
                .route(web::put().to(create))
                .route(web::delete().to(delete)),
        )
        .service(at("/v1/snapshots/{snapshot}/restore").route(web::post().to(restore)))
        .service(at("/v1/follow").route(web::get().to(follow)));
}

/// A call on one snapshot, and that snapshot's name.
async fn read(request: HttpRequest, payload: web::Payload) -> Result<(Call, String)> {
    let call = Call::read(request, payload).await?;
    refuse_idempotency_key(&call.request)?;
    let name = segment(&call.request, "snapshot").to_owned();
    Ok((call, name))
}

async fn list(request: HttpRequest, payload: web::Payload) -> Reply {
    let call = Call::read(request, payload).await?;
    call.no_fields()?;
    call.control(|node| node.snapshots()).await
}

async fn describe(request: HttpRequest, payload: web::Payload) -> Reply {
    let (call, name) = read(request, payload).await?;
    call.no_fields()?;
    call.control(move |node| node.snapshot(&name)).await
}

async fn create(request: HttpRequest, payload: web::Payload) -> Reply {
    let (call, name) = read(request, payload).await?;
    let what = call.json()?;
    call.control(move |node| node.create_snapshot(&name, &what)).await
}

async fn restore(request: HttpRequest, payload: web::Payload) -> Reply {
    let (call, name) = read(request, payload).await?;
    let how = call.json()?;
    call.control(move |node| node.restore_snapshot(&name, &how)).await
}

async fn delete(request: HttpRequest, payload: web::Payload) -> Reply {
    let (call, name) = read(request, payload).await?;
    call.no_fields()?;
    call.control(move |node| node.delete_snapshot(&name)).await
}

async fn follow(request: HttpRequest, payload: web::Payload) -> Reply {
    let call = Call::read(request, payload).await?;
    Ok(HttpResponse::Ok().json(call.node().follow_status()?))
}
