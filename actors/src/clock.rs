use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

/// Microseconds since 1970, but never the same twice and never falling, so that stamps order writes.
pub fn stamp() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as u64);
    LAST.fetch_max(now, Relaxed);
    LAST.fetch_add(1, Relaxed) + 1
}
