//! `reduce` and `barrier`.

use actix_web::HttpRequest;
use actix_web::web::{self, ServiceConfig, post};
use shardvec_actors::groups::Share;
use shardvec_protocol::groups::{Contribution, GroupCall};
use shardvec_protocol::{check_name, error, frame, into_bytes};

use super::at;
use crate::call::{Call, Encoding, refuse_idempotency_key, segment, worker};
use crate::error::Reply;

pub fn configure(app: &mut ServiceConfig) {
    app.service(at("/v1/groups/{group}/reduce").route(post().to(reduce)))
        .service(at("/v1/groups/{group}/barrier").route(post().to(barrier)));
}

async fn reduce(request: HttpRequest, payload: web::Payload) -> Reply {
    meet(Call::read(request, payload).await?, GroupCall::Reduce).await
}

async fn barrier(request: HttpRequest, payload: web::Payload) -> Reply {
    meet(Call::read(request, payload).await?, GroupCall::Barrier).await
}

async fn meet(call: Call, kind: GroupCall) -> Reply {
    let Call { request, encoding, body, permit } = call;
    let (worker, group) = (worker(&request), segment(&request, "group"));
    check_name("group", group)?;
    // The run, step and rank already name the call.
    refuse_idempotency_key(&request)?;
    let (limits, work) = (worker.node.limits(), body.len() * encoding.cost());
    let decode = move || {
        let contribution = match encoding {
            Encoding::Json => Contribution::from_json(kind, &body, &limits),
            Encoding::Frame => Contribution::from_frame(kind, &body, &limits),
            Encoding::Raw => {
                Err(error!(BadRequest, "`{kind}` takes JSON or a frame, not raw bytes"))
            }
        };
        contribution.map(Share::new)
    };
    let share = worker.node.compute(work, decode).await?;
    let (outcome, permit) = worker.groups.meet(group, share, permit).await?;

    let reduced = outcome.reduced.clone();
    let work = reduced.data.as_ref().map_or(0, |data| data.bytes()) * encoding.cost();
    let encode = move || match encoding {
        Encoding::Json => vec![into_bytes(reduced.to_json())],
        _ => frame::encode(vec![reduced.to_part()]),
    };
    let shared = if encoding == Encoding::Json { &outcome.json } else { &outcome.frame };
    let chunks = shared.get_or_init(|| worker.node.compute(work, encode)).await;
    Ok(encoding.respond(chunks.clone(), permit))
}
