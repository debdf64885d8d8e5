//! Readers beside writers and switches.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::encodings::RAW;
use crate::harness::Server;

/// Runs `read` without pause on several threads, for as long as `write` takes.
fn while_reading(read: impl Fn() + Sync, write: impl FnOnce()) {
    struct StopOnDrop<'a>(&'a AtomicBool);

    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    read();
                }
            });
        }
        let _stop = StopOnDrop(&done);
        write();
    });
}

#[test]
fn writes_get_through_saturating_reads_which_never_see_a_torn_row() {
    let server = Server::with(&["--shards", "3"]);
    server.create("t", json!({"dim": 256}));
    let ids: Vec<u64> = (0..32).collect();
    let ids: &[u8] = bytemuck::cast_slice(&ids);
    let read = || {
        let reply = server.send("POST", "/v1/tables/t/lookup", RAW, &ids.repeat(8));
        assert_eq!(reply.body.len(), 256 * 1024);
        assert!(reply.body.chunks(1024).all(|row| row[4..] == row[..1020]), "a torn row");
    };
    while_reading(read, || {
        for round in 1..=60 {
            let body = [ids, &(round as f32).to_le_bytes().repeat(32 * 256)].concat();
            server.send("POST", "/v1/tables/t/upsert", RAW, &body).ok();
            server.send("POST", "/v1/tables/t/delete", RAW, &ids[..64]).ok();
        }
    });
}

#[test]
fn a_reply_comes_wholly_from_one_catalog_state() {
    let server = Server::start();
    let ids: Vec<u64> = (0..100).collect();
    let switch = |version: u64| {
        for table in ["a", "b"] {
            assert_eq!(
                server.post(&format!("/v1/tables/{table}/versions"), json!({"dim": 1}))["version"],
                version
            );
            let rows = json!({"ids": ids, "vectors": vec![[version]; 100], "version": version});
            server.post(&format!("/v1/tables/{table}/upsert"), rows);
        }
        server.post("/v1/activate", json!({"tables": {"a": version, "b": version}}));
    };
    let read = || {
        let features = json!([{"table": "a", "ids": ids}, {"table": "b", "ids": ids}]);
        let results = server.post("/v1/lookup", json!({"features": features}))["results"].take();
        let version = results[0]["version"].as_u64().unwrap();
        let expected =
            json!({"vectors": vec![[version as f32]; 100], "missing": [], "version": version});
        assert_eq!(results, json!([expected, expected]));
    };
    switch(1);
    while_reading(read, || {
        for version in 2..12 {
            switch(version);
            server.post("/v1/tables/b/rollback", Value::Null);
        }
    });
}
