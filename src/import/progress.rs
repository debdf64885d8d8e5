//! A bar with the rate and the time left. It is drawn only on a terminal.

use std::cell::Cell;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

const STEPS: u64 = 1_000_000;

pub struct Progress {
    bar: ProgressBar,
    rows: Cell<u64>,
}

impl Progress {
    pub fn start(path: &str) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}, {eta} left");
        let bar = ProgressBar::new(STEPS)
            .with_style(style.expect("a valid template"))
            .with_message(format!(
                "opening {}",
                path.rsplit('/').next().unwrap_or(path).escape_debug()
            ))
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { bar, rows: Cell::new(0) }
    }

    /// Counts more rows, after which `done` of the work, from 0 to 1, is over.
    pub fn advance(&self, rows: usize, done: f64) {
        let rows = self.rows.get() + rows as u64;
        self.rows.set(rows);
        let rate = (rows as f64 / self.seconds()) as u64;
        self.bar.set_message(format!("{} rows, {} a second", HumanCount(rows), HumanCount(rate)));
        self.bar.set_position((done * STEPS as f64) as u64);
    }

    pub fn seconds(&self) -> f64 {
        self.bar.elapsed().as_secs_f64()
    }
}
