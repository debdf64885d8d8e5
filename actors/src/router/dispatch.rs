//! Fanning a validated write out to the shard actors, and merging their answers.

use std::sync::Arc;

use shardvec_protocol::{Code, Durability, Result, WriteReply};
use shardvec_storage::{VersionId, WriteId};
use tokio::sync::oneshot;

use crate::journal::outcome_unknown;
use crate::node::Gate;
use crate::shard::{Operation, Part, Plan, Prepare};
use crate::view::Version;
use crate::write_ids::{Claim, Progress};
use crate::{Node, clock};

/// An operation on one version.
pub struct Task {
    pub id: VersionId,
    pub version: Option<Arc<Version>>,
    pub operation: Operation,
}

impl Task {
    pub fn new(version: &Arc<Version>, operation: Operation) -> Self {
        Self { id: version.id, version: Some(version.clone()), operation }
    }
}

impl Node {
    /// Sends one message to each shard actor that has a part in the tasks, and returns each task's
    /// counts once all have applied theirs. Not safe to cancel.
    pub(crate) async fn dispatch(
        &self,
        tasks: Vec<Task>,
        claim: Option<&Claim<'_>>,
        _held: &Gate<'_>,
    ) -> Result<Vec<WriteReply>> {
        let done: &[u16] = match claim.map(|claim| &claim.progress) {
            Some(Progress::Shards(done)) => done,
            _ => &[],
        };
        // A pull of a dense parameter sees all of a write, or none.
        let dense = tasks
            .iter()
            .find_map(|task| task.version.clone().filter(|it| it.spec.dense_size.is_some()));
        let _alone = match &dense {
            Some(version) => Some(version.life_cycle.whole.write().await),
            None => None,
        };
        let plan = Arc::new(self.plan(tasks, claim, done));
        let mut answers = Vec::new();
        for (shards, actor) in &self.shard_actors {
            if plan.shards[shards.clone()].contains(&true) {
                let (reply, answer) = oneshot::channel();
                actor.address.do_send(Prepare { plan: plan.clone(), reply });
                answers.push(answer);
            }
        }

        let blank = |part: &Part| WriteReply {
            version: part.id.version,
            repeated: !done.is_empty(),
            ..WriteReply::default()
        };
        let mut totals: Vec<WriteReply> = plan.parts.iter().map(blank).collect();
        let (mut failure, mut partly_applied) = (None, !done.is_empty());
        for answer in answers {
            match answer.await.unwrap_or_else(|_| Err(outcome_unknown("a shard has stopped"))) {
                Ok(counts) => {
                    partly_applied = true;
                    for (total, counts) in totals.iter_mut().zip(counts) {
                        total.rows += counts.rows;
                        total.unadmitted += counts.unadmitted;
                        total.saturated += counts.saturated;
                    }
                }
                Err(error) if failure.is_none() || error.code == Code::OutcomeUnknown => {
                    failure = Some(error)
                }
                Err(_) => {}
            }
        }
        match failure {
            None => Ok(totals),
            Some(error) if partly_applied && error.code != Code::OutcomeUnknown => {
                Err(outcome_unknown(error))
            }
            Some(error) => Err(error),
        }
    }

    /// `done` are the shards that an earlier try of this write reached.
    fn plan(&self, tasks: Vec<Task>, claim: Option<&Claim>, done: &[u16]) -> Plan {
        let part = |Task { id, version, operation }| Part {
            shards: self.shards.assign(Operation::keys(&operation)),
            id,
            version,
            operation,
        };
        let parts: Vec<Part> = tasks.into_iter().map(part).collect();
        let mut shards = vec![false; self.shards.count()];
        parts
            .iter()
            .flat_map(|part| &part.shards)
            .for_each(|&shard| shards[usize::from(shard)] = true);
        done.iter().for_each(|&shard| shards[usize::from(shard)] = false);

        let stamp = clock::stamp();
        let id = claim.map(|claim| WriteId {
            key: claim.once.key,
            fingerprint: claim.once.fingerprint,
            stamp,
            targets: claim.targets,
            shards: (shards.iter().filter(|&&busy| busy).count() + done.len()) as u64,
        });
        let is_lax = |version: &Arc<Version>| version.spec.durability == Durability::Interval;
        let sync = !parts.iter().all(|part| part.version.as_ref().is_some_and(is_lax));
        Plan { id, stamp, sync, parts, shards }
    }

    /// Runs an operation of the node's own on a version, if that still has the same rows, and
    /// the same rules for keeping them.
    pub(crate) async fn operate(
        &self,
        version: &Arc<Version>,
        operation: Operation,
    ) -> Result<WriteReply> {
        let gate = self.enter_gate().await?;
        let current = self.view.load().loaded.get(&version.id).cloned();
        let rules = |version: &Version| (version.spec.ttl_seconds, version.spec.max_rows);
        let unchanged = |it: &Arc<Version>| {
            Arc::ptr_eq(&it.table, &version.table) && rules(it) == rules(version)
        };
        let Some(current) = current.filter(unchanged) else {
            return Err(shardvec_protocol::error!(
                Conflict,
                "version {} was switched, cleared, patched or dropped meanwhile",
                version.id.version
            ));
        };
        Ok(self.dispatch(vec![Task::new(&current, operation)], None, &gate).await?.remove(0))
    }
}
