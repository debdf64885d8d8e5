use anyhow::Result;
use shardvec_bench::{Options, Report};

use crate::remote::Remote;

/// Measure a server under load, and check the values that it returns.
///
/// The load runs on a table of its own. With `--url redis://HOST:PORT`, the same work goes to an
/// empty Redis. Ctrl-C ends a run early, and still reports.
#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    options: Options,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let stop = shardvec_bench::stop_on_signals()?;
        let report = shardvec_bench::run(&self.remote.url, &self.options, &stop)?;
        self.remote.print(&report, Report::to_string)?;
        report.ensure_no_errors()
    }
}
