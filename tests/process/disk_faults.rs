//! A node on a disk that fills up, or whose syncs fail.

use std::ops::Range;
use std::sync::Arc;

use shardvec_actors::{Node, Once, Write};
use shardvec_config::Settings;
use shardvec_protocol::admin::{ImportOptions, LoadMode};
use shardvec_protocol::{Code, Error, Lookup, Push, Result, TableSpec, Upsert};
use shardvec_storage::disk::{Fault, SimulatedDisk};

use crate::harness::{block_on, eventually};
use crate::versions::batch;

/// A node in this process, since no real disk fails on request.
pub struct Simulated {
    pub node: Arc<Node>,
    pub disk: SimulatedDisk,
}

impl Simulated {
    pub fn boot(disk: SimulatedDisk) -> Self {
        let settings = Settings { threads: Some(2), ..Settings::default() };
        Self { node: Node::open_on(disk.disk(), &settings).unwrap(), disk }
    }

    pub fn lose_power(&mut self, seed: u64) {
        *self = Self::boot(self.disk.crash(seed));
    }

    fn with_table(spec: &str) -> Self {
        let simulated = Self::boot(SimulatedDisk::default());
        let spec = TableSpec::from_fields(serde_json::from_str(spec).unwrap()).unwrap();
        simulated.node.create_table("t", spec).unwrap();
        simulated
    }

    fn upsert(&self, ids: Range<u64>, value: f32) -> Result<()> {
        let rows = batch(ids, 1, value);
        block_on(self.node.write(Write::Upsert(Upsert::new("t", rows.keys, rows.vectors)), None))
            .map(drop)
    }

    fn read(&self, ids: Range<u64>) -> Vec<f32> {
        let request = Lookup::new("t", ids.collect::<Vec<_>>());
        let reply =
            block_on(self.node.lookup(vec![request], None, &mut self.node.admit().unwrap()));
        reply.unwrap()[0].vectors.to_f32().into_owned()
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        let _disk_may_be_off = self.node.stop();
    }
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room_and_reads_go_on() {
    let mut it = Simulated::with_table(r#"{"dim": 1}"#);
    it.upsert(0..2, 1.0).unwrap();
    it.disk.inject(Fault::Room(100));
    assert_eq!(it.upsert(0..3, 2.0).unwrap_err().code, Code::DiskFull);
    let replace = ImportOptions { mode: LoadMode::Replace, ..Default::default() };
    let import = it.node.import::<Error>("t", &replace, [Ok(batch(0..200_000, 1, 3.0))]);
    assert_eq!(import.unwrap_err().code, Code::DiskFull);
    assert_eq!(it.read(0..3), [1.0, 1.0, 0.0]);

    it.disk.inject(Fault::Room(usize::MAX));
    eventually("writes are taken again", || it.upsert(1..2, 4.0).ok());
    it.lose_power(0);
    assert_eq!(it.read(0..3), [1.0, 4.0, 0.0]);
}

#[test]
fn dropping_a_table_gets_out_of_a_full_disk() {
    let it = Simulated::with_table(r#"{"dim": 1}"#);
    it.disk.inject(Fault::Room(1 << 20));
    let full =
        (0..).find_map(|round| it.upsert(round * 1000..(round + 1) * 1000, 1.0).err()).unwrap();
    assert!(full.message.contains(".log"), "{full}");
    it.disk.inject(Fault::Room(0));
    it.node.drop_table("t", None).unwrap();
    eventually("the log is dropped", || {
        (it.disk.files().values().sum::<usize>() < 400 << 10).then_some(())
    });
    it.node.create_table("t", TableSpec::new(1)).unwrap();
    eventually("writes are taken again", || it.upsert(0..1000, 1.0).ok());
}

#[test]
fn a_failed_sync_is_never_acknowledged_and_loses_nothing_that_was() {
    for (failures, seed) in
        [1, 2, 5].into_iter().flat_map(|failures| (0..4).map(move |seed| (failures, seed)))
    {
        let mut it = Simulated::with_table(r#"{"dim": 1}"#);
        it.upsert(0..1, 1.0).unwrap();
        it.disk.inject(Fault::FailSyncs(usize::MAX));
        assert_eq!(it.upsert(1..2, 2.0).unwrap_err().code.status(), 503);
        assert_eq!(
            it.node.create_table("other", TableSpec::new(1)).unwrap_err().code.status(),
            503
        );
        assert_eq!(it.read(0..2), [1.0, 0.0], "readers see only what is logged");

        it.disk.inject(Fault::FailSyncs(failures));
        eventually("the disk works again", || it.upsert(2..3, 3.0).ok());
        it.lose_power(seed);
        assert_eq!((it.read(0..3), it.node.tables().len()), (vec![1.0, 0.0, 3.0], 1));
    }
}

#[test]
fn interval_writes_are_written_again_if_their_sync_fails() {
    let mut it = Simulated::with_table(r#"{"dim": 1, "durability": "interval"}"#);
    it.upsert(0..2, 1.0).unwrap();
    it.disk.inject(Fault::FailSyncs(1));
    eventually("a flush succeeds", || block_on(it.node.flush()).ok());
    it.lose_power(0);
    assert_eq!(it.read(0..2), [1.0, 1.0]);
}

#[test]
fn pushes_retried_through_faults_and_power_cuts_are_applied_once() {
    let spec =
        r#"{"dim": 1, "optimizer": {"kind": "add"}, "init": {"kind": "constant", "value": 0}}"#;
    let mut it = Simulated::with_table(spec);
    for round in 0..40u64 {
        let push = |it: &Simulated, pusher: u64| {
            let (ones, key) = (batch(0..100, 1, 1.0), format!("{round} {pusher}"));
            let write = Write::Push(vec![Push::new("t", ones.keys, ones.vectors)]);
            block_on(it.node.write(write, Some(Once::new(key.as_bytes(), &[])))).ok()
        };
        it.disk.inject(match round % 2 {
            0 => Fault::PowerOffAfter(round as usize % 7),
            _ => Fault::FailSyncs(round as usize % 3),
        });
        std::thread::scope(|scope| {
            let it = &it;
            (0..3).for_each(|pusher| drop(scope.spawn(move || push(it, pusher))));
        });
        if round % 2 == 0 {
            it.lose_power(round);
        }
        if round % 5 == 0 {
            eventually("a checkpoint succeeds", || it.node.checkpoint().ok());
        }
        (0..3).for_each(|pusher| drop(eventually("the retry succeeds", || push(&it, pusher))));
        assert_eq!(it.read(0..100), [(round + 1) as f32 * 3.0; 100]);
    }
}

#[test]
fn a_lost_log_segment_stops_the_start() {
    let it = Simulated::with_table(r#"{"dim": 1}"#);
    it.upsert(0..100_000, 1.0).unwrap();
    // The checkpoint starts a second segment, and then finds no room for its row file.
    it.disk.inject(Fault::Room(64 << 10));
    assert_eq!(it.node.checkpoint().unwrap_err().code, Code::DiskFull);
    it.upsert(0..1, 2.0).unwrap();

    let segments: Vec<String> =
        it.disk.files().into_keys().filter(|name| name.ends_with(".log")).collect();
    assert_eq!(segments.len(), 2);
    for lost in segments {
        let disk = it.disk.crash(0);
        shardvec_storage::disk::Device::remove(&disk, &lost).unwrap();
        let error = Node::open_on(disk.disk(), &Settings::default()).err().unwrap();
        assert!(error.message.contains(&format!("{lost} is damaged: it is missing")), "{error}");
    }
}

#[test]
fn half_a_write_is_not_finished_on_another_version() {
    let mut it = Simulated::with_table(r#"{"dim": 1}"#);
    let upsert = |it: &Simulated, attempt: u64| {
        let rows = batch(0..61, 1, attempt as f32);
        let write = Write::Upsert(Upsert::new("t", rows.keys, rows.vectors));
        block_on(it.node.write(write, Some(Once::new(&attempt.to_le_bytes(), &[]))))
    };
    // The two shard actors log an entry each, and a power cut may save only the first.
    let half_done = (1..2000).find(|&attempt| {
        it.disk.inject(Fault::PowerOffAfter(1 + attempt as usize % 2));
        let _outcome_unknown = upsert(&it, attempt);
        it.lose_power(attempt);
        (1..61).contains(&it.read(0..61).iter().filter(|&&value| value == attempt as f32).count())
    });
    it.node.clear("t", None).unwrap();
    assert_eq!(upsert(&it, half_done.unwrap()).unwrap_err().code, Code::IdempotencyConflict);
    assert_eq!(it.read(0..61), [0.0; 61]);
}
