//! A read-only server that keeps to the newest snapshots in a store.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Printed, Server, eventually, shardvec};
use crate::snapshots::{Store, flip_a_bit};

fn follow(store: &Store, flags: &[&str]) -> Server {
    Server::with(&[&["--follow", store.place(), "--follow-poll-ms", "10"], flags].concat())
}

/// Waits until the follower is in this state, serving this snapshot.
#[track_caller]
fn reaches(follower: &Server, state: &str, snapshot: Option<&str>) -> Value {
    eventually(&format!("the follower is {state} on {snapshot:?}"), || {
        let status = follower.get("/v1/follow");
        (status["state"] == state && status["snapshot"] == json!(snapshot)).then_some(status)
    })
}

/// A server with the table `t`, and the snapshot `full` of it.
fn trainer(store: &Store) -> Server {
    let server = store.server(&[]);
    server.create("t", json!({"dim": 1}));
    server.set_all("t", 0..100, 1.0);
    server.snapshot("full", None);
    server
}

fn version(server: &Server, table: &str) -> Value {
    server.get(&format!("/v1/tables/{table}"))["version"].take()
}

#[test]
fn a_follower_takes_over_writes_deletes_specs_versions_and_drops() {
    let store = Store::new();
    let follower = follow(&store, &["--shards", "5"]);
    reaches(&follower, "waiting", None);
    follower.get("/health/ready");
    let trainer = trainer(&store);
    reaches(&follower, "current", Some("full"));
    let publish = |name, base| {
        trainer.snapshot(name, Some(base));
        let status = reaches(&follower, "current", Some(name));
        assert_eq!((&status["behind"], &status["lag_seconds"]), (&json!(0), &json!(0.0)));
        assert_eq!(follower.contents(), trainer.contents());
    };

    let first_version = version(&follower, "t");
    trainer.set_all("t", 90..110, 2.0);
    trainer.post("/v1/tables/t/delete", json!({"ids": [1, 2, 105]}));
    trainer.call("PATCH", "/v1/tables/t", json!({"missing": "error"})).ok();
    trainer.create("words", json!({"dim": 1, "keys": "string"}));
    trainer.post("/v1/tables/words/upsert", json!({"ids": ["a", "b"], "vectors": [[1], [2]]}));
    publish("d1", "full");
    trainer.post("/v1/tables/words/delete", json!({"ids": ["a"]}));
    trainer.set_all("t", [1], 3.0);
    publish("d2", "d1");
    trainer.post("/v1/tables/t/delete", json!({"ids": [1]}));
    publish("since-full", "full");
    assert_eq!(version(&follower, "t"), first_version, "deltas are applied in place");

    trainer.switch_to("t", &[7], 4.0);
    trainer.call("DELETE", "/v1/tables/words", Value::Null).ok();
    publish("d3", "since-full");
    assert_eq!(follower.get("/v1/tables/t/versions")["versions"].as_array().unwrap().len(), 1);
    assert!(follower.run(&["status"]).ok().contains("snapshot d3"));
    assert!(!trainer.run(&["status"]).ok().contains("follows"));
}

#[test]
fn a_follower_refuses_every_change() {
    let store = Store::new();
    let (trainer, follower) = (trainer(&store), follow(&store, &[]));
    reaches(&follower, "current", Some("full"));
    for (method, path, body) in [
        ("POST", "tables/t/upsert", json!({"ids": [1], "vectors": [[5]]})),
        ("POST", "tables/t/push", json!({"ids": [1], "grads": [[5]]})),
        ("POST", "tables/t/delete", json!({"ids": [1]})),
        ("POST", "tables/t/clear", json!({})),
        ("POST", "tables/t/shrink", json!({"max_age_seconds": 0})),
        ("POST", "tables/t/versions", json!({})),
        ("POST", "tables/t/rollback", json!({})),
        ("POST", "activate", json!({"tables": {"t": 1}})),
        ("PUT", "tables/new", json!({"dim": 1})),
        ("PATCH", "tables/t", json!({"missing": "error"})),
        ("DELETE", "tables/t", Value::Null),
        ("DELETE", "tables/t/versions/1", Value::Null),
        ("PUT", "snapshots/new", json!({})),
        ("POST", "snapshots/full/restore", json!({"mode": "replace"})),
        ("DELETE", "snapshots/full", Value::Null),
    ] {
        let reply = follower.call(method, &format!("/v1/{path}"), body);
        reply.refused(403, "read_only", &[store.place()]);
    }
    assert_eq!(follower.contents(), trainer.contents());
    follower.run(&["import", "t", "contents.jsonl", "--replace"]).failed(&["read-only"]);
    assert_eq!(follower.get("/v1/snapshots"), trainer.get("/v1/snapshots"));
}

#[test]
fn a_gap_is_refused_and_reported_until_it_is_filled() {
    let (made, followed) = (Store::new(), Store::new());
    let deliver = |name| fs::rename(made.path().join(name), followed.path().join(name)).unwrap();
    let (trainer, mut follower) = (trainer(&made), follow(&followed, &[]));
    let at_full = trainer.contents();
    for (id, name, base) in [(1, "d1", "full"), (2, "d2", "d1")] {
        trainer.set_all("t", [id], 2.0);
        trainer.snapshot(name, Some(base));
    }

    deliver("d2");
    reaches(&follower, "stalled", None);
    follower.call("GET", "/health/ready", Value::Null).refused(503, "unavailable", &["\"d1\""]);
    deliver("full");
    for _ in 0..2 {
        let status = reaches(&follower, "stalled", Some("full"));
        assert_eq!((&status["behind"], &status["newest"]), (&json!(1), &json!("d2")));
        assert!(status["lag_seconds"].as_f64().unwrap() > 0.0);
        assert!(follower.run(&["status"]).ok().contains("\"d1\", which is missing"));
        follower.get("/health/ready");
        assert_eq!(follower.contents(), at_full);
        follower.restart();
    }
    deliver("d1");
    reaches(&follower, "current", Some("d2"));
    assert_eq!(follower.contents(), trainer.contents());
}

#[test]
fn a_restarted_follower_goes_on_from_its_place() {
    let store = Store::new();
    let (trainer, mut follower) =
        (trainer(&store), follow(&store, &["--checkpoint-after", "1KiB"]));
    reaches(&follower, "current", Some("full"));
    follower.kill();
    trainer.post("/v1/tables/t/delete", json!({"ids": [1, 2]}));
    trainer.snapshot("d1", Some("full"));
    trainer.set_all("t", [2, 200], 2.0);
    trainer.snapshot("d2", Some("d1"));
    // So it cannot start over.
    fs::remove_dir_all(store.path().join("full")).unwrap();
    for _ in 0..2 {
        follower.restart();
        reaches(&follower, "current", Some("d2"));
        assert_eq!(follower.contents(), trainer.contents());
    }
}

#[test]
fn nothing_of_a_damaged_delta_is_applied_and_a_later_full_snapshot_gets_past_it() {
    let store = Store::new();
    let (trainer, mut follower) = (trainer(&store), follow(&store, &[]));
    reaches(&follower, "current", Some("full"));
    let at_full = follower.contents();
    follower.kill();
    trainer.set_all("t", 0..100, 2.0);
    trainer.snapshot("d1", Some("full"));
    let part = &store.parts("d1")[0];
    flip_a_bit(part);
    follower.restart();
    let status = reaches(&follower, "stalled", Some("full"));
    assert!(status["problem"].as_str().unwrap().contains(part.to_str().unwrap()), "{status}");
    assert_eq!(follower.contents(), at_full);

    trainer.snapshot("full-2", None);
    reaches(&follower, "current", Some("full-2"));
    assert_eq!(follower.contents(), trainer.contents());
}

#[test]
fn a_new_follower_gets_as_far_as_the_damage_in_a_chain_without_trying_every_link() {
    let store = Store::new();
    let (trainer, mut base) = (trainer(&store), "full".to_owned());
    for link in 1..=8 {
        trainer.set_all("t", [link], 2.0);
        let name = format!("d{link}");
        trainer.snapshot(&name, Some(&base));
        base = name;
    }
    flip_a_bit(&store.parts("d3")[0]);
    let follower = follow(&store, &[]);
    assert_eq!(reaches(&follower, "stalled", Some("d2"))["behind"], 6);
    assert!(!follower.log().contains("\"d5\""), "{}", follower.log());

    flip_a_bit(&store.parts("d3")[0]);
    reaches(&follower, "current", Some("d8"));
    assert_eq!(follower.contents(), trainer.contents());
}

#[test]
fn a_snapshot_of_some_tables_leaves_the_others_as_they_are() {
    let store = Store::new();
    let (trainer, early) = (trainer(&store), follow(&store, &[]));
    trainer.create("u", json!({"dim": 1}));
    for (id, table, name, base) in
        [(1, "u", "u1", None), (2, "t", "t1", Some("full")), (3, "u", "u2", Some("u1"))]
    {
        trainer.set_all(table, [id], 5.0);
        trainer.try_snapshot(name, json!({"tables": [table], "base": base})).ok();
    }
    for follower in [&early, &follow(&store, &[])] {
        let status = reaches(follower, "current", Some("u2"));
        assert_eq!(status["tables"], json!({"t": "t1", "u": "u2"}));
        assert_eq!(follower.contents(), trainer.contents());
    }
}

#[test]
fn a_name_that_is_used_again_is_followed_and_deleting_it_does_not_go_back() {
    let store = Store::new();
    let (trainer, follower) = (trainer(&store), follow(&store, &[]));
    for value in [2.0, 3.0] {
        trainer.set_all("t", [0], value);
        trainer.snapshot("latest", None);
        eventually("the follower has it", || {
            let reply = follower.call("POST", "/v1/tables/t/lookup", json!({"ids": [0]}));
            (reply.json()["vectors"] == json!([[value]])).then_some(())
        });
        trainer.delete_snapshot("latest").ok();
    }
    eventually("it is gone", || (follower.get("/v1/follow")["newest"] == "full").then_some(()));
    assert_eq!(follower.contents(), trainer.contents());
}

#[test]
fn a_follower_does_not_expire_rows_by_itself() {
    let store = Store::new();
    let trainer = store.server(&[]);
    trainer.create("t", json!({"dim": 1, "ttl_seconds": 1}));
    eventually("a snapshot has the row", || {
        trainer.delete_snapshot("s");
        trainer.set_all("t", [1], 1.0);
        (trainer.snapshot("s", None)["tables"]["t"]["rows"] == 1).then_some(())
    });
    let follower = follow(&store, &[]);
    reaches(&follower, "current", Some("s"));
    eventually("the row is well past its time", || {
        (follower.get("/v1/follow")["age_seconds"].as_f64() > Some(1.5)).then_some(())
    });
    assert_eq!(follower.get("/v1/tables/t")["rows"], 1);
}

#[test]
fn a_data_folder_with_tables_of_its_own_cannot_follow() {
    let store = Store::new();
    let mut trainer = trainer(&store);
    trainer.kill();
    let mut serve = shardvec();
    serve.args(["serve", "--listen", "127.0.0.1:0", "--follow", store.place(), "--data-dir"]);
    Printed::by(serve.arg(trainer.path("data"))).failed(&["\"t\"", "empty `data-dir`"]);
}
