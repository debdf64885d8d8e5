//! Snapshots that earlier releases wrote, and ones in a real S3 store.

use std::process::Command;

use serde_json::json;

use crate::harness::{Printed, Server};

#[test]
fn a_snapshot_and_a_delta_of_format_1_are_restored() {
    let store = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/snapshots-1");
    let server = Server::with(&["--snapshot-store", store]);
    server.restore("delta", "create").ok();
    let words = server.post("/v1/tables/words/lookup", json!({"ids": ["kept", "deleted", "é"]}));
    assert_eq!(
        (&words["vectors"], &words["missing"]),
        (&json!([[1.0], [0.0], [3.0]]), &json!([1]))
    );

    // Adagrad has had one gradient of 3, which moved the weight to -1. This moves it by 4 / 5.
    server.post("/v1/tables/trained/push", json!({"ids": [-1], "grads": [[4]]}));
    assert_eq!(server.run(&["get", "trained", "--", "-1"]).ok(), "-1\t[-1.8]\n");
}

#[test]
fn snapshots_go_to_a_real_s3_store() {
    let Some(weed) = std::env::var_os("SHARDVEC_TEST_WEED") else {
        return eprintln!("skipped: SHARDVEC_TEST_WEED does not name SeaweedFS's `weed` program");
    };
    let mut script =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-s3-snapshots.py"));
    script.args(["--shardvec", env!("CARGO_BIN_EXE_shardvec"), "--weed"]).arg(weed);
    Printed::by(&mut script).ok();
}
