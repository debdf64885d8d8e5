//! The actor that is the only writer of a run of shards.
//!
//! It prepares a write (computes the resulting rows, seeing earlier writes that are still pending),
//! has the journal commit them, and only then applies them. So readers see nothing that is not logged.

mod pending;
mod prepare;

use std::ops::Range;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use pending::{Pending, Queue};
use shardvec_protocol::{Keys, Result, WriteReply};
use shardvec_storage::{Change, Entry, Record, ShardMark, VersionId, WriteId};
use shardvec_table::{Gradients, Rows};
use tokio::sync::oneshot;

use crate::journal::{Append, Journal};
use crate::view::Version;
use crate::write_ids::WriteIds;

/// A write that the router has validated. Each shard actor takes its own keys from it.
pub struct Plan {
    pub id: Option<WriteId>,
    pub stamp: u64,
    pub sync: bool,
    pub parts: Vec<Part>,
    /// For each shard, whether it has anything to do.
    pub shards: Vec<bool>,
}

/// What a write does to one version.
pub struct Part {
    pub id: VersionId,
    /// None for a retained version, whose deletes are only logged.
    pub version: Option<Arc<Version>>,
    pub operation: Operation,
    /// The shard of each key.
    pub shards: Vec<u16>,
}

pub enum Operation {
    Put(Rows),
    Push {
        gradients: Gradients,
        lr: Option<f64>,
    },
    Delete(Keys),
    /// Deletes the rows that still have these stamps, so have not been written since.
    Expire {
        keys: Keys,
        stamps: Vec<u64>,
    },
}

impl Operation {
    pub fn keys(&self) -> &Keys {
        match self {
            Self::Put(rows) => &rows.keys,
            Self::Push { gradients, .. } => &gradients.keys,
            Self::Delete(keys) | Self::Expire { keys, .. } => keys,
        }
    }
}

/// Asks for this actor's share of a write. The reply has counts for each part.
pub struct Prepare {
    pub plan: Arc<Plan>,
    pub reply: oneshot::Sender<Result<Vec<WriteReply>>>,
}

/// So many of the oldest pending writes are logged; or none is, and all must be given up.
pub struct Committed(pub Result<usize>);

impl Message for Prepare {
    type Result = ();
}

impl Message for Committed {
    type Result = ();
}

pub struct ShardActor {
    shards: Range<usize>,
    /// The last sequence number of each shard; only this actor's own are kept up.
    sequences: Vec<u64>,
    /// Counts the times that pending writes were given up.
    attempt: u64,
    pending: Queue,
    journal: Addr<Journal>,
    write_ids: Arc<WriteIds>,
}

impl ShardActor {
    pub fn new(
        shards: Range<usize>,
        sequences: Vec<u64>,
        journal: Addr<Journal>,
        write_ids: Arc<WriteIds>,
    ) -> Self {
        Self { shards, sequences, attempt: 0, pending: Queue::default(), journal, write_ids }
    }

    /// The records that result from this actor's keys, one for each part, and their counts.
    fn prepare(&mut self, plan: &Plan) -> Result<(Vec<Record>, Vec<WriteReply>)> {
        let is_mine =
            |&shard: &u16| self.shards.contains(&shard.into()) && plan.shards[usize::from(shard)];
        let mut prepared = (Vec::new(), Vec::new());
        for part in &plan.parts {
            let positions = (0..).zip(&part.shards).filter(|(_, shard)| is_mine(shard));
            let positions: Vec<u32> = positions.map(|(at, _)| at).collect();
            let (change, counts) =
                prepare::change(part, &positions, plan.stamp, &mut self.pending)?;
            prepared.extend([(Record { version: part.id, change }, counts)]);
        }
        Ok(prepared)
    }

    fn apply(&self, Pending { plan, entry, mut counts, reply }: Pending) {
        for ((part, record), counts) in plan.parts.iter().zip(&entry.records).zip(&mut counts) {
            let Some(version) = &part.version else { continue };
            counts.rows = match &record.change {
                Change::Put(rows) => {
                    version.table.put(rows);
                    rows.len() as u64
                }
                Change::Delete(keys) => version.table.remove(keys),
            };
        }
        self.write_ids.record(&entry);
        let _router_gone = reply.send(Ok(counts));
    }
}

impl Actor for ShardActor {
    type Context = Context<Self>;
}

impl Handler<Prepare> for ShardActor {
    type Result = ();

    fn handle(&mut self, Prepare { plan, reply }: Prepare, context: &mut Context<Self>) {
        let (records, counts) = match self.prepare(&plan) {
            Ok(prepared) => prepared,
            Err(error) => return drop(reply.send(Err(error))),
        };
        let mark = |shard: usize| {
            self.sequences[shard] += 1;
            ShardMark { shard: shard as u32, epoch: 0, sequence: self.sequences[shard] }
        };
        let shards = self.shards.clone().filter(|&shard| plan.shards[shard]).map(mark).collect();
        let entry = Arc::new(Entry { write: plan.id, shards, records });
        let (from, attempt) = (context.address(), self.attempt);
        self.journal.do_send(Append { entry: entry.clone(), sync: plan.sync, from, attempt });
        self.pending.push(Pending { plan, entry, counts, reply });
    }
}

impl Handler<Committed> for ShardActor {
    type Result = ();

    fn handle(&mut self, Committed(outcome): Committed, _: &mut Context<Self>) {
        let error = match outcome {
            Ok(count) => {
                for _ in 0..count {
                    let write =
                        self.pending.pop().expect("the journal commits only what it was sent");
                    self.apply(write);
                }
                return;
            }
            Err(error) => error,
        };
        self.attempt += 1;
        while let Some(write) = self.pending.pop() {
            write.entry.shards.iter().for_each(|mark| self.sequences[mark.shard as usize] -= 1);
            let _router_gone = write.reply.send(Err(error.clone()));
        }
    }
}
