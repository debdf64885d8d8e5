use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

/// Lets a table's readers and writers take turns.
///
/// dashmap admits new readers past a waiting writer, so overlapping batches could shut a writer out
/// for ever. Here a reader that finds a writer about waits for the end of one writer's turn, and no
/// longer, so neither side starves. Only fairness rests on this; the map's guards protect the rows.
#[derive(Default)]
pub struct Turnstile {
    writers: AtomicUsize,
    turns: Mutex<u64>,
    turn_ended: Condvar,
}

impl Turnstile {
    /// Call it holding no guard.
    #[inline]
    pub fn let_writer_pass(&self) {
        if self.writers.load(Relaxed) > 0 {
            let mut turns = self.turns.lock();
            let arrived = *turns;
            let still_waiting =
                |turns: &mut u64| *turns == arrived && self.writers.load(Relaxed) > 0;
            self.turn_ended.wait_while(&mut turns, still_waiting);
        }
    }

    pub fn take_turn<T>(&self, write: impl FnOnce() -> T) -> T {
        self.writers.fetch_add(1, Relaxed);
        let written = write();
        let mut turns = self.turns.lock();
        *turns += 1;
        self.writers.fetch_sub(1, Relaxed);
        drop(turns);
        self.turn_ended.notify_all();
        written
    }
}
