//! Snapshots that are damaged, missing, unfinished or too large.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{Store, files_ending, flip_a_bit};
use crate::harness::{Printed, Server, shardvec};

/// A server with the snapshots `full` and `delta`, whose tables have changed since.
fn with_a_chain(store: &Store) -> Server {
    let server = store.server(&[]);
    for (value, name, base) in [(1.0, "full", None), (2.0, "delta", Some("full"))] {
        for table in ["a", "b"] {
            server.create(table, json!({"dim": 1}));
            server.set_all(table, 0..20, value);
        }
        server.snapshot(name, base);
    }
    server.set_all("a", 10..30, 3.0);
    server
}

fn cut_short(file: &Path) {
    fs::File::options().write(true).open(file).unwrap().set_len(100).unwrap();
}

#[test]
fn damage_anywhere_in_a_chain_is_named_and_changes_nothing() {
    let store = Store::new();
    let server = with_a_chain(&store);
    let state = || {
        (
            server.contents(),
            server.get("/v1/tables/a/versions"),
            files_ending(&server.path("data"), ".rows"),
        )
    };
    let before = state();
    let parts = [store.parts("full"), store.parts("delta")].concat();
    let harms: [fn(&Path); 3] = [flip_a_bit, cut_short, |file| fs::write(file, "").unwrap()];
    for file in parts.iter().chain(&[store.manifest("full"), store.manifest("delta")]) {
        let good = fs::read(file).unwrap();
        for harm in harms {
            harm(file);
            for mode in ["replace", "merge"] {
                let mentions = [file.to_str().unwrap(), "use another snapshot"];
                server.restore("delta", mode).refused(409, "damaged_data", &mentions);
            }
            fs::write(file, &good).unwrap();
        }
    }
    // The two are the same size.
    fs::copy(&parts[0], &parts[1]).unwrap();
    server.restore("delta", "replace").refused(409, "damaged_data", &[parts[1].to_str().unwrap()]);
    fs::remove_file(&parts[0]).unwrap();
    let mentions = [parts[0].to_str().unwrap(), "missing"];
    server.restore("delta", "replace").refused(409, "damaged_data", &mentions);
    assert_eq!(state(), before);
}

#[test]
fn a_missing_base_is_named_and_its_namesake_is_not_taken_for_it() {
    let store = Store::new();
    let server = with_a_chain(&store);
    let before = server.contents();
    fs::remove_dir_all(store.path().join("full")).unwrap();
    server.restore("delta", "replace").refused(409, "damaged_data", &["\"full\"", "missing"]);
    server.snapshot("full", None);
    server.restore("delta", "replace").refused(409, "damaged_data", &["\"full\"", "another"]);
    assert_eq!(server.contents(), before);
}

#[test]
fn a_damaged_snapshot_is_listed_apart_and_can_be_deleted() {
    let store = Store::new();
    let server = with_a_chain(&store);
    server.snapshot("other", None);
    server.get("/v1/snapshots");
    cut_short(&store.manifest("full"));
    let list = server.get("/v1/snapshots");
    assert_eq!(
        (list["snapshots"].as_array().unwrap().len(), &list["unusable"][0]["name"]),
        (2, &json!("full"))
    );
    server.delete_snapshot("other").ok();
    server.delete_snapshot("full").refused(409, "conflict", &["\"delta\""]);
    server.delete_snapshot("delta").ok();
    server.delete_snapshot("full").ok();
    assert_eq!(fs::read_dir(store.path()).unwrap().count(), 0);
}

#[test]
fn what_a_killed_create_left_is_no_snapshot_and_can_be_deleted_or_overwritten() {
    let store = Store::new();
    let server = with_a_chain(&store);
    for name in ["delta", "full"] {
        fs::remove_file(store.manifest(name)).unwrap();
        fs::write(format!("{}#1", store.parts(name)[0].display()), "half a part").unwrap();
    }
    fs::remove_file(&store.parts("delta")[0]).unwrap();
    let list = server.get("/v1/snapshots");
    assert_eq!((&list["snapshots"], list["unusable"].as_array().unwrap().len()), (&json!([]), 2));
    server.restore("full", "replace").refused(404, "snapshot_not_found", &["\"full\""]);

    server.delete_snapshot("delta").ok();
    assert!(!store.path().join("delta").exists());
    server.snapshot("full", None);
    assert_eq!(fs::read_dir(store.path().join("full")).unwrap().count(), 2);
    server.restore("full", "replace").ok();
}

#[test]
fn other_files_in_the_store_are_left_alone() {
    let store = Store::new();
    let server = store.server(&[]);
    let notes = store.path().join("notes/movie.part");
    fs::create_dir(notes.parent().unwrap()).unwrap();
    fs::write(&notes, "mine").unwrap();
    assert_eq!(server.get("/v1/snapshots")["unusable"], json!([]));
    server.delete_snapshot("notes").refused(404, "snapshot_not_found", &[]);
    server.snapshot("notes", None);
    server.delete_snapshot("notes").ok();
    assert!(notes.exists());
}

#[test]
fn of_several_servers_that_make_one_name_exactly_one_succeeds() {
    let store = Store::new();
    let servers = [store.server(&[]), store.server(&[]), store.server(&[])];
    for (value, server) in servers.iter().enumerate() {
        server.create("t", json!({"dim": 1}));
        server.set_all("t", 0..3000, value as f32);
    }
    let statuses = std::thread::scope(|scope| {
        let racers = servers.each_ref().map(|it| scope.spawn(|| it.try_snapshot("s", json!({}))));
        racers.map(|racer| racer.join().unwrap().status)
    });
    assert_eq!(statuses.iter().filter(|&&status| status == 409).count(), 2, "{statuses:?}");
    let winner = statuses.iter().position(|&status| status == 200).unwrap();
    let loser = &servers[(winner + 1) % 3];
    loser.restore("s", "replace").ok();
    assert_eq!(loser.contents(), servers[winner].contents());
    assert_eq!(store.parts("s").len(), 1);
}

#[test]
fn a_restore_past_the_memory_limit_is_refused() {
    let store = Store::new();
    let (large, small) = (store.server(&[]), store.server(&["--memory-limit", "100KiB"]));
    large.create("t", json!({"dim": 1}));
    large.set_all("t", 0..10_000, 1.0);
    large.snapshot("s", None);
    small.restore("s", "create").refused(507, "out_of_memory", &["`memory-limit`"]);
    assert_eq!(small.contents(), []);
}

#[test]
fn a_store_that_cannot_be_used_is_named() {
    let store = Store::new();
    let file = store.path().join("file");
    fs::write(&file, "").unwrap();
    let server = Server::with(&["--snapshot-store", file.to_str().unwrap()]);
    server.try_snapshot("s", json!({})).refused(503, "unavailable", &[file.to_str().unwrap()]);

    let mut serve = shardvec();
    serve.args(["serve", "--listen", "127.0.0.1:0", "--snapshot-store", "gs://bucket"]);
    Printed::by(serve.current_dir(store.path())).failed(&["`snapshot-store`", "\"gs\"", "s3://"]);
}
