//! Writes that are prepared but not yet applied, which later writes must build on.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use shardvec_protocol::{Key, KeyKind, Keys, Result, WriteReply};
use shardvec_storage::{Change, Entry, VersionId};
use tokio::sync::oneshot;

use super::Plan;

pub struct Pending {
    pub plan: Arc<Plan>,
    pub entry: Arc<Entry>,
    pub counts: Vec<WriteReply>,
    pub reply: oneshot::Sender<Result<Vec<WriteReply>>>,
}

/// Writes are numbered as they come. Their keys are indexed only when someone asks, so that
/// upserts alone, and a lone pusher, never pay for it.
#[derive(Default)]
pub struct Queue {
    writes: VecDeque<Pending>,
    /// The number of the oldest write.
    first: u64,
    /// Writes before this number are in `latest`, where those before `first` are stale.
    indexed: u64,
    latest: HashMap<VersionId, HashMap<Key, Place>>,
    stale_keys: usize,
}

#[derive(Clone, Copy)]
struct Place {
    write: u64,
    record: u32,
    position: u32,
}

/// A row and its stamp, or `None` if the key has no row.
pub type Current<'a> = Option<(&'a [u8], u64)>;

/// The pending changes to one version.
pub struct Overlay<'a> {
    queue: &'a Queue,
    latest: Option<&'a HashMap<Key, Place>>,
}

impl Queue {
    pub fn push(&mut self, write: Pending) {
        self.writes.push_back(write);
    }

    pub fn pop(&mut self) -> Option<Pending> {
        let write = self.writes.pop_front()?;
        if self.first < self.indexed {
            let records = write.entry.records.iter();
            self.stale_keys += records.map(|record| record.change.keys().len()).sum::<usize>();
        }
        self.first += 1;
        if self.first >= self.indexed {
            self.latest.clear();
            self.stale_keys = 0;
        } else if self.stale_keys > self.latest.values().map(HashMap::len).sum::<usize>() / 4 * 3 {
            let first = self.first;
            self.latest
                .values_mut()
                .for_each(|latest| latest.retain(|_, place| place.write >= first));
            self.stale_keys = 0;
        }
        Some(write)
    }

    pub fn overlay(&mut self, version: VersionId) -> Overlay<'_> {
        let end = self.first + self.writes.len() as u64;
        for write in self.indexed.max(self.first)..end {
            for (record, change) in
                (0..).zip(&self.writes[(write - self.first) as usize].entry.records)
            {
                let keys = change.change.keys();
                let place = |position| {
                    (
                        keys.key(position, KeyKind::I64),
                        Place { write, record, position: position as u32 },
                    )
                };
                self.latest.entry(change.version).or_default().extend((0..keys.len()).map(place));
            }
        }
        self.indexed = end;
        Overlay { latest: self.latest.get(&version), queue: self }
    }
}

impl<'a> Overlay<'a> {
    /// What the key will be once every pending write is applied, if any of them touches it.
    #[inline]
    pub fn get(&self, keys: &Keys, at: usize) -> Option<Current<'a>> {
        let place = self.latest?.get(&keys.key(at, KeyKind::I64))?;
        let write = &self.queue.writes[place.write.checked_sub(self.queue.first)? as usize];
        let position = place.position as usize;
        Some(match &write.entry.records[place.record as usize].change {
            Change::Put(rows) => Some((rows.row(position), rows.stamps[position])),
            Change::Delete(_) => None,
        })
    }
}
