//! Remembers which writes have been applied, and on which shards, so that a repeat is not.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use shardvec_protocol::{Error, Result, ensure, error};
use shardvec_storage::{Entry, ShardMark, WriteId};
use tokio::sync::Notify;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// A key is remembered for this long, or until so many newer ones have come, whichever is first.
const WINDOW_MICROS: u64 = 3600 * 1_000_000;
const WINDOW_KEYS: usize = 1 << 18;

type Key = [u64; 2];

/// An idempotency key, with the request that it came on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Once {
    pub(crate) key: Key,
    pub(crate) fingerprint: u64,
}

impl Once {
    /// `request` is everything that gives the write its meaning, such as its path and body.
    pub fn new(key: &[u8], request: &[&[u8]]) -> Self {
        let key = xxh3_128(key);
        Self { key: [key as u64, (key >> 64) as u64], fingerprint: fingerprint(request) }
    }

    pub(crate) fn conflict() -> Error {
        error!(
            IdempotencyConflict,
            "this `Idempotency-Key` was used before, for a different request"
        )
    }
}

/// A hash of the parts, and of where each ends.
pub(crate) fn fingerprint(parts: &[&[u8]]) -> u64 {
    let mut hash = Xxh3::new();
    for part in parts {
        hash.update(&part.len().to_le_bytes());
        hash.update(part);
    }
    hash.digest()
}

#[derive(Default)]
pub struct WriteIds {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    seen: HashMap<Key, Seen>,
    /// Oldest first.
    order: VecDeque<Key>,
    /// Wakes whoever waits for a write that is under way.
    running: HashMap<Key, Arc<Notify>>,
}

struct Seen {
    fingerprint: u64,
    stamp: u64,
    targets: u64,
    progress: Progress,
}

/// How much of a write has been logged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// Only these shards' parts, if any: a crash or a fault came before the rest.
    Shards(Box<[u16]>),
    Complete,
}

/// The right to run a write. Others with its key wait until this is dropped.
pub struct Claim<'a> {
    ids: &'a WriteIds,
    pub once: Once,
    pub progress: Progress,
    /// Stands for the rows that the write goes to, or that its first try went to.
    pub targets: u64,
}

impl Claim<'_> {
    /// Notes the generations of the versions that the write goes to. A write that was begun can be
    /// finished only on the same ones; on others it would be acknowledged with a part missing.
    pub fn aim(&mut self, generations: impl Iterator<Item = u64>) -> Result<()> {
        let targets = generations.fold(0u64, |hash, generation| hash.rotate_left(7) ^ generation);
        ensure!(
            self.progress == Progress::Shards([].into()) || targets == self.targets,
            IdempotencyConflict,
            "part of this write reached a version that has since been switched or cleared, and \
             stays there. To apply all of it to today's rows, send it with a new `Idempotency-Key`"
        );
        self.targets = targets;
        Ok(())
    }
}

impl WriteIds {
    /// For a change to the catalog, whose keys are kept elsewhere.
    pub fn check_unused(&self, once: Once) -> Result<()> {
        if self.state.lock().seen.contains_key(&once.key) { Err(Once::conflict()) } else { Ok(()) }
    }

    pub async fn claim(&self, once: Once) -> Result<Claim<'_>> {
        loop {
            let finished = {
                let mut state = self.state.lock();
                match (state.running.get(&once.key), state.seen.get(&once.key)) {
                    (Some(running), _) => running.clone().notified_owned(),
                    (None, Some(seen)) if seen.fingerprint != once.fingerprint => {
                        return Err(Once::conflict());
                    }
                    (None, seen) => {
                        let progress =
                            seen.map_or(Progress::Shards([].into()), |it| it.progress.clone());
                        let targets = seen.map_or(0, |it| it.targets);
                        state.running.insert(once.key, Arc::default());
                        return Ok(Claim { ids: self, once, progress, targets });
                    }
                }
            };
            finished.await;
        }
    }

    /// Notes a logged entry.
    pub fn record(&self, entry: &Entry) {
        let Some(WriteId { key, fingerprint, stamp, targets, shards }) = entry.write else {
            return;
        };
        let State { seen, order, .. } = &mut *self.state.lock();
        let write = seen.entry(key).or_insert_with(|| {
            order.push_back(key);
            Seen { fingerprint, stamp, targets, progress: Progress::Shards([].into()) }
        });
        if let Progress::Shards(done) = &write.progress {
            let more = entry.shards.iter().map(|mark| mark.shard as u16);
            write.progress = match done.len() + more.len() < shards as usize {
                true => Progress::Shards(done.iter().copied().chain(more).collect()),
                false => Progress::Complete,
            };
        }
        while let Some(oldest) = order.front()
            && (order.len() > WINDOW_KEYS || seen[oldest].stamp + WINDOW_MICROS < stamp)
        {
            seen.remove(oldest);
            order.pop_front();
        }
    }

    /// Entries that bring an empty [`WriteIds`] to this state.
    pub fn to_entries(&self) -> Vec<Entry> {
        let state = self.state.lock();
        let entry = |&key: &Key| {
            let Seen { fingerprint, stamp, targets, ref progress } = state.seen[&key];
            let (done, shards): (&[u16], _) = match progress {
                Progress::Shards(done) => (done, u64::MAX),
                Progress::Complete => (&[], 0),
            };
            let mark = |&shard: &u16| ShardMark { shard: shard.into(), epoch: 0, sequence: 0 };
            Entry {
                write: Some(WriteId { key, fingerprint, stamp, targets, shards }),
                shards: done.iter().map(mark).collect(),
                records: Vec::new(),
            }
        };
        state.order.iter().map(entry).collect()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(running) = self.ids.state.lock().running.remove(&self.once.key) {
            running.notify_waiters();
        }
    }
}
