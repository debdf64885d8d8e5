//! The load generator behind `shardvec bench`. One driver sends the same work to shardvec or to
//! Redis, and checks what comes back.

mod check;
mod connection;
mod dataset;
mod draw;
mod driver;
mod options;
mod packing;
mod pool;
mod report;
mod schedule;
mod store;
mod tally;
mod target;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
pub use options::{Encoding, Operation, Options};
pub use report::{Latency, Report};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::draw::Source;
use crate::driver::Load;
use crate::store::Store;
use crate::target::Target;

/// The rows that are read back after a run that only wrote.
const READ_BACK_ROWS: u64 = 16_384;
/// The size of the requests that are not measured.
const BULK_BYTES: usize = 1 << 20;

/// Prepares a table on the server at `url`, and measures. Setting `stop` ends the run early.
///
/// A wrong value is an error. Refused requests are counted in the report.
pub fn run(url: &str, options: &Options, stop: &AtomicBool) -> Result<Report> {
    let target = Target::parse(url)?;
    options.validate(&target)?;
    let table = match &options.table {
        Some(name) => name.clone(),
        None => format!("bench-{:016x}", rand::random::<u64>()),
    };
    let load = Load { target: &target, table: &table, options, stop };
    let mut store = store::connect(&load)?;
    let rows_held = store.claim()?;
    let report = measure(&load, &mut *store, rows_held);
    if options.table.is_some() {
        return report;
    }
    let removed = store.remove().with_context(|| format!("the table {table} was left behind"));
    report.and_then(|report| removed.map(|()| report))
}

/// A flag that the first SIGINT or SIGTERM sets. A second one ends the process.
pub fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&stop))?;
        flag::register(signal, Arc::clone(&stop))?;
    }
    Ok(stop)
}

fn measure(load: &Load, store: &mut dyn Store, rows_held: u64) -> Result<Report> {
    let options = load.options;
    if rows_held < options.rows && options.op != Operation::Fill {
        sweep(load, Operation::Fill, options.rows).context("filling the table")?;
        ensure!(!load.stop.load(Ordering::Relaxed), "stopped while filling the table");
    }
    let tally = load.run(&Source::new(options)?)?;
    match options.op {
        _ if tally.errors > 0 => {}
        Operation::Lookup => {}
        Operation::Train => store.check_push()?,
        Operation::Upsert | Operation::Fill => {
            let rows = options.rows.min(READ_BACK_ROWS);
            sweep(load, Operation::Lookup, rows).context("reading the rows back")?;
        }
    }
    if let Some(path) = &options.trace {
        tally.write_trace(path).with_context(|| format!("writing {}", path.display()))?;
    }
    Ok(Report::new(load, &tally))
}

/// Writes or reads the first `rows` rows as fast as the server allows, unmeasured.
fn sweep(load: &Load, op: Operation, rows: u64) -> Result<()> {
    let options = Options {
        op,
        batch: BULK_BYTES.div_ceil(load.options.dim * 4 + 8).min(4096),
        bag_size: None,
        encoding: None,
        connections: 4,
        threads: 1,
        rate: None,
        check_every: 1,
        trace: None,
        ..load.options.clone()
    };
    Load { options: &options, ..*load }.run(&Source::in_order(rows)).map(drop)
}
