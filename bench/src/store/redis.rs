//! A table in Redis. Its keys have no prefix, so it takes a whole database, which must be empty.
//! Its mark is one more key, whose name spells the table's settings.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use shardvec_protocol::quoted;

use super::Store;
use crate::Options;
use crate::dataset::Dataset;
use crate::driver::Load;
use crate::wire::resp::{write_argument, write_command, write_keyed};

const DELETE_BATCH: u64 = 4096;

pub struct Redis<'a> {
    load: Load<'a>,
    mark: String,
}

impl<'a> Redis<'a> {
    pub fn new(load: Load<'a>) -> Self {
        let Options { dim, dtype, keys, seed, .. } = load.options;
        Self { load, mark: format!("shardvec-bench:{}:{dim}:{dtype}:{keys}:{seed}", load.table) }
    }

    fn connect(&self) -> Result<Session> {
        let socket = self.load.target.connect()?;
        let timeout = Some(Duration::from_secs_f64(self.load.options.timeout));
        socket.set_read_timeout(timeout)?;
        socket.set_write_timeout(timeout)?;
        Ok(Session(BufReader::new(socket)))
    }
}

impl Store for Redis<'_> {
    fn claim(&mut self) -> Result<u64> {
        let mut session = self.connect()?;
        let keys = session.call("DBSIZE", &[])?;
        if keys == 0 {
            session.call("SETNX", &[&self.mark, ""])?;
        }
        ensure!(
            session.call("EXISTS", &[&self.mark])? == 1,
            "the Redis at {} holds {keys} keys that `shardvec bench` did not write with this \
             --table, --dim, --dtype, --keys and --seed, so it is left as it is; expected an empty \
             one",
            self.load.target.address
        );
        Ok(keys.saturating_sub(1))
    }

    /// Deletes key by key: someone else may have written to the database since it was claimed.
    fn remove(&mut self) -> Result<()> {
        let (options, mut session) = (self.load.options, self.connect()?);
        let dataset = Dataset::new(options);
        for start in (0..options.rows).step_by(DELETE_BATCH as usize) {
            let rows = start..options.rows.min(start + DELETE_BATCH);
            let ids: Vec<u64> = rows.map(|row| dataset.id(row)).collect();
            let mut command = Vec::new();
            write_keyed("DEL", options.keys, &ids, &mut command);
            session.exchange(&command)?;
        }
        session.call("DEL", &[&self.mark]).map(drop)
    }

    fn check_push(&mut self) -> Result<()> {
        bail!("Redis has no optimizer")
    }
}

/// A blocking connection, for commands that answer with a number.
struct Session(BufReader<TcpStream>);

impl Session {
    fn call(&mut self, name: &str, arguments: &[&str]) -> Result<u64> {
        let mut command = Vec::new();
        write_command(name, arguments.len(), &mut command);
        arguments.iter().for_each(|text| write_argument(text.as_bytes(), &mut command));
        self.exchange(&command)
    }

    fn exchange(&mut self, command: &[u8]) -> Result<u64> {
        let mut line = String::new();
        self.0.get_mut().write_all(command).context("no answer from Redis")?;
        self.0.by_ref().take(1024).read_line(&mut line).context("no answer from Redis")?;
        let number = line.strip_prefix(':').and_then(|digits| digits.trim_end().parse().ok());
        number.with_context(|| format!("Redis answered {}; expected a number", quoted(&line)))
    }
}
