//! A table under readers, a writer and scans at once, with no network to slow them down.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shardvec_protocol::{Keys, Matrix, Shards, TableSpec};
use shardvec_table::{Budget, Rows, Table};

fn keys(ids: Range<u64>) -> Keys {
    Keys::Ints(ids.collect())
}

fn rows(spec: &TableSpec, ids: Range<u64>, value: f32) -> Rows {
    let vectors = Matrix::from_f32(spec.dim, vec![value; ids.clone().count() * spec.dim]);
    Rows::encode(spec, keys(ids), &vectors, 1).unwrap()
}

#[test]
fn a_writer_gets_past_readers_whose_guards_always_overlap_and_tears_no_row() {
    let spec = TableSpec::new(1024);
    let table = Table::new(&spec, Shards::new(1).unwrap(), Budget::new(u64::MAX));
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    table.read(&keys(0..16), 0..16, |_, found| {
                        let mut rows = (0..found.len()).filter_map(|at| found.row(at));
                        assert!(rows.all(|row| row[4..] == row[..4092]), "a torn row");
                        // So that, left to the map's own lock, some reader would always hold it.
                        std::thread::sleep(std::time::Duration::from_micros(200));
                    });
                }
            });
        }
        for round in 0..200 {
            table.put(&rows(&spec, 0..16, round as f32));
            table.remove(&keys(0..4));
        }
        done.store(true, Relaxed);
    });
    assert_eq!(table.rows(), 12);
}

#[test]
fn a_scan_sees_every_row_that_stays_while_the_index_grows_and_churns() {
    let spec = TableSpec::new(1);
    let table = Table::new(&spec, Shards::new(3).unwrap(), Budget::new(u64::MAX));
    table.put(&rows(&spec, 0..10_000, 1.0));
    let mut seen = HashSet::new();
    for (step, run) in (1..).zip(table.all_rows()) {
        seen.extend((0..run.len()).map(|at| run.keys.id(at)));
        if step < 12 {
            table.put(&rows(&spec, step * 10_000..step * 10_000 + 9000, 2.0));
            table.remove(&keys(step * 10_000..step * 10_000 + 4000));
        }
    }
    assert!((0..10_000).all(|id| seen.contains(&id)));
}

#[test]
fn deleted_rows_make_room_and_a_dropped_table_refunds_the_budget() {
    let (spec, budget) = (TableSpec::new(4), Budget::new(u64::MAX));
    let table = Table::new(&spec, Shards::new(61).unwrap(), budget.clone());
    for round in 0..50 {
        table.put(&rows(&spec, round * 1000..(round + 1) * 1000, 1.0));
        assert_eq!(table.remove(&keys(round * 1000..(round + 1) * 1000)), 1000);
    }
    assert_eq!(budget.used(), 1000 * table.bytes_a_row() as u64);
    drop(table);
    assert_eq!(budget.used(), 0);
}

#[test]
fn two_writes_cannot_count_on_the_same_free_slots() {
    let spec = TableSpec::new(4);
    let table = Table::new(&spec, Shards::new(3).unwrap(), Budget::new(1));
    table.put(&rows(&spec, 0..10, 1.0));
    table.remove(&keys(0..10));
    let first = table.reserve(&keys(10..17)).unwrap();
    assert!(table.reserve(&keys(20..24)).is_err() && table.reserve(&keys(20..23)).is_ok());
    drop(first);
    assert!(table.reserve(&keys(20..30)).is_ok());
}
