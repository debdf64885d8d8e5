//! Pushes, and what the tests of training share.

mod bags;
mod optimizers;
mod precision;
mod refusals;
mod retries;

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::harness::{Response, Server};

/// The spec of a table whose rows start at zero.
pub fn trainable(dim: usize, optimizer: Value) -> Value {
    json!({"dim": dim, "optimizer": optimizer, "init": {"kind": "constant", "value": 0}})
}

/// The spec of a table whose rows are the sums of what was pushed.
pub fn counters(dim: usize) -> Value {
    trainable(dim, json!({"kind": "add"}))
}

/// One JSON object, with the fields of another too.
pub fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

#[track_caller]
pub fn typed<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

#[track_caller]
pub fn push(server: &Server, table: &str, body: Value) -> Value {
    server.post(&format!("/v1/tables/{table}/push"), body)
}

#[track_caller]
pub fn rows(server: &Server, table: &str, ids: Value) -> Vec<Vec<f32>> {
    typed(&server.post(&format!("/v1/tables/{table}/lookup"), json!({"ids": ids}))["vectors"])
}

pub fn post_once(server: &Server, path: &str, key: &str, body: &Value) -> Response {
    server.send("POST", path, &[("idempotency-key", key)], body.to_string().as_bytes())
}

/// The log of a server that has had no checkpoint, which is one file.
pub fn log_file(server: &Server) -> PathBuf {
    let mut files = std::fs::read_dir(server.path("data")).unwrap().map(|it| it.unwrap().path());
    files.find(|path| path.extension().is_some_and(|it| it == "log")).unwrap()
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn a_repeated_id_takes_one_step_on_its_summed_gradient() {
    let server = Server::start();
    server.create("t", trainable(1, json!({"kind": "adagrad", "lr": 1})));
    assert_eq!(push(&server, "t", json!({"ids": [7, 7], "grads": [[1], [1]]}))["rows"], 1);
    assert_eq!(rows(&server, "t", json!([7])), [[-1.0]]);
    // The next step shows that the accumulator was 4: 1.5 / sqrt(4 + 2.25) is 0.6.
    push(&server, "t", json!({"ids": [7], "grads": [[1.5]]}));
    assert_eq!(rows(&server, "t", json!([7])), [[-1.6]]);
}

#[test]
fn extreme_ids_are_ordinary_rows() {
    let mut server = Server::start();
    server.create("t", counters(1));
    push(&server, "t", json!({"ids": [-1, i64::MIN, u64::MAX], "grads": [[1], [2], [4]]}));
    server.restart();
    assert_eq!(rows(&server, "t", json!([-1, i64::MIN, 0])), [[5.0], [2.0], [0.0]]);
}

#[test]
fn the_first_push_starts_from_the_vector_that_a_lookup_gave() {
    let server = Server::start();
    let init = json!({"keys": "string", "init": {"kind": "normal", "std": 1, "seed": 3}});
    server.create("t", with(counters(3), init));
    let start = rows(&server, "t", json!(["cat"])).remove(0);
    assert_eq!(server.get("/v1/tables/t")["rows"], 0);
    push(&server, "t", json!({"ids": ["cat"], "grads": [[0, 1, 0]]}));
    assert_eq!(rows(&server, "t", json!(["cat"])), [[start[0], start[1] + 1.0, start[2]]]);
}

#[test]
fn a_push_may_bring_its_own_learning_rate_in_any_encoding() {
    let server = Server::start();
    server.create("t", trainable(1, json!({"kind": "sgd", "lr": 1})));
    push(&server, "t", json!({"ids": [1], "grads": [[1]], "lr": 2}));
    let raw = [&1u64.to_le_bytes()[..], &1f32.to_le_bytes()].concat();
    let octets = [("content-type", "application/octet-stream")];
    server.send("POST", "/v1/tables/t/push?lr=4", &octets, &raw).ok();
    push(&server, "t", json!({"ids": [1], "grads": [[1]]}));
    server.call("PATCH", "/v1/tables/t", json!({"optimizer": {"lr": 8}})).ok();
    push(&server, "t", json!({"ids": [1], "grads": [[1]]}));
    assert_eq!(rows(&server, "t", json!([1])), [[-15.0]]);
}

#[test]
fn concurrent_pushers_on_hot_keys_lose_no_update() {
    let mut server = Server::with(&["--checkpoint-after", "1KiB"]);
    server.create("t", counters(2));
    std::thread::scope(|scope| {
        for pusher in 1..=8 {
            let body = json!({"ids": [0, 60, 60, pusher], "grads": vec![[1, pusher]; 4]});
            let server = &server;
            scope.spawn(move || (0..40).for_each(|_| drop(push(server, "t", body.clone()))));
        }
    });
    let sums = [[320.0, 1440.0], [640.0, 2880.0], [40.0, 120.0]];
    assert_eq!(rows(&server, "t", json!([0, 60, 3])), sums);
    server.restart();
    assert_eq!(rows(&server, "t", json!([0, 60, 3])), sums);
}

#[test]
fn features_that_share_a_table_make_one_step_together() {
    let server = Server::start();
    server.create("shared", trainable(1, json!({"kind": "adagrad", "lr": 1})));
    server.create("other", with(counters(2), json!({"keys": "string"})));
    let features = json!([
        {"table": "shared", "ids": [7, 8], "grads": [[1], [-3]]},
        {"table": "other", "ids": ["a"], "grads": [[1, 2]]},
        {"table": "shared", "ids": [[7]], "pool": "sum", "grads": [[1]], "lr": 1},
    ]);
    let reply = server.post("/v1/push", json!({"features": features}));
    let counts: Vec<&Value> = (0..3).map(|at| &reply["results"][at]["rows"]).collect();
    assert_eq!(counts, [2, 1, 2]);
    assert_eq!(rows(&server, "shared", json!([7, 8])), [[-1.0], [1.0]]);
    assert_eq!(rows(&server, "other", json!(["a"])), [[1.0, 2.0]]);
}
