//! Snapshots that are taken while the tables change.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::{Store, first_values};
use crate::harness::{Server, eventually};

const ROWS: usize = 4000;
/// Step `n` pushes to the ids that are `n` modulo this.
const STRIDE: usize = 40;

/// Repeats `step` until snapshots, full and delta in turn, have been taken with steps running
/// through each. Returns their names, and the steps done before and after each.
fn snapshots_during(server: &Server, step: impl Fn(usize) + Sync) -> Vec<(String, usize, usize)> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let (steps, stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(SeqCst) {
                step(steps.load(SeqCst));
                steps.fetch_add(1, SeqCst);
            }
        });
        let mut taken: Vec<(String, usize, usize)> = Vec::new();
        eventually("six snapshots overlap writes", || {
            let (name, before) = (format!("s{}", taken.len()), steps.load(SeqCst));
            let base = taken.last().filter(|_| !taken.len().is_multiple_of(3));
            server.snapshot(&name, base.map(|base| base.0.as_str()));
            taken.push((name, before, steps.load(SeqCst)));
            (taken.iter().filter(|(_, before, after)| after - before > 1).count() == 6)
                .then_some(())
        });
        taken.retain(|(_, before, after)| after - before > 1);
        taken
    })
}

fn push_ones(server: &Server, tables: &[&str], ids: &[i64]) {
    let feature = |table| json!({"table": table, "ids": ids, "grads": vec![[1]; ids.len()]});
    server.post("/v1/push", json!({"features": tables.iter().map(feature).collect::<Vec<_>>()}));
}

#[test]
fn a_snapshot_is_one_moment_of_all_tables_with_weights_and_state_from_one_update() {
    let store = Store::new();
    let (server, copy) = (store.server(&["--checkpoint-after", "1KiB"]), store.server(&[]));
    let spec = |optimizer| json!({"dim": 1, "optimizer": optimizer, "init": {"kind": "constant", "value": 0}});
    let (adagrad, tables) = (json!({"kind": "adagrad", "lr": 1}), ["counts", "weights"]);
    server.create("counts", spec(json!({"kind": "add"})));
    server.create("weights", spec(adagrad.clone()));
    let ids: Vec<i64> = (0..ROWS as i64).collect();
    push_ones(&server, &tables, &ids);
    let taken = snapshots_during(&server, |step| {
        push_ones(
            &server,
            &tables,
            &ids[step % STRIDE..].iter().copied().step_by(STRIDE).collect::<Vec<_>>(),
        );
    });

    // The weight after each number of pushes.
    copy.create("alone", spec(adagrad));
    let mut weight_after = vec![0.0];
    for _ in 0..taken[taken.len() - 1].2 / STRIDE + 4 {
        push_ones(&copy, &["alone"], &[0]);
        weight_after.extend(first_values(&copy, "alone", &[0]));
    }
    for (name, before, after) in taken {
        copy.restore(&name, "replace").ok();
        let counts = first_values(&copy, "counts", &ids).into_iter().map(|count| count as usize);
        let counts: Vec<usize> = counts.collect();
        let steps = counts[..STRIDE].iter().sum::<usize>() - STRIDE;
        assert!((before..=after + 1).contains(&steps), "{name} has {steps} steps");
        let pushes = |id: usize| 1 + (steps + STRIDE - 1 - id % STRIDE) / STRIDE;
        assert!(counts.into_iter().eq((0..ROWS).map(pushes)), "{name} mixes moments");
        for more in 0..2 {
            let expected = (0..ROWS).map(|id| weight_after[pushes(id) + more]);
            assert!(first_values(&copy, "weights", &ids).into_iter().eq(expected), "{name}");
            push_ones(&copy, &["weights"], &ids);
        }
    }
}

#[test]
fn a_snapshot_has_one_version_of_a_table_that_is_being_switched() {
    let store = Store::new();
    let (server, copy) = (store.server(&[]), store.server(&[]));
    for table in ["large", "switched"] {
        server.create(table, json!({"dim": 1}));
        server.set_all(table, 0..ROWS as i64, 0.0);
    }
    let ids_of = |step: usize| (step as i64..step as i64 + 100).collect::<Vec<_>>();
    server.switch_to("switched", &ids_of(1), 1.0);
    let taken = snapshots_during(&server, |step| {
        server.switch_to("switched", &ids_of(step + 2), step as f32 + 2.0);
    });
    for (name, ..) in taken {
        assert_eq!(copy.restore(&name, "replace").ok()["tables"]["switched"]["rows"], 100);
        let version =
            copy.get(&format!("/v1/snapshots/{name}"))["tables"]["switched"]["version"].as_u64();
        let step = version.unwrap() as usize - 1;
        assert_eq!(first_values(&copy, "switched", &ids_of(step)), [step as f64; 100]);
    }
}
