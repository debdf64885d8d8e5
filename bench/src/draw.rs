//! Chooses the ids of each request.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};
use rand_distr::{Distribution, Zipf};

use crate::dataset::{ABSENT, Dataset};
use crate::{Operation, Options};

/// A Zipf draw costs about as much as a lookup, so up to this many are made before the run, and
/// each request takes a stretch of them from a random place.
const ZIPF_DRAWS: u64 = 1 << 22;
/// A prime above any row count. Multiplying by it parts the popular rows, which would otherwise
/// have been written next to each other.
const SCATTER: u128 = 0x9e37_79b9_7f4a_7c55;

/// Where row numbers come from. Threads share it.
pub enum Source {
    Uniform {
        rows: u64,
    },
    Drawn(Vec<u32>),
    /// Each row once, which ends the run.
    InOrder {
        next: AtomicU64,
        rows: u64,
    },
}

impl Source {
    pub fn new(options: &Options) -> Result<Self> {
        let rows = options.rows;
        Ok(match options.zipf {
            _ if options.op == Operation::Fill => Self::in_order(rows),
            None => Self::Uniform { rows },
            Some(exponent) => {
                let count = (rows * 64).min(ZIPF_DRAWS) as usize + options.batch;
                let random = SmallRng::seed_from_u64(options.seed);
                let ranks = Zipf::new(rows as f64, exponent)?.sample_iter(random).take(count);
                let step = (SCATTER % u128::from(rows)) as u64;
                Self::Drawn(ranks.map(|rank| (rank as u64 * step % rows) as u32).collect())
            }
        })
    }

    pub fn in_order(rows: u64) -> Self {
        Self::InOrder { next: AtomicU64::new(0), rows }
    }

    pub fn is_finite(&self) -> bool {
        matches!(self, Self::InOrder { .. })
    }
}

/// One thread's stream of ids.
pub struct Draw<'a> {
    source: &'a Source,
    dataset: Dataset,
    random: SmallRng,
    batch: usize,
    missing: f64,
}

impl<'a> Draw<'a> {
    pub fn new(source: &'a Source, options: &Options, thread: usize) -> Self {
        let random = SmallRng::seed_from_u64(options.seed.wrapping_add(1 + thread as u64));
        let Options { batch, missing, .. } = *options;
        Self { source, dataset: Dataset::new(options), random, batch, missing }
    }

    /// Replaces `ids` with the next request's, or with none once the source is used up.
    pub fn next(&mut self, ids: &mut Vec<u64>) {
        let Self { dataset, random, batch, .. } = self;
        ids.clear();
        match self.source {
            &Source::Uniform { rows } => {
                let below_rows = |bits: u64| ((u128::from(bits) * u128::from(rows)) >> 64) as u64;
                ids.extend((0..*batch).map(|_| dataset.id(below_rows(random.next_u64()))));
            }
            Source::Drawn(rows) => {
                let start = random.random_range(0..=rows.len() - *batch);
                ids.extend(rows[start..][..*batch].iter().map(|&row| dataset.id(row.into())));
            }
            Source::InOrder { next, rows } => {
                let start = next.fetch_add(*batch as u64, Ordering::Relaxed);
                ids.extend((start..(start + *batch as u64).min(*rows)).map(|row| dataset.id(row)));
            }
        }
        if self.missing > 0.0 && !self.source.is_finite() {
            for id in ids {
                *id |= ABSENT * u64::from(random.random::<f64>() < self.missing);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn counts(flags: &str) -> HashMap<u64, usize> {
        let options = Options::from_flags(&format!("--rows 1000 --batch 100 {flags}"));
        let source = Source::new(&options).unwrap();
        let (mut draw, mut ids) = (Draw::new(&source, &options, 0), Vec::new());
        let mut counts = HashMap::new();
        for _ in 0..1000 {
            draw.next(&mut ids);
            ids.iter().for_each(|&id| *counts.entry(id).or_default() += 1);
        }
        counts
    }

    #[test]
    fn uniform_draws_reach_every_row_about_equally() {
        let counts = counts("");
        assert_eq!(counts.len(), 1000);
        assert!(counts.values().all(|count| (50..160).contains(count)));
    }

    #[test]
    fn zipf_gives_the_first_rank_its_share() {
        // One over the 1,000th harmonic number is 13.4%.
        let top = counts("--zipf 1").into_values().max().unwrap();
        assert!((12_500..14_300).contains(&top), "{top}");
    }

    #[test]
    fn the_asked_share_of_ids_is_absent() {
        let absent = counts("--missing 0.25").into_iter().filter(|(id, _)| id & ABSENT != 0);
        assert!((24_000..26_000).contains(&absent.map(|(_, count)| count).sum::<usize>()));
    }

    #[test]
    fn a_fill_names_each_row_once() {
        assert_eq!(counts("--op fill").into_values().collect::<Vec<_>>(), [1; 1000]);
    }
}
