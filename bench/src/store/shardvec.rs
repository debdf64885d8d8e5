//! A table in shardvec. Its mark is the seed of its `init`, which no lookup uses.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use shardvec_client::Client;
use shardvec_protocol::{
    Adagrad, Code, Init, Lookup, Matrix, Optimizer, Push, Rule, TableSpec, string_id,
};
use tokio::runtime::Runtime;

use super::Store;
use crate::dataset::{Dataset, GRADIENT};
use crate::driver::Load;
use crate::{Operation, Options};

const LEARNING_RATE: f64 = 0.01;

pub struct Shardvec<'a> {
    load: Load<'a>,
    client: Client,
    runtime: Runtime,
}

impl<'a> Shardvec<'a> {
    pub fn new(load: Load<'a>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { load, client: Client::new(&load.target.address)?, runtime })
    }

    /// Runs a call. The outer error is a time-out.
    fn wait<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        let (timeout, address) = (self.load.options.timeout, &self.load.target.address);
        let limited = async { tokio::time::timeout(Duration::from_secs_f64(timeout), call).await };
        let late = || format!("no reply from {address} within {timeout} s (--timeout)");
        self.runtime.block_on(limited).ok().with_context(late)
    }
}

impl Store for Shardvec<'_> {
    fn claim(&mut self) -> Result<u64> {
        let (table, spec) = (self.load.table, spec(self.load.options)?);
        // Only the same spec, mark included, is accepted for a table that exists.
        match self.wait(self.client.create_table(table, &spec))? {
            Err(error) if error.code() == Some(Code::Conflict) => bail!(
                "the table {table} exists, but `shardvec bench` did not make it with this --dim, \
                 --dtype, --keys, --seed and --op, so it is left as it is; choose another --table"
            ),
            info => Ok(info?.rows),
        }
    }

    fn remove(&mut self) -> Result<()> {
        self.wait(self.client.drop_table(self.load.table))??;
        Ok(())
    }

    fn check_push(&mut self) -> Result<()> {
        let Load { table, options, .. } = self.load;
        let dataset = Dataset::new(options);
        let rows = options.rows.min(65_536u64.div_ceil(options.dim as u64));
        let keys = dataset.to_keys(&(0..rows).map(|row| dataset.id(row)).collect::<Vec<_>>());
        let lookup = Lookup::new(table, keys.clone());
        let total = || -> Result<f64> {
            let vectors = self.wait(self.client.lookup(&lookup))??.vectors;
            Ok(vectors.to_f32().iter().copied().map(f64::from).sum())
        };
        let before = total()?;
        let grads = Matrix::from_f32(options.dim, vec![GRADIENT; keys.len() * options.dim]);
        // A step that is large enough to show in a 16-bit row that has had many already.
        let push = Push { lr: Some(100.0 * LEARNING_RATE), ..Push::new(table, keys, grads) };
        self.wait(self.client.push(&push))??;
        ensure!(total()? < before, "wrong value: a push was accepted, but no weight fell");
        Ok(())
    }
}

fn spec(options: &Options) -> Result<TableSpec> {
    // Cut to 52 bits, so that it survives tools that read JSON numbers as floats.
    let mark = string_id(&format!("shardvec bench {}", options.seed)) >> 12;
    let optimizer = Optimizer {
        rule: Rule::RowwiseAdagrad(Adagrad::default()),
        lr: Some(LEARNING_RATE),
        weight_decay: 0.0,
        clamp: None,
    };
    let spec = TableSpec {
        dtype: options.dtype,
        keys: options.keys,
        init: Some(Init::Uniform { low: -1.0, high: 1.0, seed: mark }),
        optimizer: (options.op == Operation::Train).then_some(optimizer),
        ..TableSpec::new(options.dim)
    };
    Ok(spec.validated()?)
}
