//! Merging repeats, and spreading the gradients of bags over their ids.

use serde_json::{Value, json};

use super::{counters, push, rows, typed, with};
use crate::harness::Server;

fn paddle() -> Value {
    serde_json::from_str(include_str!("../../fixtures/paddle-operators.json")).unwrap()
}

#[test]
fn repeats_merge_as_in_paddle() {
    let server = Server::start();
    server.create("t", counters(1));
    for case in paddle()["merge_add"].as_array().unwrap() {
        let (input, out) = (&case["input"], &case["out"]);
        push(&server, "t", json!({"ids": input["rows"], "grads": input["values"]}));
        assert_eq!(rows(&server, "t", out["rows"].clone()), typed::<Vec<Vec<f32>>>(&out["values"]));
        assert_eq!(server.post("/v1/tables/t/clear", Value::Null)["rows"], 3);
    }
}

#[test]
fn gradients_of_bags_spread_as_in_paddle() {
    let (server, paddle, ids) =
        (Server::start(), &paddle()["sequence_pool"], json!([0, 1, 2, 3, 4, 5]));
    let pools = [
        ("sum", "sum"),
        ("mean", "average"),
        ("sqrtn", "sqrt"),
        ("first", "first"),
        ("last", "last"),
    ];
    for (pool, theirs) in pools {
        server.create(pool, counters(2));
        let ones = vec![[1, 1]; 4];
        push(
            &server,
            pool,
            json!({"ids": ids, "offsets": paddle["lod"], "pool": pool, "grads": ones}),
        );
        let expected: Vec<Vec<f32>> = typed(&paddle[theirs]["grad"]);
        assert_eq!(rows(&server, pool, ids.clone()), expected, "{pool}");
    }
}

#[test]
fn a_max_bag_is_refused_and_its_gradient_is_pushed_by_id() {
    let (server, grads) = (Server::start(), &paddle()["sequence_pool"]["max"]["grad"]);
    server.create("t", counters(2));
    let bags = json!({"ids": [[0, 1]], "pool": "max", "grads": [[1, 1]]});
    server.call("POST", "/v1/tables/t/push", bags).refused(400, "bad_request", &["max", "each id"]);
    push(&server, "t", json!({"ids": [0, 1, 2, 3, 4, 5], "grads": grads}));
    assert_eq!(rows(&server, "t", json!([0, 1, 2, 3, 4, 5])), typed::<Vec<Vec<f32>>>(grads));
}

#[test]
fn weights_scale_a_gradient_and_an_id_in_two_bags_gets_both() {
    let server = Server::start();
    server.create("t", counters(1));
    let bags = json!({"ids": [1, 2, 2, 3], "bag_size": 2, "pool": "sum", "grads": [[1], [10]]});
    push(&server, "t", with(bags, json!({"weights": [2, 3, 0.5, -1]})));
    assert_eq!(rows(&server, "t", json!([1, 2, 3])), [[2.0], [8.0], [-10.0]]);
}

#[test]
fn padding_and_skipped_keys_take_no_share_of_a_mean() {
    let server = Server::start();
    server.create("t", with(counters(1), json!({"padding_id": 0})));
    push(&server, "t", json!({"ids": [[1, 3, 0], [0, 0]], "pool": "mean", "grads": [[4], [9]]}));
    push(&server, "t", json!({"ids": [0], "grads": [[9]]}));
    push(&server, "t", json!({"ids": [[1, 5]], "pool": "mean", "missing": "skip", "grads": [[4]]}));
    assert_eq!(rows(&server, "t", json!([0, 1, 3, 5])), [[0.0], [6.0], [2.0], [0.0]]);
    assert_eq!(server.get("/v1/tables/t")["rows"], 2);
}
