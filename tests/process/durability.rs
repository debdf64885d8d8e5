//! Restarts on whole, torn and damaged files.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use shardvec_protocol::admin::LoadMode;

use crate::harness::{Server, eventually};
use crate::versions::{batch, import};

const LOG: &str = "data/00000000000000000000.log";

fn files(server: &Server, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(server.path("data")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

/// A stopped server, with rows 0 and 1 in a row file, and rows 2 and 3 in one log entry each.
fn stopped_server() -> Server {
    let mut server = Server::with(&["--shards", "1"]);
    import(&server, "t", LoadMode::Create, &batch(0..2, 1, 1.5)).unwrap();
    for id in [2, 3] {
        server.post("/v1/tables/t/upsert", json!({"ids": [id], "vectors": [[id as f32 + 0.5]]}));
    }
    server.terminate();
    server.wait();
    server
}

fn offset_of(content: &[u8], value: f32) -> usize {
    content.windows(4).rposition(|bytes| bytes == value.to_le_bytes()).unwrap()
}

#[test]
fn a_torn_tail_is_cut_off_and_writing_goes_on() {
    for garbage in [0, 100] {
        let mut server = stopped_server();
        let mut log = fs::read(server.path(LOG)).unwrap();
        log.truncate(offset_of(&log, 3.5));
        log.extend(vec![0xab; garbage]);
        fs::write(server.path(LOG), log).unwrap();

        server.restart();
        server.post("/v1/tables/t/upsert", json!({"ids": [4], "vectors": [[4]]}));
        server.restart();
        assert_eq!(
            server.post("/v1/tables/t/lookup", json!({"ids": [0, 1, 2, 3, 4]}))["missing"],
            json!([3])
        );
    }
}

#[test]
fn damage_anywhere_else_stops_the_start_and_names_the_file() {
    let mut server = stopped_server();
    let (log, rows, manifest) =
        (server.path(LOG), files(&server, "rows").remove(0), server.path("data/manifest.json"));
    let flip = |at: fn(&[u8]) -> usize| {
        move |content: &[u8]| {
            let mut content = content.to_vec();
            let at = at(&content);
            content[at] ^= 1;
            Some(content)
        }
    };
    type Damage<'a> = &'a dyn Fn(&[u8]) -> Option<Vec<u8>>;
    let cases: [(&PathBuf, Damage); 10] = [
        (&log, &flip(|log| offset_of(log, 2.5))),
        (&log, &flip(|log| offset_of(log, 3.5))),
        (&log, &flip(|_| 4096 + 8)),
        (&log, &flip(|_| 3)),
        (&log, &|_| None),
        (&rows, &flip(|rows| offset_of(rows, 1.5))),
        (&rows, &|rows| Some(rows[..100].to_vec())),
        (&rows, &|_| None),
        (&manifest, &flip(|text| text.windows(6).position(|it| it == b"\"dim\":").unwrap() + 6)),
        (&manifest, &|_| None),
    ];
    for (path, damage) in cases {
        let good = fs::read(path).unwrap();
        damage(&good).map_or_else(|| fs::remove_file(path), |bad| fs::write(path, bad)).unwrap();
        let message = server.try_restart().unwrap_err();
        assert!(
            message.contains(path.to_str().unwrap()) && message.contains("Put back a good copy"),
            "{message}"
        );
        fs::write(path, good).unwrap();
    }
    server.restart();
    assert_eq!(server.get("/v1/tables/t")["rows"], 4, "the failed starts destroyed nothing");
}

#[test]
fn a_later_format_is_refused_by_name() {
    let mut server = stopped_server();
    let manifest = server.path("data/manifest.json");
    fs::write(
        &manifest,
        fs::read_to_string(&manifest).unwrap().replace("\"format\":1", "\"format\":99"),
    )
    .unwrap();
    assert!(server.try_restart().unwrap_err().contains("format version 99"));
}

#[test]
fn checkpoints_bound_the_log() {
    let mut server = Server::with(&["--checkpoint-after", "100KiB"]);
    server.create("t", json!({"dim": 100, "keys": "string"}));
    for round in 0..200 {
        server.post(
            "/v1/tables/t/upsert",
            json!({"ids": [format!("k{}", round % 7)], "vectors": [vec![round; 100]]}),
        );
    }
    eventually("the log is dropped", || {
        let size = |path: &PathBuf| path.metadata().map_or(0, |it| it.len());
        (files(&server, "log").iter().map(size).sum::<u64>() <= 110 << 10).then_some(())
    });
    server.restart();
    let reply = server.post("/v1/tables/t/lookup", json!({"ids": ["k3", "k4"]}));
    assert_eq!(json!([reply["vectors"][0][99], reply["vectors"][1][0]]), json!([199.0, 193.0]));
}

#[test]
fn a_data_folder_of_format_1_opens_whole() {
    let mut server = Server::start();
    server.kill();
    fs::remove_dir_all(server.path("data")).unwrap();
    fs::create_dir(server.path("data")).unwrap();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/data-1")).unwrap()
    {
        let file = file.unwrap();
        fs::copy(file.path(), server.path("data").join(file.file_name())).unwrap();
    }
    server.restart();

    let words = server.post("/v1/tables/words/lookup", json!({"ids": ["kept", "deleted", "é"]}));
    assert_eq!(words, json!({"vectors": [[1.0], [0.0], [3.0]], "missing": [1], "version": 1}));
    assert_eq!(server.run(&["get", "small", "7"]).ok(), "7\t[1.0,2.0,3.0]\n");
    server.run(&["rollback", "small"]).ok();
    assert_eq!(server.run(&["get", "small", "7"]).ok(), "7\t[0.0,5.0,15.0]\n");

    // The first push is remembered. Its gradient of 3 moved the weight to -1; this moves it by 4 / 5.
    let push = |key, body: &str| {
        server
            .send("POST", "/v1/tables/trained/push", &[("idempotency-key", key)], body.as_bytes())
            .ok()
    };
    assert_eq!(push("first", r#"{"ids": [-1], "grads": [[3]]}"#)["repeated"], true);
    push("second", r#"{"ids": [-1], "grads": [[4]]}"#);
    assert_eq!(server.run(&["get", "trained", "-1"]).ok(), "-1\t[-1.8]\n");
}
