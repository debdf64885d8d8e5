//! Lookups come first when threads share a core. Left alone, the kernel lets a busy thread keep the
//! core until its next tick, which can be 4 ms away. These are hints: where they fail, or off Linux,
//! only latency suffers.

/// For a thread that answers requests: when it wakes, it may take the core at once (Linux 6.12).
pub fn answer_promptly() {
    schedule(0, 100_000);
}

/// For every other thread, and those that it starts. Beside a busy worker it still gets a quarter
/// of the core, so writes and checkpoints cannot starve.
pub fn stand_back() {
    schedule(5, 0);
}

/// Runs `start` so that the threads which it starts stand back, and the caller does not.
pub(crate) fn standing_back<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    let start = || {
        stand_back();
        start()
    };
    std::thread::scope(|scope| scope.spawn(start).join()).expect("a panic ends the process")
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn schedule(nicer: i32, slice_nanos: u64) {
    // SAFETY: all zeros is a valid `sched_attr`, and the kernel only reads it.
    unsafe {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
            sched_nice: libc::getpriority(libc::PRIO_PROCESS, std::process::id()) + nicer,
            sched_runtime: slice_nanos,
            ..std::mem::zeroed()
        };
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
    }
}

#[cfg(not(target_os = "linux"))]
fn schedule(_: i32, _: u64) {}
