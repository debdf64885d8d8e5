//! `shardvec bench` against a real server. Runs are short, and nothing here asserts a speed.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Printed, Server, block_on, eventually};

const SMALL: &str = "bench --json --rows 300 --dim 7 --batch 24 --warmup 0";

fn bench(server: &Server, flags: &str) -> Printed {
    let line = format!("{SMALL} --seconds 0.1 {flags}");
    server.run(&line.split_whitespace().collect::<Vec<_>>())
}

/// The report of a run that must do some work, check every value, and meet no error.
#[track_caller]
fn clean_run(server: &Server, flags: &str) -> Value {
    let printed = bench(server, &format!("--check-every 1 {flags}"));
    assert!(printed.success, "{flags}: {printed:?}");
    let report: Value = serde_json::from_str(&printed.stdout).unwrap();
    assert!(report["errors"] == 0 && report["ids"].as_u64() > Some(0), "{flags}: {report}");
    report
}

/// Some key of a table.
fn first_id(server: &Server, table: &str) -> u64 {
    let client = server.client();
    block_on(async {
        let version = client.table(table).await.unwrap().version.unwrap();
        let mut scan = client.scan(table, version).await.unwrap();
        loop {
            let batch = scan.next().await.unwrap().unwrap();
            if !batch.keys.is_empty() {
                return batch.keys.id(0);
            }
        }
    })
}

#[test]
fn every_operation_runs_clean_in_every_encoding_and_leaves_no_table() {
    let server = Server::start();
    for wire in ["raw", "frame", "json", "frame --keys string", "json --keys string"] {
        for op in ["lookup --missing 0.2", "lookup --bag-size 4", "upsert", "train", "fill"] {
            clean_run(&server, &format!("--encoding {wire} --op {op}"));
        }
    }
    assert_eq!(server.get("/v1/tables")["tables"], json!([]));
}

#[test]
fn every_pooling_and_type_passes_its_check() {
    let server = Server::start();
    for pool in ["sum", "mean", "sqrtn", "max", "first", "last"] {
        clean_run(&server, &format!("--bag-size 6 --pool {pool} --missing 0.3"));
    }
    for dtype in ["f16", "bf16", "int8", "int4"] {
        clean_run(&server, &format!("--dtype {dtype}"));
        clean_run(&server, &format!("--dtype {dtype} --bag-size 8 --reply-dtype bf16"));
    }
    for encoding in ["raw", "frame", "json"] {
        clean_run(&server, &format!("--encoding {encoding} --reply-dtype f16"));
    }
    clean_run(&server, "--op train --dtype bf16 --zipf 1.2 --threads 2");
}

#[test]
fn a_fixed_rate_accounts_for_every_request_that_was_due() {
    let server = Server::start();
    let report = clean_run(&server, "--rate 500 --threads 2 --trace trace.csv");
    let requests = report["requests"].as_u64().unwrap();
    assert_eq!(requests + report["unsent"].as_u64().unwrap(), 50);

    let trace = std::fs::read_to_string(server.path("trace.csv")).unwrap();
    assert_eq!(trace.lines().skip(1).filter(|line| line.ends_with(",1")).count() as u64, requests);
}

#[test]
fn a_planted_wrong_value_or_a_lost_row_fails_the_run() {
    let server = Server::start();
    let run = |flags: &str| {
        let line = format!("bench --table t --dim 2 --batch 4 --warmup 0 --seconds 60 {flags}");
        server.run(&line.split_whitespace().collect::<Vec<_>>())
    };
    run("--rows 5 --op fill").ok();
    let id = first_id(&server, "t");
    let mut row = server.post("/v1/tables/t/lookup", json!({"ids": [id]}))["vectors"][0].clone();
    row[1] = json!(row[1].as_f64().unwrap() + 0.001);
    // Row -1 keeps the count up, or the table would be filled again once a row is deleted.
    server.post("/v1/tables/t/upsert", json!({"ids": [id, -1], "vectors": [row, [0, 0]]}));
    for encoding in ["raw", "frame", "json"] {
        let flags = format!("--rows 5 --encoding {encoding}");
        run(&flags).failed(&["wrong value: column 1", &id.to_string()]);
        run(&format!("{flags} --bag-size 2")).failed(&["wrong value: column 1 of the bag"]);
    }
    server.post("/v1/tables/t/delete", json!({"ids": [id]}));
    run("--rows 5").failed(&["ids are missing; expected 0"]);
}

#[test]
fn a_users_table_is_refused_and_left_as_it_was() {
    let server = Server::start();
    server.create("items", json!({"dim": 7}));
    server.post("/v1/tables/items/upsert", json!({"ids": [1], "vectors": [[1, 2, 3, 4, 5, 6, 7]]}));
    let before = server.get("/v1/tables/items");
    for op in ["lookup", "upsert", "train", "fill"] {
        bench(&server, &format!("--table items --op {op}")).failed(&["items", "left as it is"]);
    }
    assert_eq!(server.get("/v1/tables/items"), before);
}

#[test]
fn a_named_table_is_kept_and_reused_only_with_the_same_settings() {
    let server = Server::start();
    clean_run(&server, "--table kept");
    clean_run(&server, "--table kept --op upsert");
    bench(&server, "--table kept --seed 1").failed(&["--seed"]);
    assert_eq!(server.get("/v1/tables/kept")["rows"], 300);
}

#[test]
fn an_interrupt_ends_the_run_and_removes_its_table() {
    let server = Server::start();
    let line = format!("{SMALL} --seconds 600");
    let mut command = server.command(&line.split_whitespace().collect::<Vec<_>>());
    let mut running = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let tables = || server.get("/v1/tables")["tables"].clone();
    eventually("the table is full", || (tables()[0]["rows"] == 300).then_some(()));
    kill_process(Pid::from_child(&running), Signal::INT).unwrap();
    eventually("the run ends", || running.try_wait().unwrap());
    assert_eq!(tables(), json!([]));
}
