//! Lookups and pooling.

use serde_json::json;

use crate::harness::Server;

#[test]
fn upserted_rows_come_back_in_request_order() {
    let server = Server::start();
    server.create("t", json!({"dim": 2}));
    server.post("/v1/tables/t/upsert", json!({"ids": [1, -1], "vectors": [[1, 2], [3, 4]]}));
    assert_eq!(
        server.post("/v1/tables/t/lookup", json!({"ids": [-1, 5, 1, 1]})),
        json!({"vectors": [[3.0, 4.0], [0.0, 0.0], [1.0, 2.0], [1.0, 2.0]], "missing": [1], "version": 1})
    );
}
