//! What survives a restart.

use serde_json::json;

use crate::harness::Server;

#[test]
fn acknowledged_writes_survive_a_kill() {
    let mut server = Server::start();
    server.create("t", json!({"dim": 1, "keys": "string"}));
    server.post("/v1/tables/t/upsert", json!({"ids": ["a", "b"], "vectors": [[1], [2]]}));
    server.post("/v1/tables/t/delete", json!({"ids": ["a"]}));
    server.restart();
    assert_eq!(server.run(&["get", "t", "b"]).ok(), "b\t[2.0]\n");
    server.run(&["get", "t", "a"]).failed(&["no row", "\"a\""]);
}
