//! Bad pushes are refused whole.

use serde_json::json;
use shardvec_client::protocol::{Code, Matrix, Push};

use super::{counters, push, rows, trainable, with};
use crate::harness::{Server, block_on};

#[test]
fn a_refused_push_changes_neither_weights_nor_state() {
    let mut server = Server::start();
    let good = json!({"ids": [1, 60], "grads": [[1, 2], [3, 4]]});
    for table in ["t", "spared"] {
        let spec = trainable(2, json!({"kind": "adagrad", "lr": 1, "lr_decay": 0.5}));
        server.create(table, with(spec, json!({"height": 100})));
        push(&server, table, good.clone());
    }

    let refuse = |change, code, names: &[&str]| {
        server
            .call("POST", "/v1/tables/t/push", with(good.clone(), change))
            .refused(400, code, names);
    };
    refuse(json!({"grads": [[1], [3]]}), "bad_request", &["1 values", "expected 2"]);
    refuse(json!({"grads": [[1, 2], [3]]}), "bad_request", &["grads[1]"]);
    refuse(json!({"grads": [[1, 2]]}), "bad_request", &["1 rows", "expected 2"]);
    refuse(json!({"grads": [[1, 2], [3, null]]}), "bad_request", &["grads", "null"]);
    refuse(json!({"grads": [[1, 2], [3, 1e30]]}), "value_out_of_range", &["key 60", "1e30"]);
    let twice = json!({"ids": [1, 1], "grads": [[9e14, 0], [9e14, 0]]});
    refuse(twice, "value_out_of_range", &["key 1", "1.8e15"]);
    refuse(json!({"ids": [1, 100]}), "id_out_of_range", &["ids[1]", "100"]);
    refuse(json!({"lr": -1}), "bad_request", &["lr", "-1"]);
    refuse(json!({"lr": "NaN"}), "bad_request", &["lr", "NaN"]);
    refuse(json!({"pool": "sum", "offsets": [0, 2, 1]}), "bad_request", &["offsets"]);
    for bad in [f32::NAN, f32::INFINITY] {
        let grads = Matrix::from_f32(2, vec![1.0, 2.0, 3.0, 4.0, bad, 0.0]);
        let request = Push::new("t", vec![1i64, 2, 60], grads);
        let error = block_on(server.client().push(&request)).unwrap_err();
        assert_eq!(error.code(), Some(Code::ValueOutOfRange));
        assert!(error.to_string().contains("grads[2][0]"), "{error}");
    }

    let first = with(good.clone(), json!({"table": "t"}));
    for (change, status, code, name) in [
        (json!({"table": "absent"}), 404, "table_not_found", "features[1]"),
        (json!({"grads": [[1], [2]]}), 400, "bad_request", "features[1]"),
        (json!({"lr": 0.5}), 400, "bad_request", "`lr` differs"),
    ] {
        let features = json!({"features": [first, with(first.clone(), change)]});
        server.call("POST", "/v1/push", features).refused(status, code, &[name]);
    }

    server.restart();
    // One more step brings any difference in state out into the weights.
    let [hit, spared] = ["t", "spared"].map(|table| {
        assert_eq!(push(&server, table, good.clone())["rows"], 2);
        rows(&server, table, json!([1, 2, 60]))
    });
    assert_eq!(hit, spared);
}

#[test]
fn a_table_that_cannot_be_trained_says_why() {
    let server = Server::start();
    server.create("plain", json!({"dim": 1}));
    for dtype in ["int8", "int4"] {
        server.create(dtype, with(counters(1), json!({"dtype": dtype})));
    }
    for (table, why) in [("plain", "no `optimizer`"), ("int8", "int8"), ("int4", "too coarse")] {
        let body = json!({"ids": [1], "grads": [[1]]});
        let path = format!("/v1/tables/{table}");
        server.call("POST", &format!("{path}/push"), body).refused(400, "bad_request", &[why]);
        assert_eq!(server.get(&path)["rows"], 0);
    }
}

#[test]
fn an_optimizer_with_bad_settings_is_refused() {
    let server = Server::start();
    for (optimizer, name) in [
        (json!({"kind": "lion"}), "lion"),
        (json!({"kind": "sgd", "betas": [0.9, 0.9]}), "betas"),
        (json!({"kind": "add", "momentum": 0.9}), "momentum"),
        (json!({"kind": "sgd", "nesterov": true}), "nesterov"),
        (json!({"kind": "adam", "betas": [0.9, 1]}), "betas[1]"),
        (json!({"kind": "adagrad", "eps": 0}), "eps"),
        (json!({"kind": "ftrl", "lr": 0}), "lr"),
        (json!({"kind": "sgd", "clamp": [1, -1]}), "clamp"),
    ] {
        let created = server.call("PUT", "/v1/tables/t", trainable(1, optimizer));
        created.refused(400, "bad_request", &[name]);
    }
    let no_init = json!({"dim": 1, "optimizer": {"kind": "sgd"}});
    server.call("PUT", "/v1/tables/t", no_init).refused(400, "bad_request", &["`init`"]);
}

#[test]
fn a_push_past_the_memory_limit_is_refused_whole() {
    let server = Server::with(&["--memory-limit", "1MiB"]);
    server.create("t", counters(1024));
    let ids: Vec<u64> = (0..1000).collect();
    let body = json!({"ids": [ids], "pool": "sum", "grads": [vec![1; 1024]]});
    server.call("POST", "/v1/tables/t/push", body).refused(507, "out_of_memory", &["memory-limit"]);
    assert_eq!(server.get("/v1/tables/t")["rows"], 0);
}
