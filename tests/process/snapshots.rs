//! Creating, restoring, listing and deleting snapshots.

mod deltas;
mod faults;
mod formats;
mod under_writes;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Response, Server};

/// A folder of snapshots that several servers can share.
pub struct Store(TempDir);

impl Store {
    pub fn new() -> Self {
        // Characters that mean something in a URL must mean nothing in a folder's name.
        Self(TempDir::with_prefix("é %20#?").unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn place(&self) -> &str {
        self.path().to_str().unwrap()
    }

    pub fn server(&self, flags: &[&str]) -> Server {
        Server::with(&[&["--snapshot-store", self.place()], flags].concat())
    }

    pub fn manifest(&self, snapshot: &str) -> PathBuf {
        self.path().join(snapshot).join("snapshot.json")
    }

    pub fn parts(&self, snapshot: &str) -> Vec<PathBuf> {
        files_ending(&self.path().join(snapshot), ".part")
    }
}

pub fn files_ending(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|it| it.to_str().unwrap().ends_with(ending)).collect();
    paths.sort();
    paths
}

pub fn flip_a_bit(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
}

/// The calls that these tests make most.
impl Server {
    pub fn try_snapshot(&self, name: &str, body: Value) -> Response {
        self.call("PUT", &format!("/v1/snapshots/{name}"), body)
    }

    #[track_caller]
    pub fn snapshot(&self, name: &str, base: Option<&str>) -> Value {
        self.try_snapshot(name, json!({"base": base})).ok()
    }

    pub fn restore(&self, name: &str, mode: &str) -> Response {
        self.call("POST", &format!("/v1/snapshots/{name}/restore"), json!({"mode": mode}))
    }

    pub fn delete_snapshot(&self, name: &str) -> Response {
        self.call("DELETE", &format!("/v1/snapshots/{name}"), Value::Null)
    }

    /// Upserts into a table of `dim` 1.
    #[track_caller]
    pub fn set_all(&self, table: &str, ids: impl IntoIterator<Item = i64>, value: f32) {
        let ids: Vec<i64> = ids.into_iter().collect();
        let body = json!({"vectors": vec![[value]; ids.len()], "ids": ids});
        self.post(&format!("/v1/tables/{table}/upsert"), body);
    }

    /// Every table's spec and rows, as text that is equal only if their bits are.
    #[track_caller]
    pub fn contents(&self) -> Vec<(Value, String)> {
        let mut tables = self.get("/v1/tables");
        let export = |table: &mut Value| {
            self.run(&["export", table["name"].as_str().unwrap(), "contents.jsonl"]).ok();
            (table["bytes"], table["version"]) = (Value::Null, Value::Null);
            (table.take(), fs::read_to_string(self.path("contents.jsonl")).unwrap())
        };
        tables["tables"].as_array_mut().unwrap().iter_mut().map(export).collect()
    }

    /// Replaces a table's live version with one that has these rows.
    pub fn switch_to(&self, table: &str, ids: &[i64], value: f32) {
        let version = &self.post(&format!("/v1/tables/{table}/versions"), json!({}))["version"];
        let body = json!({"ids": ids, "vectors": vec![[value]; ids.len()], "version": version});
        self.post(&format!("/v1/tables/{table}/upsert"), body);
        self.post("/v1/activate", json!({"tables": {table: version}}));
    }
}

fn first_values(server: &Server, table: &str, ids: &[i64]) -> Vec<f64> {
    let reply = server.post(&format!("/v1/tables/{table}/lookup"), json!({"ids": ids}));
    reply["vectors"].as_array().unwrap().iter().map(|row| row[0].as_f64().unwrap()).collect()
}

#[test]
fn a_run_restored_onto_other_shards_ends_on_the_same_bits() {
    let store = Store::new();
    let (three, five) = (store.server(&["--shards", "3"]), store.server(&["--shards", "5"]));
    let ints = json!([-1, i64::MIN, i64::MAX, 0, 3, 5, 15, -1]);
    let words = json!(["", "a", "A", "é\n", "x".repeat(300), "7", "07", "a"]);
    let tables = [
        ("adam", "f32", "i64", &ints),
        ("ftrl", "f32", "u64", &ints),
        ("adagrad", "f16", "string", &words),
        ("rowwise_adagrad", "bf16", "i64", &ints),
    ];
    let push = |server: &Server, step: usize| {
        for (table, _, _, ids) in tables {
            let grads: Vec<_> = (0..8).map(|at| [0.3 * (at + step) as f32 - 1.0, 0.7]).collect();
            server.post(&format!("/v1/tables/{table}/push"), json!({"ids": ids, "grads": grads}));
        }
    };
    for (kind, dtype, keys, _) in tables {
        let (optimizer, init) =
            (json!({"kind": kind, "lr": 0.1}), json!({"kind": "normal", "std": 1}));
        three.create(
            kind,
            json!({"dim": 2, "dtype": dtype, "keys": keys, "optimizer": optimizer, "init": init}),
        );
    }
    three.create("int4", json!({"dim": 3, "dtype": "int4"}));
    three.post("/v1/tables/int4/upsert", json!({"ids": [-1], "vectors": [[0.1, 0.5, -2]]}));
    three.create("empty", json!({"dim": 1, "ttl_seconds": 1000}));
    (0..3).for_each(|step| push(&three, step));

    three.run(&["snapshot", "create", "epoch-1"]).ok();
    five.run(&["snapshot", "restore", "epoch-1"]).ok();
    let restored = five.contents();
    assert_eq!(restored, three.contents());
    let mut five = five;
    five.restart();
    [&three, &five].into_iter().for_each(|server| push(server, 3));
    assert_eq!(five.contents(), three.contents());
    assert_ne!(five.contents(), restored);
}

#[test]
fn restoring_over_rows_needs_a_mode() {
    let server = Server::start();
    server.create("t", json!({"dim": 1}));
    server.set_all("t", [1, 2], 1.0);
    server.snapshot("s", None);
    server.set_all("t", [2, 3], 2.0);
    let rows = || first_values(&server, "t", &[1, 2, 3]);

    server.run(&["snapshot", "restore", "s"]).failed(&["\"t\"", "--replace"]);
    assert!(server.run(&["snapshot", "restore", "s", "--stage"]).ok().contains("staged"));
    assert_eq!(rows(), [1.0, 2.0, 2.0]);
    server.run(&["activate", "t=2"]).ok();
    assert_eq!(rows(), [1.0, 1.0, 0.0]);
    server.run(&["rollback", "t"]).ok();

    server.run(&["snapshot", "restore", "s", "--replace"]).ok();
    assert_eq!(rows(), [1.0, 1.0, 0.0]);
    server.run(&["rollback", "t"]).ok();

    server.run(&["snapshot", "restore", "s", "--merge"]).ok();
    assert_eq!(rows(), [1.0, 1.0, 2.0]);
    server.run(&["snapshot", "restore", "s", "--merge", "--stage"]).failed(&["cannot be used"]);
}

#[test]
fn a_merge_that_one_table_refuses_changes_no_other() {
    let store = Store::new();
    let (source, target) = (store.server(&[]), store.server(&[]));
    for table in ["a", "b", "c"] {
        source.create(table, json!({"dim": 1}));
        source.set_all(table, [1], 1.0);
    }
    source.snapshot("s", None);
    target.create("a", json!({"dim": 1}));
    target.create("c", json!({"dim": 2}));
    let before = target.contents();
    target.restore("s", "merge").refused(409, "conflict", &["\"c\"", "`dim`"]);
    assert_eq!(target.contents(), before);

    target.call("DELETE", "/v1/tables/c", Value::Null).ok();
    target.restore("s", "merge").ok();
    assert_eq!(target.contents(), source.contents());
}

#[test]
fn some_tables_can_be_saved_or_restored_alone() {
    let store = Store::new();
    let (source, target) = (store.server(&[]), store.server(&[]));
    for table in ["a", "b", "c"] {
        source.create(table, json!({"dim": 1}));
        source.set_all(table, [1], 1.0);
    }
    source.run(&["snapshot", "create", "s", "--table", "a", "--table", "b"]).ok();
    target.run(&["snapshot", "restore", "s", "--table", "c"]).failed(&["no table \"c\"", "\"b\""]);
    target.run(&["snapshot", "restore", "s", "--table", "b"]).ok();
    assert_eq!(target.contents(), source.contents()[1..2]);

    let delta = source.snapshot("d", Some("s"));
    assert_eq!(delta["tables"].as_object().unwrap().keys().collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn snapshots_are_listed_and_deleted() {
    let server = Server::start();
    assert_eq!(server.get("/v1/snapshots")["snapshots"], json!([]));
    assert!(!server.path("data/snapshots").exists());
    server.create("t", json!({"dim": 1}));
    server.set_all("t", 0..7, 1.0);
    let (first, second) = (server.snapshot("z", None), server.snapshot("a", Some("z")));
    assert_eq!(server.get("/v1/snapshots")["snapshots"], json!([first, second]));
    assert_eq!(server.get("/v1/snapshots/z")["tables"]["t"]["rows"], 7);
    assert_eq!(server.run(&["snapshot", "list"]).ok().lines().count(), 3);
    assert!(server.run(&["snapshot", "list", "a"]).ok().contains("on top of z"));

    server.try_snapshot("z", json!({})).refused(409, "conflict", &["\"z\"", "exists"]);
    server.delete_snapshot("z").refused(409, "conflict", &["base of \"a\""]);
    server.run(&["snapshot", "delete", "a"]).ok();
    server.run(&["snapshot", "delete", "z"]).ok();
    server.delete_snapshot("z").refused(404, "snapshot_not_found", &["\"z\""]);
    assert_eq!(fs::read_dir(server.path("data/snapshots")).unwrap().count(), 0);
}

#[test]
fn bad_requests_are_refused_and_leave_nothing() {
    let server = Server::start();
    for (name, body, status, code, mention) in [
        ("..%2Fx", json!({}), 400, "bad_request", "snapshot name"),
        (".x", json!({}), 400, "bad_request", "snapshot name"),
        ("s", json!({"base": "../x"}), 400, "bad_request", "\"../x\""),
        ("s", json!({"base": "x"}), 404, "snapshot_not_found", "\"x\""),
        ("s", json!({"tables": ["x"]}), 404, "table_not_found", "\"x\""),
        ("s", json!({"tables": []}), 400, "bad_request", "`tables`"),
        ("s", json!({"path": "x"}), 400, "bad_request", "path"),
    ] {
        server.try_snapshot(name, body).refused(status, code, &[mention]);
    }
    assert!(!server.path("data/snapshots/s").exists());
    server.restore("s", "replace").refused(404, "snapshot_not_found", &["\"s\""]);
    server.restore("s", "over").refused(400, "bad_request", &["mode"]);
}
