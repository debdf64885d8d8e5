use shardvec_protocol::Keys;

use super::index::ABSENT;
use super::slab::{Slab, Slot};
use crate::Rows;
use crate::simd::prefetch;

/// How many bytes of rows are fetched ahead of the one being read.
const BYTES_AHEAD: usize = 16 << 10;
/// Past this much of a row, the CPU's own prefetcher has caught on.
const BYTES_A_ROW: usize = 1024;

/// The rows of a run of keys, for as long as their guards are held.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    slab: &'a Slab,
    slots: &'a [Slot],
    row_bytes: usize,
    /// The part of a row that is prefetched, and how many rows early.
    fetched_bytes: usize,
    ahead: usize,
}

impl<'a> Found<'a> {
    /// Starts fetching the first `wanted_bytes` of the first rows.
    ///
    /// # Safety
    /// Each slot is [`ABSENT`] or holds a written row, whose segment stays locked for `'a`.
    pub(super) unsafe fn new(
        slab: &'a Slab,
        slots: &'a [Slot],
        row_bytes: usize,
        wanted_bytes: usize,
    ) -> Self {
        let fetched_bytes = wanted_bytes.min(BYTES_A_ROW);
        let ahead = (BYTES_AHEAD / fetched_bytes.max(1)).min(64);
        let found = Self { slab, slots, row_bytes, fetched_bytes, ahead };
        (0..ahead).for_each(|at| found.prefetch(at));
        found
    }

    /// Starts fetching the first stamps, for a caller that will use them all.
    pub(super) fn with_stamps(self) -> Self {
        (0..self.ahead).for_each(|at| self.prefetch_stamp(at));
        self
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn has(&self, at: usize) -> bool {
        self.slots[at] != ABSENT
    }

    /// Reading rows in order is fastest: each call fetches a later one.
    #[inline(always)]
    pub fn row(&self, at: usize) -> Option<&'a [u8]> {
        self.prefetch(at + self.ahead);
        let slot = self.slots[at];
        // SAFETY: by `new`'s contract the row is written, and no one is writing it.
        (slot != ABSENT)
            .then(|| unsafe { std::slice::from_raw_parts(self.slab.row(slot), self.row_bytes) })
    }

    /// When the row was last written, in microseconds since 1970.
    #[inline(always)]
    pub fn stamp(&self, at: usize) -> Option<u64> {
        self.prefetch_stamp(at + self.ahead);
        let slot = self.slots[at];
        // SAFETY: as for the row.
        (slot != ABSENT).then(|| unsafe { self.slab.stamp(slot).read() })
    }

    /// Copies out the rows that are present. `keys` are the ones that were looked for.
    pub fn to_rows(&self, keys: Keys) -> Rows {
        let mut data = Vec::with_capacity(self.len() * self.row_bytes);
        let mut stamps = Vec::with_capacity(self.len());
        for at in 0..self.len() {
            data.extend_from_slice(self.row(at).unwrap_or_default());
            stamps.extend(self.stamp(at));
        }
        let keys = match stamps.len() == keys.len() {
            true => keys,
            false => keys.select((0..self.len()).filter(|&at| self.has(at))),
        };
        Rows { keys, stamps, data: data.into() }
    }

    /// Fetches a later row and its stamp, for a caller that is going to write them.
    #[inline(always)]
    pub(super) fn prefetch_ahead_of(&self, at: usize) {
        self.prefetch(at + self.ahead);
        self.prefetch_stamp(at + self.ahead);
    }

    #[inline(always)]
    fn prefetch_stamp(&self, at: usize) {
        if let Some(&slot) = self.slots.get(at).filter(|&&slot| slot != ABSENT) {
            prefetch(self.slab.stamp(slot));
        }
    }

    #[inline(always)]
    fn prefetch(&self, at: usize) {
        let Some(&slot) = self.slots.get(at).filter(|&&slot| slot != ABSENT) else { return };
        let row = self.slab.row(slot);
        let (mut line, end) =
            (row.map_addr(|address| address & !63), row.wrapping_add(self.fetched_bytes));
        while line < end {
            prefetch(line);
            line = line.wrapping_add(64);
        }
    }
}
