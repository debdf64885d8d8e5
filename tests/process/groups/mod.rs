//! `reduce` and `barrier`.

mod apply;
mod steps;
mod sums;

use serde_json::{Value, json};

use crate::harness::{Response, Server};
use crate::training::with;

fn reduce(server: &Server, body: Value) -> Response {
    server.call("POST", "/v1/groups/g/reduce", body)
}

fn seat(step: u64, rank: usize, size: usize) -> Value {
    json!({"step": step, "rank": rank, "size": size})
}

/// Leaves a contribution without waiting, which fixes the order in which ranks arrive.
#[track_caller]
fn leave(server: &Server, body: &Value) {
    reduce(server, with(body.clone(), json!({"timeout_ms": 0}))).refused(504, "timeout", &[]);
}

/// Calls as every rank at once, each with its own fields and the `common` ones.
fn all_ranks(server: &Server, step: u64, common: Value, own: &[Value]) -> Vec<Response> {
    std::thread::scope(|scope| {
        let call = |(rank, fields): (usize, &Value)| {
            let body = with(with(seat(step, rank, own.len()), common.clone()), fields.clone());
            scope.spawn(move || reduce(server, body))
        };
        let ranks: Vec<_> = own.iter().enumerate().map(call).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

/// The reply, which must be the same for every rank.
#[track_caller]
fn agreed(replies: Vec<Response>) -> Value {
    let first = replies[0].ok();
    replies.iter().for_each(|reply| assert_eq!(reply.ok(), first));
    first
}
