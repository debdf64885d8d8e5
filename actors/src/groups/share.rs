//! What one rank brings to a step, and whether it fits what the others brought.

use shardvec_protocol::groups::{Arrival, Contribution, Reduce};
use shardvec_protocol::{Keys, Result, ensure};

use crate::write_ids::fingerprint;

/// What a share takes besides its data, rounded up.
const OVERHEAD_BYTES: usize = 1024;

pub struct Share {
    pub(super) arrival: Arrival,
    pub(super) reduce: Option<Reduce>,
    /// What every rank must give alike: each field's name, and its value as a message shows it.
    terms: Vec<(&'static str, String)>,
    /// The same for the same call, in any encoding and with any time-out.
    pub(super) fingerprint: u64,
}

impl Share {
    /// Reads all of the data, so a large share is best made off the HTTP worker.
    pub fn new(Contribution { arrival, reduce }: Contribution) -> Self {
        let terms = terms(&arrival, reduce.as_ref());
        let mut parts: Vec<&[u8]> = terms.iter().map(|(_, value)| value.as_bytes()).collect();
        if let Some(Reduce { data, .. }) = &reduce {
            parts.push(data.values.as_bytes());
            match &data.ids {
                Some(Keys::Ints(ids)) => parts.push(bytemuck::cast_slice(ids)),
                Some(Keys::Strings(keys)) => {
                    parts.extend([keys.text().as_bytes(), bytemuck::cast_slice(keys.ends())]);
                }
                None => {}
            }
        }
        Self { fingerprint: fingerprint(&parts), arrival, reduce, terms }
    }

    pub(super) fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.reduce.as_ref().map_or(0, |reduce| reduce.data.bytes())
    }

    /// The width of its rows; 0 if it has none, which fits any width.
    pub(super) fn dim(&self) -> usize {
        self.reduce.as_ref().map_or(0, |reduce| reduce.data.dim)
    }

    pub(super) fn check_agrees(&self, other: &Self) -> Result<()> {
        let Arrival { rank, step, .. } = other.arrival;
        for ((name, ours), (_, theirs)) in self.terms.iter().zip(&other.terms) {
            ensure!(
                ours == theirs,
                Conflict,
                "{name} is {ours}, but for rank {rank} at step {step} it is {theirs}"
            );
        }
        let (ours, theirs) = (self.dim(), other.dim());
        ensure!(
            ours == theirs || ours == 0 || theirs == 0,
            Conflict,
            "`vectors` has rows of {ours} values, but rank {rank} at step {step} sent rows of {theirs}"
        );
        Ok(())
    }
}

fn terms(arrival: &Arrival, reduce: Option<&Reduce>) -> Vec<(&'static str, String)> {
    let size = ("`size`", arrival.size.to_string());
    let Some(Reduce { data, op, apply, lr, keys }) = reduce else {
        return vec![("the call", "barrier".into()), size];
    };
    let shape = match data.ids {
        Some(_) => "`ids` and `vectors`".into(),
        None => format!("{} `values`", data.values.len()),
    };
    let or_unset = |value: Option<String>| value.unwrap_or_else(|| "unset".into());
    vec![
        ("the call", "reduce".into()),
        size,
        ("the shape", shape),
        ("`dtype`", data.values.dtype().to_string()),
        ("`op`", op.to_string()),
        ("`apply`", or_unset(apply.as_ref().map(|name| format!("{name:?}")))),
        ("`lr`", or_unset(lr.map(|lr| format!("{lr:?}")))),
        ("`keys`", or_unset(keys.map(|keys| keys.to_string()))),
    ]
}
