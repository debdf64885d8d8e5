//! What to run, as the command line gives it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use shardvec_protocol::{
    Dtype, FloatType, KeyKind, Limits, MAX_DIM, Pool, check_name, parse_choice,
};

use crate::target::{Peer, Target};

/// A year: beyond any soak, and well inside what a clock can add.
const MAX_SECONDS: f64 = 31_536_000.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    /// Read rows, or pooled bags of them.
    Lookup,
    /// Overwrite rows.
    Upsert,
    /// Pull rows, then push gradients for them to a table with rowwise_adagrad.
    Train,
    /// Write every row once, in order, however long that takes.
    Fill,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Encoding {
    Raw,
    Frame,
    Json,
}

#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// Keep the table under this name, and reuse it if an earlier run made it with the same
    /// settings. Any other table of that name is refused. [default: a temporary table]
    #[arg(long, help_heading = "Table")]
    pub table: Option<String>,
    /// The rows that ids are drawn from.
    #[arg(long, default_value_t = 100_000, help_heading = "Table")]
    pub rows: u64,
    /// The width of a row.
    #[arg(long, default_value_t = 64, help_heading = "Table")]
    pub dim: usize,
    /// How rows are stored: f32, f16, bf16, int8 or int4.
    #[arg(long, default_value_t, help_heading = "Table")]
    #[arg(value_parser = |text: &str| parse_choice::<Dtype>("dtype", text))]
    pub dtype: Dtype,
    /// The kind of key: i64, u64 or string.
    #[arg(long, default_value_t, help_heading = "Table")]
    #[arg(value_parser = |text: &str| parse_choice::<KeyKind>("keys", text))]
    pub keys: KeyKind,
    /// Decides the table's ids, and the order in which they are drawn.
    #[arg(long, default_value_t = 0, help_heading = "Table")]
    pub seed: u64,

    /// What each request does.
    #[arg(long, default_value_t = Operation::Lookup, help_heading = "Requests")]
    pub op: Operation,
    /// Ids in a request.
    #[arg(long, default_value_t = 1024, help_heading = "Requests")]
    pub batch: usize,
    /// Pool each run of this many ids into one vector.
    #[arg(long, help_heading = "Requests")]
    pub bag_size: Option<usize>,
    /// How bags are pooled: sum, mean, sqrtn, max, first or last.
    #[arg(long, default_value_t = Pool::Sum, requires = "bag_size", help_heading = "Requests")]
    #[arg(value_parser = |text: &str| parse_choice::<Pool>("pool", text))]
    pub pool: Pool,
    /// Draw ids by Zipf's law with this exponent, such as 1.05. [default: uniformly]
    #[arg(long, value_name = "EXPONENT", help_heading = "Requests")]
    pub zipf: Option<f64>,
    /// The share of ids, from 0 to 1, that have no row.
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, help_heading = "Requests")]
    pub missing: f64,
    /// How requests and replies travel. [default: raw, or frame for string keys]
    #[arg(long, help_heading = "Requests")]
    pub encoding: Option<Encoding>,
    /// The type of the vectors in replies: f32, f16 or bf16.
    #[arg(long, value_name = "DTYPE", default_value_t, help_heading = "Requests")]
    #[arg(value_parser = |text: &str| parse_choice::<FloatType>("reply-dtype", text))]
    pub reply_dtype: FloatType,

    /// Connections, each with one request in flight at most.
    #[arg(long, default_value_t = 4, help_heading = "Load")]
    pub connections: usize,
    /// Threads that share the connections.
    #[arg(long, default_value_t = 1, help_heading = "Load")]
    pub threads: usize,
    /// Requests a second; latency then counts from when a request was due.
    /// [default: each connection sends as soon as it has its reply]
    #[arg(long, help_heading = "Load")]
    pub rate: Option<f64>,
    /// How long to measure.
    #[arg(long, default_value_t = 5.0, help_heading = "Load")]
    pub seconds: f64,
    /// How long to run before measuring.
    #[arg(long, value_name = "SECONDS", default_value_t = 0.5, help_heading = "Load")]
    pub warmup: f64,
    /// Fail if a reply takes longer than this.
    #[arg(long, value_name = "SECONDS", default_value_t = 30.0, help_heading = "Load")]
    pub timeout: f64,
    /// Check every value of one vector in this many. One value of every vector is always checked.
    #[arg(long, value_name = "VECTORS", default_value_t = 64, help_heading = "Load")]
    pub check_every: usize,
    /// Write each request's due time, latency and outcome to this CSV file.
    #[arg(long, value_name = "FILE", help_heading = "Load")]
    pub trace: Option<PathBuf>,
}

impl Options {
    pub(crate) fn encoding(&self) -> Encoding {
        let strings = self.keys == KeyKind::String;
        self.encoding.unwrap_or(if strings { Encoding::Frame } else { Encoding::Raw })
    }

    /// The ids behind each vector of a reply.
    pub(crate) fn ids_a_vector(&self) -> usize {
        self.bag_size.unwrap_or(1)
    }

    pub(crate) fn validate(&self, target: &Target) -> Result<()> {
        self.check_ranges()?;
        self.check_combinations()?;
        if target.peer == Peer::Redis {
            ensure!(self.op != Operation::Train, "--op train needs an optimizer; Redis has none");
            ensure!(
                self.encoding.is_none() && self.reply_dtype == FloatType::F32,
                "--encoding and --reply-dtype do not apply to Redis, which returns rows as stored"
            );
        }
        Ok(self.table.as_deref().map_or(Ok(()), |name| check_name("table", name))?)
    }

    fn check_ranges(&self) -> Result<()> {
        let limits = Limits::default();
        within("rows", self.rows, 1..=u32::MAX.into())?;
        within("dim", self.dim, 1..=MAX_DIM)?;
        within("batch", self.batch, 1..=limits.ids)?;
        within("bag-size", self.ids_a_vector(), 1..=self.batch)?;
        within("missing", self.missing, 0.0..=1.0)?;
        within("connections", self.connections, 1..=65_535)?;
        within("threads", self.threads, 1..=self.connections)?;
        within("seconds", self.seconds, 0.001..=MAX_SECONDS)?;
        within("warmup", self.warmup, 0.0..=MAX_SECONDS)?;
        within("timeout", self.timeout, 0.001..=MAX_SECONDS)?;
        within("check-every", self.check_every, 1..=1 << 30)?;
        self.zipf.map_or(Ok(()), |exponent| within("zipf", exponent, 0.0..=100.0))?;
        self.rate.map_or(Ok(()), |rate| within("rate", rate, 0.001..=1e9))?;
        let bytes = self.batch / self.ids_a_vector() * self.dim * 4;
        ensure!(
            bytes <= limits.reply_bytes,
            "--batch {} at --dim {} takes {bytes} bytes a request; expected at most {}",
            self.batch,
            self.dim,
            limits.reply_bytes
        );
        Ok(())
    }

    fn check_combinations(&self) -> Result<()> {
        let Self { op, batch, dtype, .. } = *self;
        let bag_size = self.ids_a_vector();
        ensure!(
            batch.is_multiple_of(bag_size),
            "--bag-size is {bag_size}; expected a divisor of --batch, which is {batch}"
        );
        ensure!(
            op == Operation::Lookup || (self.bag_size.is_none() && self.missing == 0.0),
            "--bag-size and --missing go with --op lookup only, not {op}"
        );
        ensure!(
            op != Operation::Fill || self.zipf.is_none(),
            "--zipf does not go with --op fill, which writes rows in order"
        );
        ensure!(
            op != Operation::Train || !dtype.is_quantised(),
            "--dtype is {dtype}, which cannot be trained; expected f32, f16 or bf16"
        );
        ensure!(
            self.keys != KeyKind::String || self.encoding() != Encoding::Raw,
            "--encoding raw carries integer keys only; expected frame or json with --keys string"
        );
        Ok(())
    }
}

fn within<T: PartialOrd + Display>(flag: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    let (low, high) = (range.start(), range.end());
    ensure!(range.contains(&value), "--{flag} is {value}; expected {low} to {high}");
    Ok(())
}

#[cfg(test)]
impl Options {
    pub(crate) fn from_flags(flags: &str) -> Self {
        use clap::{Args, FromArgMatches};
        let command = Self::augment_args(clap::Command::new("bench").no_binary_name(true));
        Self::from_arg_matches(&command.get_matches_from(flags.split_whitespace())).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_work_is_refused_with_the_flag_and_its_value() {
        for (url, flags, message) in [
            ("127.0.0.1:1", "--rows 0", "--rows is 0; expected 1 to"),
            ("127.0.0.1:1", "--rate NaN", "--rate is NaN"),
            ("127.0.0.1:1", "--batch 10 --bag-size 4", "--bag-size is 4; expected a divisor"),
            ("127.0.0.1:1", "--batch 1000000 --dim 65536", "bytes a request"),
            ("127.0.0.1:1", "--keys string --encoding raw", "integer keys only"),
            ("127.0.0.1:1", "--op upsert --missing 0.5", "lookup only, not upsert"),
            ("127.0.0.1:1", "--table a/b", "table name \"a/b\""),
            ("redis://127.0.0.1:1", "--op train", "Redis has none"),
        ] {
            let refusal = Options::from_flags(flags).validate(&Target::parse(url).unwrap());
            let error = refusal.unwrap_err().to_string();
            assert!(error.contains(message), "{flags}: {error}");
        }
    }
}
