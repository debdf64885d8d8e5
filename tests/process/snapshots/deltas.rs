//! Snapshots of what has changed since another.

use serde_json::{Value, json};
use shardvec_protocol::{Lookup, Matrix, Strings, Upsert};

use super::{Store, files_ending};
use crate::harness::{Server, block_on, eventually};

/// Restores onto a new server, which must then hold what `source` does.
#[track_caller]
fn assert_restores(store: &Store, snapshot: &str, source: &Server) {
    let target = store.server(&["--shards", "7"]);
    target.restore(snapshot, "create").ok();
    assert_eq!(target.contents(), source.contents());
}

fn deltas(snapshot: &Value) -> Vec<&str> {
    let tables = snapshot["tables"].as_object().unwrap().iter();
    tables.filter(|(_, table)| table["delta"] == true).map(|(name, _)| name.as_str()).collect()
}

/// Writes to another table until a checkpoint has dropped all that is in the log now.
fn drop_the_log(server: &Server) {
    server.create("filler", json!({"dim": 1}));
    let segments = files_ending(&server.path("data"), ".log");
    eventually("the log is dropped", || {
        server.set_all("filler", [0; 2000], 0.0);
        segments.iter().all(|segment| !segment.exists()).then_some(())
    });
}

#[test]
fn a_delta_holds_only_the_writes_and_deletes_since_its_base() {
    let store = Store::new();
    let server = store.server(&[]);
    server.create("t", json!({"dim": 1}));
    server.create("words", json!({"dim": 1, "keys": "string"}));
    server.set_all("t", 0..5000, 1.0);
    server.post("/v1/tables/words/upsert", json!({"ids": ["a", "b"], "vectors": [[1], [2]]}));
    let full = server.snapshot("full", None);

    (0..50).for_each(|step| server.set_all("t", [-1, i64::MIN, 7], step as f32));
    server.post("/v1/tables/t/delete", json!({"ids": [1, 2, 9999]}));
    server.post("/v1/tables/words/delete", json!({"ids": ["a"]}));
    let first = server.snapshot("first", Some("full"));
    assert_eq!(deltas(&first), ["t", "words"]);
    assert!(first["bytes"].as_u64().unwrap() * 100 < full["bytes"].as_u64().unwrap(), "{first}");
    assert_restores(&store, "first", &server);

    server.set_all("t", [1], 3.0);
    server.post("/v1/tables/t/delete", json!({"ids": [-1]}));
    server.snapshot("second", Some("first"));
    assert_restores(&store, "second", &server);
    assert_eq!(server.snapshot("nothing", Some("second"))["bytes"], 0);
    assert_restores(&store, "nothing", &server);
}

#[test]
fn a_delta_reaches_across_checkpoints_and_restarts() {
    let store = Store::new();
    let mut server = store.server(&["--checkpoint-after", "1KiB"]);
    server.create("t", json!({"dim": 1}));
    server.create("words", json!({"dim": 1, "keys": "string"}));
    server.set_all("t", 0..5000, 1.0);
    let full = server.snapshot("full", None);
    for round in 0..3 {
        server.set_all("t", [round], 2.0);
        server.post("/v1/tables/t/delete", json!({"ids": [100 + round]}));
        server.post(
            "/v1/tables/words/upsert",
            json!({"ids": [format!("w{round}")], "vectors": [[1]]}),
        );
        server.snapshot(&format!("round-{round}"), Some("full"));
        drop_the_log(&server);
        server.restart();
    }
    server.set_all("t", [4], 2.0);
    for (name, base) in [("since-full", "full"), ("since-round-1", "round-1")] {
        let delta = server.snapshot(name, Some(base));
        assert!(deltas(&delta).ends_with(&["t", "words"]), "{delta}");
        assert!(delta["bytes"].as_u64().unwrap() * 20 < full["bytes"].as_u64().unwrap(), "{delta}");
        assert_restores(&store, name, &server);
    }
}

#[test]
fn deleting_the_snapshots_frees_their_history() {
    let server = Server::with(&["--checkpoint-after", "1KiB"]);
    server.snapshot("s", None);
    (0..3).for_each(|_| drop_the_log(&server));
    let row_files = || files_ending(&server.path("data"), ".rows").len();
    assert!(row_files() > 2);
    server.delete_snapshot("s").ok();
    drop_the_log(&server);
    eventually("only the table's own file is left", || (row_files() == 1).then_some(()));
}

#[test]
fn a_table_that_was_switched_cleared_or_made_anew_goes_in_whole() {
    let store = Store::new();
    let server = store.server(&[]);
    for table in ["cleared", "dropped", "kept", "remade", "switched"] {
        server.create(table, json!({"dim": 1}));
        server.set_all(table, [1, 2], 1.0);
    }
    server.snapshot("full", None);
    server.post("/v1/tables/cleared/clear", json!({}));
    server.switch_to("switched", &[3], 2.0);
    for table in ["dropped", "remade"] {
        server.call("DELETE", &format!("/v1/tables/{table}"), Value::Null).ok();
    }
    server.create("remade", json!({"dim": 2}));
    server.call("PATCH", "/v1/tables/kept", json!({"missing": "error"})).ok();
    assert_eq!(deltas(&server.snapshot("first", Some("full"))), ["kept"]);
    assert_restores(&store, "first", &server);

    // A retained version takes deletes, and has them when it comes back.
    server.post("/v1/tables/switched/delete", json!({"ids": [1], "all_versions": true}));
    server.post("/v1/tables/switched/rollback", json!({}));
    assert_eq!(deltas(&server.snapshot("second", Some("full"))), ["kept", "switched"]);
    assert_restores(&store, "second", &server);
}

#[test]
fn a_base_from_another_server_gives_whole_tables() {
    let store = Store::new();
    let (first, second) = (store.server(&[]), store.server(&[]));
    first.create("t", json!({"dim": 1}));
    first.set_all("t", [1, 2], 1.0);
    first.snapshot("full", None);
    second.restore("full", "create").ok();
    second.post("/v1/tables/t/delete", json!({"ids": [1]}));
    assert_eq!(second.snapshot("delta", Some("full"))["tables"]["t"]["delta"], false);
    assert_restores(&store, "delta", &second);
}

#[test]
fn evicted_rows_are_deletes_in_a_delta() {
    let store = Store::new();
    let server = store.server(&[]);
    server.create("t", json!({"dim": 1, "max_rows": 3}));
    server.set_all("t", 0..3, 1.0);
    server.snapshot("full", None);
    server.set_all("t", 3..5, 2.0);
    assert_eq!(deltas(&server.snapshot("delta", Some("full"))), ["t"]);
    assert_restores(&store, "delta", &server);
}

#[test]
fn a_delta_of_more_keys_than_are_gathered_at_once_is_right_and_never_outgrows_its_table() {
    let store = Store::new();
    let server = store.server(&[]);
    server.create("t", json!({"dim": 1, "keys": "string"}));
    let write = |rows: usize, value: f32| {
        for start in (0..rows).step_by(500) {
            let keys: Strings = (start..start + 500).map(|at| format!("{at:4000}")).collect();
            let upsert = Upsert::new("t", keys, Matrix::from_f32(1, vec![value; 500]));
            block_on(server.client().upsert(&upsert)).unwrap();
        }
    };
    let assert_restores = |name: &str, newer: usize, value: f32| {
        let keys: Strings = (0..4000).map(|at| format!("{at:4000}")).collect();
        server.restore(name, "stage").ok();
        let version =
            server.get("/v1/tables/t/versions")["versions"].as_array().map(|all| all.len() as u64);
        let reply = block_on(server.client().lookup(&Lookup { version, ..Lookup::new("t", keys) }));
        assert_eq!(
            *reply.unwrap().vectors.to_f32(),
            [vec![value; newer], vec![1.0; 4000 - newer]].concat()
        );
    };
    write(4000, 1.0);
    server.snapshot("full", None);
    assert!(store.parts("full").len() > 1);

    write(3000, 2.0);
    assert_eq!(deltas(&server.snapshot("once", Some("full"))), ["t"]);
    assert_restores("once", 3000, 2.0);
    write(3000, 3.0);
    assert_eq!(server.snapshot("twice", Some("full"))["tables"]["t"]["delta"], false);
    assert_restores("twice", 3000, 3.0);
}
