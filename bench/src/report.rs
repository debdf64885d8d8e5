//! The result of a run, as JSON and as text.

use std::fmt;

use anyhow::{Result, bail};
use hdrhistogram::Histogram;
use serde::Serialize;
use shardvec_protocol::{Dtype, KeyKind};

use crate::Operation;
use crate::driver::Load;
use crate::tally::Tally;
use crate::target::Peer;

/// Above this share of a core, the figures may be the driver's limit rather than the server's.
const LOAD_BOUND: f64 = 0.9;

#[derive(Debug, Serialize)]
pub struct Report {
    workload: Workload,
    pub seconds: f64,
    /// Requests that succeeded. In training, a lookup and its push are one.
    pub requests: u64,
    pub ids: u64,
    pub requests_per_second: f64,
    pub ids_per_second: f64,
    /// Vectors read or written: one for each id, or for each bag.
    pub rows_per_second: f64,
    pub latency_us: Latency,
    /// At a fixed rate, the part of the latency that passed before a request was sent, because
    /// every connection was busy or the driver was.
    pub send_delay_us: Option<Latency>,
    pub errors: u64,
    pub first_error: Option<String>,
    /// At a fixed rate, the requests that were due but never found a free connection.
    pub unsent: u64,
    /// The share of a core that the busiest thread of the driver used, waiting left out.
    pub driver_cpu_share: f64,
}

#[derive(Debug, Serialize)]
struct Workload {
    peer: Peer,
    op: Operation,
    rows: u64,
    dim: usize,
    dtype: Dtype,
    keys: KeyKind,
    batch: usize,
    bag_size: Option<usize>,
    pool: Option<String>,
    zipf: Option<f64>,
    missing: f64,
    encoding: String,
    connections: usize,
    rate: Option<f64>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

impl Report {
    pub(crate) fn new(load: &Load, tally: &Tally) -> Self {
        let options = load.options;
        let seconds = tally.elapsed.as_secs_f64();
        let per_second = |count: u64| if count == 0 { 0.0 } else { count as f64 / seconds };
        Self {
            workload: Workload::new(load),
            seconds,
            requests: tally.latency.len(),
            ids: tally.ids,
            requests_per_second: per_second(tally.latency.len()),
            ids_per_second: per_second(tally.ids),
            rows_per_second: per_second(tally.ids / options.ids_a_vector() as u64),
            latency_us: Latency::new(&tally.latency),
            send_delay_us: options.rate.map(|_| Latency::new(&tally.send_delay)),
            errors: tally.errors,
            first_error: tally.first_error.clone(),
            unsent: tally.unsent,
            driver_cpu_share: tally.cpu_share,
        }
    }

    pub fn ensure_no_errors(&self) -> Result<()> {
        match &self.first_error {
            Some(first) => bail!("{} requests failed, the first with: {first}", self.errors),
            None => Ok(()),
        }
    }
}

impl Workload {
    fn new(load: &Load) -> Self {
        let (peer, options) = (load.target.peer, load.options);
        Self {
            peer,
            op: options.op,
            rows: options.rows,
            dim: options.dim,
            dtype: options.dtype,
            keys: options.keys,
            batch: options.batch,
            bag_size: options.bag_size,
            pool: options.bag_size.map(|_| options.pool.to_string()),
            zipf: options.zipf,
            missing: options.missing,
            encoding: match peer {
                Peer::Shardvec => options.encoding().to_string(),
                Peer::Redis => "resp".to_owned(),
            },
            connections: options.connections,
            rate: options.rate,
        }
    }
}

impl Latency {
    fn new(nanoseconds: &Histogram<u64>) -> Self {
        let at = |quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3;
        Self { p50: at(0.5), p99: at(0.99), p99_9: at(0.999), max: at(1.0) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.workload)?;
        writeln!(f, "requests    {} in {:.2} s", self.requests, self.seconds)?;
        writeln!(
            f,
            "a second    {:.0} requests, {:.0} rows, {:.0} ids",
            self.requests_per_second, self.rows_per_second, self.ids_per_second
        )?;
        writeln!(f, "latency     {}", self.latency_us)?;
        if let Some(delay) = self.send_delay_us {
            writeln!(f, "send delay  {delay}")?;
        }
        if self.unsent > 0 {
            writeln!(f, "unsent      {}: the rate was not kept up", self.unsent)?;
        }
        writeln!(f, "errors      {}", self.errors)?;
        write!(f, "driver CPU  {:.0}% of a core", self.driver_cpu_share * 100.0)?;
        if self.driver_cpu_share > LOAD_BOUND {
            write!(f, ": the driver may be the limit; more --threads would tell")?;
        }
        Ok(())
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { peer, op, rows, dim, dtype, keys, batch, encoding, connections, .. } = self;
        writeln!(f, "table       {rows} rows of {dim} {dtype} with {keys} keys, in {peer}")?;
        write!(f, "work        {op} of {batch} ids, {encoding}")?;
        if let (Some(pool), Some(size)) = (&self.pool, self.bag_size) {
            write!(f, ", {pool} of bags of {size}")?;
        }
        if let Some(exponent) = self.zipf {
            write!(f, ", Zipf {exponent}")?;
        }
        if self.missing > 0.0 {
            write!(f, ", {:.1}% missing", self.missing * 100.0)?;
        }
        match self.rate {
            Some(rate) => write!(f, "; {connections} connections, {rate} requests a second"),
            None => write!(f, "; {connections} connections, closed loop"),
        }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { p50, p99, p99_9, max } = self;
        write!(f, "p50 {p50:.1} µs, p99 {p99:.1} µs, p99.9 {p99_9:.1} µs, max {max:.1} µs")
    }
}
