//! Writes that are prepared but not yet applied, which later writes must build on.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use shardvec_protocol::{Keys, Result, WriteReply};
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
    latest: HashMap<VersionId, Places>,
    stale_keys: usize,
}

/// Where each key was last written. A version uses only one of the two.
#[derive(Default)]
struct Places {
    ints: HashMap<u64, Place>,
    strings: HashMap<Box<str>, Place>,
}

impl Places {
    fn len(&self) -> usize {
        self.ints.len() + self.strings.len()
    }

    fn note(&mut self, keys: &Keys, write: u64, record: u32) {
        let places = (0..keys.len() as u32).map(|position| Place { write, record, position });
        match keys {
            Keys::Ints(ids) => self.ints.extend(ids.iter().copied().zip(places)),
            Keys::Strings(keys) => self.strings.extend(keys.iter().map(Box::from).zip(places)),
        }
    }

    fn forget_before(&mut self, write: u64) {
        self.ints.retain(|_, place| place.write >= write);
        self.strings.retain(|_, place| place.write >= write);
    }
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
    latest: Option<&'a Places>,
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
        if self.first == self.indexed {
            // The room of a busy version is kept, since its next push would only grow it again.
            self.latest.retain(|_, latest| (1..1 << 16).contains(&latest.len()));
            self.latest.values_mut().for_each(|latest| latest.forget_before(u64::MAX));
            self.stale_keys = 0;
        } else if self.stale_keys > self.latest.values().map(Places::len).sum::<usize>() / 4 * 3 {
            self.latest.values_mut().for_each(|latest| latest.forget_before(self.first));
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
                self.latest.entry(change.version).or_default().note(
                    change.change.keys(),
                    write,
                    record,
                );
            }
        }
        self.indexed = end;
        Overlay { latest: self.latest.get(&version).filter(|it| it.len() > 0), queue: self }
    }
}

impl<'a> Overlay<'a> {
    /// What the key will be once every pending write is applied, if any of them touches it.
    #[inline]
    pub fn get(&self, keys: &Keys, at: usize) -> Option<Current<'a>> {
        let place = match keys {
            Keys::Ints(ids) => self.latest?.ints.get(&ids[at])?,
            Keys::Strings(keys) => self.latest?.strings.get(keys.get(at))?,
        };
        let write = &self.queue.writes[place.write.checked_sub(self.queue.first)? as usize];
        let position = place.position as usize;
        Some(match &write.entry.records[place.record as usize].change {
            Change::Put(rows) => Some((rows.row(position), rows.stamps[position])),
            Change::Delete(_) => None,
        })
    }
}
