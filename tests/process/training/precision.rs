//! Training in f16 and bf16, and results that a type cannot hold.

use serde_json::json;

use super::{counters, push, rows, trainable, with};
use crate::harness::Server;

/// Adds `update` 20 times to each of 4,096 weights that start at `start`.
fn nudge(server: &Server, table: &str, dtype: &str, start: f32, update: f32) -> Vec<f32> {
    let init = json!({"dtype": dtype, "init": {"kind": "constant", "value": start}});
    server.create(table, with(counters(64), init));
    let ids: Vec<u64> = (0..64).collect();
    let body = json!({"ids": [ids], "pool": "sum", "grads": [vec![update; 64]]});
    (0..20).for_each(|_| drop(push(server, table, body.clone())));
    rows(server, table, json!(ids)).concat()
}

#[test]
fn updates_too_small_for_the_type_add_up_on_average_and_repeatably() {
    let (server, other) = (Server::start(), Server::with(&["--shards", "3"]));
    // Each update is a tenth of the gap between neighbours, so nearest rounding would lose them all.
    let cases = [
        ("f16", 1.0, 0.1 / 1024.0),
        ("f16", -1.0, -0.1 / 1024.0),
        ("f16", 0.0, -0.1 / 16_777_216.0),
        ("bf16", 1.0, 0.1 / 128.0),
        ("bf16", -1.5, 0.1 / 128.0),
    ];
    for (table, (dtype, start, update)) in cases.into_iter().enumerate() {
        let weights = nudge(&server, &table.to_string(), dtype, start, update);
        let moved = weights.iter().map(|&weight| f64::from(weight - start)).sum::<f64>() / 4096.0;
        let share = moved / (20.0 * f64::from(update));
        println!("{dtype} from {start} kept {share:.4} of its updates");
        // The standard error is 0.0105.
        assert!((share - 1.0).abs() < 0.04, "{dtype} from {start}: {share}");
        assert_ne!(weights[..64], weights[64..128], "each key has its own noise");
        assert_eq!(weights, nudge(&other, &table.to_string(), dtype, start, update));
    }
}

#[test]
fn rounding_never_leaves_the_clamp() {
    let server = Server::start();
    for dtype in ["f16", "bf16"] {
        let spec = trainable(64, json!({"kind": "add", "clamp": [-0.1, 0.1]}));
        server.create(dtype, with(spec, json!({"dtype": dtype})));
        push(&server, dtype, json!({"ids": [1, 2], "grads": [vec![1; 64], vec![-1; 64]]}));
        let weights = rows(&server, dtype, json!([1, 2])).concat();
        assert!(weights.iter().all(|weight| (0.099..=0.1).contains(&weight.abs())), "{weights:?}");
    }
}

#[test]
fn a_result_past_the_type_saturates_and_is_counted() {
    let server = Server::start();
    server.create("half", with(counters(1), json!({"dtype": "f16"})));
    let reply = push(&server, "half", json!({"ids": [1, 2, 3], "grads": [[1e5], [-1e5], [1]]}));
    assert_eq!(reply["saturated"], 2);
    assert_eq!(rows(&server, "half", json!([1, 2, 3])), [[65504.0], [-65504.0], [1.0]]);
}

#[test]
fn the_largest_legal_settings_leave_every_weight_finite() {
    let server = Server::start();
    for kind in ["sgd", "adagrad", "rowwise_adagrad", "adam", "ftrl", "add"] {
        server.create(kind, trainable(3, json!({"kind": kind, "lr": 1e15, "weight_decay": 1e15})));
        server.post(
            &format!("/v1/tables/{kind}/upsert"),
            json!({"ids": [1], "vectors": [[3e38, -3e38, 0]]}),
        );
        for _ in 0..4 {
            push(&server, kind, json!({"ids": [1], "grads": [[1e15, 1e-40, 0]]}));
        }
        let ids = 1u64.to_le_bytes();
        let octets = [("content-type", "application/octet-stream")];
        let reply = server.send("POST", &format!("/v1/tables/{kind}/lookup"), &octets, &ids);
        let weights: [f32; 3] = bytemuck::pod_read_unaligned(&reply.body);
        assert!(weights.iter().all(|weight| weight.is_finite()), "{kind}: {weights:?}");
    }
}
