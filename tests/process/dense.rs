//! Dense parameters.

use serde_json::{Value, json};
use shardvec_client::protocol::Code;
use shardvec_client::protocol::dense::DenseSpec;

use crate::harness::{Response, Server, block_on};
use crate::snapshots::Store;
use crate::training::{bits, post_once, push, rows, trainable, typed};

const OCTETS: &str = "application/octet-stream";
/// Three blocks, the last of them not full.
const SIZE: usize = 2500;

#[track_caller]
pub fn create(server: &Server, spec: Value) -> Value {
    server.call("PUT", "/v1/dense/w", spec).ok()
}

#[track_caller]
pub fn pull(server: &Server) -> Vec<f32> {
    typed(&server.get("/v1/dense/w")["values"])
}

fn post_raw(server: &Server, call: &str, body: &[u8]) -> Response {
    server.send("POST", &format!("/v1/dense/w/{call}"), &[("content-type", OCTETS)], body)
}

fn wave(step: usize) -> Vec<f32> {
    (0..SIZE).map(|at| ((at + step * SIZE) as f32).sin()).collect()
}

#[test]
fn a_parameter_is_created_listed_and_dropped() {
    let server = Server::start();
    let info = create(&server, json!({"size": 3, "optimizer": {"kind": "sgd"}}));
    assert_eq!(
        create(&server, json!({"size": 3, "optimizer": {"kind": "sgd", "lr": 0.001}})),
        info
    );
    let longer = json!({"size": 4, "optimizer": {"kind": "sgd"}});
    server.call("PUT", "/v1/dense/w", longer).refused(409, "conflict", &["`size` is 3, not 4"]);
    assert_eq!(server.get("/v1/dense"), json!({"dense": [info]}));
    assert_eq!(pull(&server), [0.0; 3]);

    server.post("/v1/dense/w/assign", json!({"values": [1, 2, 3]}));
    assert_eq!(server.call("DELETE", "/v1/dense/w", Value::Null).ok()["size"], 3);
    server.call("GET", "/v1/dense/w", Value::Null).refused(404, "not_found", &["\"w\""]);
    create(&server, json!({"size": 2, "init": {"kind": "constant", "value": 7}}));
    assert_eq!(pull(&server), [7.0; 2]);
}

#[test]
fn tables_and_dense_parameters_do_not_meet() {
    let server = Server::start();
    create(&server, json!({"size": 1, "optimizer": {"kind": "add"}}));
    assert_eq!(server.get("/v1/tables"), json!({"tables": []}));
    for path in ["/v1/tables/w", "/v1/tables/dense%2Fw", "/v1/tables/dense/w"] {
        assert_eq!(server.call("DELETE", path, Value::Null).status, 404, "{path}");
    }
    let features = json!({"features": [{"table": "dense/w", "ids": [0], "grads": [[1]]}]});
    server.call("POST", "/v1/push", features).refused(404, "table_not_found", &[]);
    let features = json!({"features": [{"table": "dense/w", "ids": [0]}]});
    server.call("POST", "/v1/lookup", features).refused(404, "table_not_found", &[]);
    let posing = json!({"dim": 1, "dense_size": 1});
    server.call("PUT", "/v1/tables/w", posing).refused(400, "bad_request", &["dense_size"]);
    server.create("w", json!({"dim": 5}));
    assert_eq!(pull(&server), [0.0]);
}

#[test]
fn every_optimizer_gives_the_bits_that_it_gives_a_row_across_a_restart() {
    let mut server = Server::start();
    for optimizer in [
        json!({"kind": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
        json!({"kind": "adagrad", "clamp": [-0.5, 0.5]}),
        json!({"kind": "adam"}),
        json!({"kind": "ftrl", "l1": 0.1}),
        json!({"kind": "add"}),
    ] {
        create(&server, json!({"size": SIZE, "optimizer": optimizer}));
        server.create("t", trainable(SIZE, optimizer.clone()));
        server.post("/v1/dense/w/assign", json!({"values": wave(0)}));
        server.post("/v1/tables/t/upsert", json!({"ids": [0], "vectors": [wave(0)]}));
        for step in 1..4 {
            if step == 3 {
                server.restart();
            }
            let lr = (step == 2).then_some(0.5);
            server.post("/v1/dense/w/push", json!({"grads": wave(step), "lr": lr}));
            push(&server, "t", json!({"ids": [0], "grads": [wave(step)], "lr": lr}));
        }
        assert_ne!(pull(&server), wave(0));
        assert_eq!(bits(&pull(&server)), bits(&rows(&server, "t", json!([0]))[0]), "{optimizer}");
        server.call("DELETE", "/v1/dense/w", Value::Null).ok();
        server.call("DELETE", "/v1/tables/t", Value::Null).ok();
    }
}

#[test]
fn random_starting_values_are_those_that_the_first_push_finds() {
    let server = Server::start();
    let init = json!({"kind": "uniform", "low": 1, "high": 2, "seed": 5});
    create(&server, json!({"size": SIZE, "optimizer": {"kind": "add"}, "init": init}));
    let start = pull(&server);
    assert!(start.iter().all(|value| (1.0..=2.0).contains(value)) && start[0] != start[834]);
    server.post("/v1/dense/w/push", json!({"grads": vec![0; SIZE]}));
    assert_eq!(pull(&server), start);
}

#[test]
fn raw_bytes_assign_push_and_pull() {
    let server = Server::start();
    create(&server, json!({"size": 2, "optimizer": {"kind": "sgd"}}));
    post_raw(&server, "assign", bytemuck::cast_slice(&[1f32, 2.0])).ok();
    post_raw(&server, "push?lr=0.5", bytemuck::cast_slice(&[4f32, -4.0])).ok();
    for header in ["accept", "content-type"] {
        let reply = server.send("GET", "/v1/dense/w", &[(header, OCTETS)], &[]);
        assert_eq!(reply.headers["content-type"], OCTETS);
        assert_eq!(reply.body, bytemuck::cast_slice::<_, u8>(&[-1f32, 4.0]));
    }
}

#[test]
fn the_client_gathers_from_and_scatters_into_buffers() {
    let server = Server::start();
    let spec: DenseSpec = typed(&json!({"size": 5, "optimizer": {"kind": "sgd", "lr": 1}}));
    let (client, mut weight, mut bias) = (server.client(), [0.0; 4], [0.0; 1]);
    block_on(async {
        let info = client.create_dense("w", &spec).await.unwrap();
        assert_eq!(client.dense_list().await.unwrap(), [info]);
        client.assign_dense("w", &[&[1.0, 2.0], &[], &[3.0, 4.0, 5.0]]).await.unwrap();
        client.push_dense("w", &[&[1.0; 4], &[2.0]], Some(0.5)).await.unwrap();

        let error = client.pull_dense_into("w", &mut [&mut weight]).await.unwrap_err();
        assert!(error.to_string().contains("4 values; expected 5") && weight == [0.0; 4]);
        let error = client.push_dense("w", &[&weight], None).await.unwrap_err();
        assert_eq!(error.code(), Some(Code::BadRequest));
        client.pull_dense_into("w", &mut [&mut weight, &mut bias]).await.unwrap();
        client.drop_dense("w").await.unwrap();
    });
    assert_eq!((weight, bias), ([0.5, 1.5, 2.5, 3.5], [4.0]));
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let server = Server::start();
    create(&server, json!({"size": SIZE, "optimizer": {"kind": "adagrad", "lr": 1}}));
    let call = |call: &str, body| server.call("POST", &format!("/v1/dense/w/{call}"), body);
    // The blocks have room for 2,502 values.
    for length in [0, SIZE - 1, SIZE + 2] {
        let names = [&format!("{length} values"), "expected 2500"];
        call("push", json!({"grads": vec![1; length]})).refused(400, "bad_request", &names);
        call("assign", json!({"values": vec![1; length]})).refused(400, "bad_request", &names);
    }
    for (call, bad) in [("push", f32::NAN), ("push", 1e30), ("assign", f32::INFINITY)] {
        let values = [vec![1.0; SIZE - 1], vec![bad]].concat();
        let reply = post_raw(&server, call, bytemuck::cast_slice(&values));
        reply.refused(400, "value_out_of_range", &["[2499]", &format!("{bad:?}")]);
    }
    post_raw(&server, "push", &[0; 7]).refused(400, "bad_request", &["7 bytes"]);
    post_raw(&server, "assign?lr=1", &[0; SIZE * 4]).refused(400, "bad_request", &["lr"]);
    call("push", json!({"grads": wave(0), "lr": -1})).refused(400, "bad_request", &["lr"]);
    call("push", json!({"values": wave(0)})).refused(400, "bad_request", &["values", "grads"]);
    call("push", json!({"grads": vec![3; SIZE]})).ok();
    assert_eq!(pull(&server), [-1.0; SIZE]);

    let put = |spec| server.call("PUT", "/v1/dense/v", spec);
    put(json!({"size": 0})).refused(400, "bad_request", &["`size` is 0"]);
    put(json!({"size": u64::MAX})).refused(413, "too_large", &["max-request-bytes"]);
    put(json!({"size": 1, "dim": 1})).refused(400, "bad_request", &["dim"]);
    let rowwise = json!({"size": 1, "optimizer": {"kind": "rowwise_adagrad"}});
    put(rowwise).refused(400, "bad_request", &["no rows", "use adagrad"]);
    put(json!({"size": 1})).ok();
    let untrained = server.call("POST", "/v1/dense/v/push", json!({"grads": [1]}));
    untrained.refused(400, "bad_request", &["no `optimizer`"]);
}

#[test]
fn a_push_with_a_key_is_applied_once_across_a_restart() {
    let mut server = Server::start();
    create(&server, json!({"size": SIZE, "optimizer": {"kind": "add"}}));
    let body = json!({"grads": wave(1)});
    post_once(&server, "/v1/dense/w/push", "k", &body).ok();
    server.restart();
    assert_eq!(post_once(&server, "/v1/dense/w/push", "k", &body).ok()["repeated"], true);
    let other = post_once(&server, "/v1/dense/w/push", "k", &json!({"grads": wave(2)}));
    other.refused(409, "idempotency_conflict", &[]);
    assert_eq!(pull(&server), wave(1));
}

#[test]
fn a_pull_never_sees_half_of_a_write() {
    // One block in each shard, and so some with each writer thread.
    let (server, size) = (Server::with(&["--shards", "3"]), 3 * 1024);
    create(&server, json!({"size": size, "optimizer": {"kind": "add"}, "durability": "interval"}));
    let ones = bytemuck::cast_slice(&vec![1f32; size]).to_vec();
    std::thread::scope(|scope| {
        let push_many = || (0..100).for_each(|_| drop(post_raw(&server, "push", &ones).ok()));
        let pushers = [scope.spawn(push_many), scope.spawn(push_many)];
        while !pushers.iter().all(|pusher| pusher.is_finished()) {
            let pulled = server.send("GET", "/v1/dense/w", &[("accept", OCTETS)], &[]).body;
            assert!(pulled.len() == size * 4 && pulled[4..] == pulled[..size * 4 - 4]);
        }
    });
    assert_eq!(pull(&server), vec![200.0; size]);
}

#[test]
fn snapshots_carry_values_and_state_onto_other_shards() {
    let store = Store::new();
    let (three, five) = (store.server(&["--shards", "3"]), store.server(&["--shards", "5"]));
    let step = |server: &Server, at| server.post("/v1/dense/w/push", json!({"grads": wave(at)}));
    create(&three, json!({"size": SIZE, "optimizer": {"kind": "adam"}}));
    step(&three, 1);
    three.snapshot("full", None);
    step(&three, 2);
    three.snapshot("delta", Some("full"));

    // Its blocks are as wide, but it is another vector.
    create(&five, json!({"size": SIZE + 1, "optimizer": {"kind": "adam"}}));
    let merged = five.call("POST", "/v1/snapshots/delta/restore", json!({"mode": "merge"}));
    merged.refused(409, "conflict", &["dense/w"]);
    five.call("DELETE", "/v1/dense/w", Value::Null).ok();

    let stage = || five.post("/v1/snapshots/delta/restore", json!({"mode": "stage"}));
    stage();
    five.call("GET", "/v1/dense/w", Value::Null).refused(409, "version_not_loaded", &["activate"]);
    five.call("DELETE", "/v1/dense/w", Value::Null).ok();
    let version = &stage()["tables"]["dense/w"]["version"];
    five.post("/v1/activate", json!({"tables": {"dense/w": version}}));

    step(&three, 3);
    step(&five, 3);
    assert_eq!(bits(&pull(&five)), bits(&pull(&three)));
    assert_eq!(five.get("/v1/tables"), json!({"tables": []}));
}
