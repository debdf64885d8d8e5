//! Creating, describing, patching, clearing and dropping tables.

use serde_json::{Value, json};

use crate::harness::Server;

#[test]
fn a_table_is_described_with_its_defaults() {
    let server = Server::start();
    let expected = json!({
        "name": "t", "rows": 0, "bytes": 0, "version": 1,
        "dim": 4, "dtype": "f32", "keys": "i64", "height": null, "padding_id": null,
        "missing": "zeros", "init": null, "optimizer": null, "admission": null, "ttl_seconds": null,
        "max_rows": null, "half_life_seconds": 86400.0, "durability": "sync",
    });
    assert_eq!(server.create("t", json!({"dim": 4})), expected);
    assert_eq!(server.get("/v1/tables/t"), expected);
    assert_eq!(server.get("/v1/tables"), json!({"tables": [expected]}));
    assert_eq!(
        server.run(&["tables"]).ok(),
        "TABLE  VERSION  ROWS  DIM  DTYPE  KEYS  MEMORY\nt      1        0     4    f32    i64   0 B\n"
    );
}

#[test]
fn the_same_spec_again_is_fine_and_another_is_a_conflict() {
    let server = Server::start();
    server.create("t", json!({"dim": 4, "padding_id": -1}));
    server.create(
        "t",
        json!({"dim": 4, "dtype": "f32", "height": null, "padding_id": "18446744073709551615"}),
    );
    let other = server.call("PUT", "/v1/tables/t", json!({"dim": 8, "padding_id": -1}));
    other.refused(409, "conflict", &["`dim` is 4, not 8"]);
}

#[test]
fn a_bad_spec_names_the_field_and_makes_no_table() {
    let server = Server::start();
    for (spec, names) in [
        (json!({}), &["dim"][..]),
        (json!({"dim": 0}), &["`dim` is 0"]),
        (json!({"dim": 65_537}), &["`dim` is 65537"]),
        (json!({"dim": 1.5}), &["`dim`", "1.5"]),
        (json!({"dim": 1, "dtyp": "f16"}), &["dtyp", "`dtype`"]),
        (json!({"dim": 1, "dtype": "f8"}), &["`dtype`", "f8", "int4"]),
        (json!({"dim": 1, "keys": "string", "height": 5}), &["`height` is 5"]),
        (json!({"dim": 1, "padding_id": "pad"}), &["`padding_id` is \"pad\""]),
        (json!({"dim": 1, "missing": "init"}), &["`init`"]),
        (
            json!({"dim": 1, "init": {"kind": "uniform", "low": 2, "high": 1}}),
            &["`init.high` is 1"],
        ),
        (json!({"dim": 1, "init": {"kind": "normal", "std": 1, "mean": 0}}), &["`init`", "mean"]),
        (
            json!({"dim": 1, "dtype": "f16", "init": {"kind": "constant", "value": 1e5}}),
            &["`init.value`"],
        ),
    ] {
        server.call("PUT", "/v1/tables/t", spec).refused(400, "bad_request", names);
    }
    server.call("PUT", "/v1/tables/..%2Fetc", json!({"dim": 1})).refused(
        400,
        "bad_request",
        &["table name"],
    );
    assert_eq!(server.get("/v1/tables"), json!({"tables": []}));
}

#[test]
fn a_patch_changes_only_what_leaves_rows_alone() {
    let mut server = Server::start();
    server.create("t", json!({"dim": 1}));
    server
        .call("PATCH", "/v1/tables/t", json!({"missing": "error", "durability": "interval"}))
        .ok();
    let mixed = server.call("PATCH", "/v1/tables/t", json!({"missing": "skip", "dim": 2}));
    mixed.refused(400, "bad_request", &["`dim` cannot change from 1 to 2"]);
    server.restart();
    assert_eq!(server.get("/v1/tables/t")["durability"], "interval");
    server.call("POST", "/v1/tables/t/lookup", json!({"ids": [1]})).refused(
        404,
        "key_not_found",
        &[],
    );
}

#[test]
fn height_bounds_ids_but_not_the_padding_id() {
    let server = Server::start();
    server.create("t", json!({"dim": 1, "height": 10, "padding_id": -1}));
    server.post("/v1/tables/t/lookup", json!({"ids": [0, 9, -1]}));
    server.call("POST", "/v1/tables/t/lookup", json!({"ids": [9, 10]})).refused(
        400,
        "id_out_of_range",
        &["`ids[1]` is 10", "0 to 9"],
    );
    server
        .call("POST", "/v1/tables/t/upsert", json!({"ids": [1, -2], "vectors": [[1], [1]]}))
        .refused(400, "id_out_of_range", &["-2"]);
    assert_eq!(server.get("/v1/tables/t")["rows"], 0);
}

#[test]
fn a_cleared_table_keeps_only_later_rows_and_a_dropped_one_none() {
    let mut server = Server::start();
    let upsert = |server: &Server, id| {
        server.post("/v1/tables/t/upsert", json!({"ids": [id], "vectors": [[1]]}))
    };
    let clear = |server: &Server| {
        server.send("POST", "/v1/tables/t/clear", &[("idempotency-key", "once")], b"").ok()
    };
    server.create("t", json!({"dim": 1}));
    upsert(&server, 1);
    assert_eq!(clear(&server), json!({"rows": 1, "version": 1}));
    upsert(&server, 2);
    server.restart();
    assert_eq!(clear(&server), json!({"rows": 1, "version": 1}), "a repeat, which clears nothing");
    assert_eq!(server.post("/v1/tables/t/lookup", json!({"ids": [1, 2]}))["missing"], json!([0]));

    server.call("DELETE", "/v1/tables/t", Value::Null).ok();
    server.call("GET", "/v1/tables/t", Value::Null).refused(404, "table_not_found", &["\"t\""]);
    assert_eq!(server.create("t", json!({"dim": 1}))["version"], 2, "versions are never reused");
    server.restart();
    assert_eq!(server.get("/v1/tables/t")["rows"], 0);
}

#[test]
fn a_repeated_drop_spares_the_table_made_since() {
    let server = Server::start();
    let key = [("idempotency-key", "drop")];
    for _ in 0..2 {
        server.create("t", json!({"dim": 1}));
        assert_eq!(server.send("DELETE", "/v1/tables/t", &key, b"").ok()["version"], 1);
    }
    assert_eq!(server.get("/v1/tables/t")["version"], 2);
    let reused = server.send("POST", "/v1/tables/t/delete", &key, br#"{"ids": [1]}"#);
    reused.refused(409, "idempotency_conflict", &["different request"]);
}
