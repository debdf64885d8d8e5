//! Storing and removing rows.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use shardvec_protocol::Keys;

use super::index::{ABSENT, Index, Plan};
use super::key::StoredKey;
use super::{AnyIndex, Found, Table, with_index};
use crate::Rows;

impl Table {
    /// Stores rows in order, so the last of a repeated key stays.
    pub fn put(&self, rows: &Rows) {
        self.put_in(rows, 0..self.shards.count());
    }

    /// Stores only the rows that belong to these shards.
    pub fn put_in(&self, rows: &Rows, shards: Range<usize>) {
        assert!(rows.is_empty() || rows.data.len() == rows.len() * self.layout.row_bytes());
        for positions in self.positions_in(&rows.keys, shards).chunks(self.turn()) {
            with_index!(self, index => self.put_run(index, rows, positions));
        }
    }

    /// Removes rows, and returns how many there were.
    pub fn remove(&self, keys: &Keys) -> u64 {
        self.remove_in(keys, 0..self.shards.count())
    }

    /// Removes only the rows that belong to these shards.
    pub fn remove_in(&self, keys: &Keys, shards: Range<usize>) -> u64 {
        let remove = |run: &[usize]| with_index!(self, index => self.remove_run(index, keys, run));
        self.positions_in(keys, shards).chunks(self.turn()).map(remove).sum()
    }

    fn positions_in(&self, keys: &Keys, shards: Range<usize>) -> Vec<usize> {
        let mut positions: Vec<usize> = (0..keys.len()).collect();
        if shards.len() < self.shards.count() {
            positions.retain(|&at| shards.contains(&self.shards.of(keys.id(at))));
        }
        positions
    }

    fn put_run<K: StoredKey>(&self, index: &Index<K>, rows: &Rows, positions: &[usize]) {
        let (keys, row_bytes) = (&rows.keys, self.layout.row_bytes());
        let (mut plan, mut slots, mut fresh) = (Plan::default(), Vec::new(), Vec::new());
        index.plan(&mut plan, keys, positions.iter().copied());

        // Whatever is slow (cache misses, page faults, growth) happens before readers are shut out.
        index.read(&plan).find(keys, &mut slots);
        let absent = slots.iter().filter(|&&slot| slot == ABSENT).count();
        let mut grown_bytes = 0;
        if absent > 0 {
            index.make_room(&plan, &self.turnstile);
            grown_bytes = self.slab.allocate(absent, &mut fresh) * self.bytes_a_row();
        }

        let mut added = 0;
        self.turnstile.take_turn(|| {
            let mut guards = index.write(&plan);
            // Again, now from cache: only under these guards is a slot sure to be its key's.
            guards.find(keys, &mut slots);
            // SAFETY: the slots came from the index, under these guards.
            let upcoming =
                unsafe { Found::new(&self.slab, &slots, row_bytes, row_bytes) }.with_stamps();
            for (at, &slot) in slots.iter().enumerate() {
                upcoming.prefetch_ahead_of(at);
                let position = plan.position(at);
                let (slot, is_new) = match slot {
                    ABSENT => guards.insert(keys, at, &mut fresh),
                    slot => (slot, false),
                };
                if is_new {
                    added += 1;
                    grown_bytes += K::heap_bytes(K::at(keys, position));
                }
                let row = &rows.data[position * row_bytes..][..row_bytes];
                // SAFETY: the slot is this key's, and its segment's write guard is held.
                unsafe {
                    self.slab.row(slot).copy_from_nonoverlapping(row.as_ptr(), row_bytes);
                    self.slab.stamp(slot).write(rows.stamps[position]);
                }
            }
        });
        if absent > 0 {
            // Left over if a new key was repeated.
            self.slab.release(&mut fresh);
            self.rows.fetch_add(added, Relaxed);
            self.bytes.fetch_add(grown_bytes as u64, Relaxed);
            self.budget.charge(grown_bytes as u64);
        }
    }

    fn remove_run<K: StoredKey>(&self, index: &Index<K>, keys: &Keys, positions: &[usize]) -> u64 {
        let (mut plan, mut slots, mut freed) = (Plan::default(), Vec::new(), Vec::new());
        index.plan(&mut plan, keys, positions.iter().copied());
        index.read(&plan).find(keys, &mut slots);
        let mut text_bytes = 0;
        self.turnstile.take_turn(|| {
            let mut guards = index.write(&plan);
            for at in (0..slots.len()).filter(|&at| slots[at] != ABSENT) {
                if let Some(slot) = guards.remove(keys, at) {
                    freed.push(slot);
                    text_bytes += K::heap_bytes(K::at(keys, plan.position(at))) as u64;
                }
            }
        });
        let removed = freed.len() as u64;
        self.slab.release(&mut freed);
        self.rows.fetch_sub(removed, Relaxed);
        self.bytes.fetch_sub(text_bytes, Relaxed);
        self.budget.refund(text_bytes);
        removed
    }
}
