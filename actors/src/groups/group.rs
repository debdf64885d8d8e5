//! One group: its run, its open steps and its last result.
//!
//! ```text
//! open ── the last rank comes ──> running ── summed and applied ──> finished
//!   ^                                │
//!   └───── refused; shares stay ─────┘      so any rank's repeat tries again
//! ```

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use shardvec_protocol::groups::{Arrival, Reduced, Run};
use shardvec_protocol::{Error, Result, ensure, error};
use tokio::sync::watch;

use super::{News, Share};

const OPEN_STEPS: usize = 8;
const FENCED_NAMES: usize = 64;
/// The most ranks that a message lists.
const NAMED_RANKS: usize = 100;

pub struct Group {
    run: Run,
    highest_run: u64,
    /// The latest named runs that were fenced, oldest first.
    fenced: VecDeque<Run>,
    /// All above the last finished step.
    open: BTreeMap<u64, Round>,
    last: Option<Finished>,
}

/// A step that has not finished.
struct Round {
    /// By rank.
    shares: BTreeMap<u32, Arc<Share>>,
    /// The share that new ones must agree with: one with rows, if any has them.
    model: Arc<Share>,
    bytes: usize,
    running: bool,
    news: watch::Sender<News>,
}

struct Finished {
    reduced: Arc<Reduced>,
    /// By rank.
    fingerprints: Vec<u64>,
}

pub enum Joined {
    Waiting(watch::Receiver<News>),
    Finished(Arc<Reduced>),
}

/// A step to which every rank has come.
pub struct Job {
    /// In rank order.
    pub shares: Vec<Arc<Share>>,
    pub news: watch::Sender<News>,
}

impl Group {
    pub fn new(run: Run) -> Self {
        let highest_run = if let Run::Number(number) = run { number } else { 0 };
        Self { run, highest_run, fenced: VecDeque::new(), open: BTreeMap::new(), last: None }
    }

    pub fn bytes(&self) -> usize {
        let last = self.last.as_ref().map_or(0, |last| {
            last.fingerprints.len() * 8 + last.reduced.data.as_ref().map_or(0, |data| data.bytes())
        });
        last + self.open_bytes()
    }

    fn open_bytes(&self) -> usize {
        self.open.values().map(|round| round.bytes).sum()
    }

    pub fn is_busy(&self) -> bool {
        self.open.values().any(Round::is_busy)
    }

    /// Adds a share. If it is new, `check_room` gets the bytes of its step, and those of all open
    /// steps, as they would be with it, and may refuse it. The last result is not counted, since
    /// only finishing a step can free it.
    pub fn join(
        &mut self,
        share: Share,
        check_room: impl FnOnce(usize, usize) -> Result<()>,
    ) -> Result<(Joined, Option<Job>)> {
        let Arrival { step, rank, size, .. } = share.arrival;
        self.enter_run(&share.arrival.run)?;
        if let Some(last) = self.last.as_ref().filter(|last| step <= last.reduced.step) {
            let finished = last.reduced.step;
            ensure!(
                step == finished,
                Conflict,
                "`step` is {step}, but step {finished} of run {} has finished: steps rise, so go \
                 on from there or start a new `run`",
                self.run
            );
            check_repeat(&share, last.fingerprints.get(rank as usize).copied())?;
            return Ok((Joined::Finished(last.reduced.clone()), None));
        }

        let round = self.open.get(&step);
        let earlier = round.and_then(|round| round.shares.get(&rank));
        let share = match earlier {
            Some(earlier) => {
                check_repeat(&share, Some(earlier.fingerprint)).map(|()| earlier.clone())?
            }
            None => {
                round.map(|round| share.check_agrees(&round.model)).transpose()?;
                let step_bytes = round.map_or(0, |round| round.bytes) + share.bytes();
                if round.is_none() {
                    self.make_way()?;
                }
                check_room(step_bytes, self.open_bytes() + share.bytes())?;
                Arc::new(share)
            }
        };
        let round = self.open.entry(step).or_insert_with(|| Round::new(share.clone()));
        round.add(share);
        let job = (round.shares.len() == size as usize && !round.running).then(|| Job {
            shares: round.shares.values().cloned().collect(),
            news: round.news.clone(),
        });
        round.running |= job.is_some();
        Ok((Joined::Waiting(round.news.subscribe()), job))
    }

    /// Notes how a job ended: with a result, or refused.
    pub fn settle(&mut self, job: &Job, reduced: Option<&Arc<Reduced>>) {
        let step = job.shares[0].arrival.step;
        let is_the_jobs = |round: &&mut Round| round.news.same_channel(&job.news);
        let Some(round) = self.open.get_mut(&step).filter(is_the_jobs) else { return };
        let Some(reduced) = reduced else {
            (round.running, round.news) = (false, watch::Sender::default());
            return;
        };
        let passed = error!(Conflict, "the group has gone on to finish step {step}");
        self.open.extract_if(..=step, |_, _| true).for_each(|(_, round)| round.dismiss(&passed));
        let fingerprints = job.shares.iter().map(|share| share.fingerprint).collect();
        self.last = Some(Finished { reduced: reduced.clone(), fingerprints });
    }

    /// The error for a rank whose time is up, unless it is only the sum that it waits for.
    pub fn check_all_came(&self, arrival: &Arrival) -> Result<()> {
        let Arrival { step, size, .. } = *arrival;
        let Some(round) = self.open.get(&step).filter(|_| self.run == arrival.run) else {
            return Ok(());
        };
        let absent: Vec<u32> = (0..size).filter(|rank| !round.shares.contains_key(rank)).collect();
        if absent.is_empty() {
            return Ok(());
        }
        let mut message = format!(
            "{} did not come to step {step} within {} ms",
            name_ranks(&absent),
            arrival.timeout().as_millis()
        );
        for (later, round) in self.open.range(step..).skip(1) {
            let ahead = absent.iter().copied().filter(|rank| round.shares.contains_key(rank));
            let ahead: Vec<u32> = ahead.collect();
            if !ahead.is_empty() {
                message += &format!("; {} went on to step {later}", name_ranks(&ahead));
            }
        }
        Err(error!(Timeout, "{message}"))
    }

    pub fn dismiss_all(&mut self, why: &Error) {
        std::mem::take(&mut self.open).into_values().for_each(|round| round.dismiss(why));
    }

    fn enter_run(&mut self, run: &Run) -> Result<()> {
        if *run == self.run {
            return Ok(());
        }
        let fenced =
            |old: &Run, new: &Run| error!(Conflict, "run {old} is fenced by the newer run {new}");
        match *run {
            Run::Number(number) if number > self.highest_run => self.highest_run = number,
            Run::Name(_) if !self.fenced.contains(run) => {}
            _ => return Err(fenced(run, &self.run)),
        }
        let old = std::mem::replace(&mut self.run, run.clone());
        self.dismiss_all(&fenced(&old, run));
        self.last = None;
        if let Run::Name(_) = old {
            self.fenced.drain(..self.fenced.len().saturating_sub(FENCED_NAMES - 1));
            self.fenced.push_back(old);
        }
        Ok(())
    }

    /// Makes way for one more open step, by dropping the oldest that its ranks have given up.
    fn make_way(&mut self) -> Result<()> {
        if self.open.len() >= OPEN_STEPS {
            let given_up = self.open.extract_if(.., |_, round| !round.is_busy()).next();
            ensure!(
                given_up.is_some(),
                Overloaded,
                "ranks are waiting at {OPEN_STEPS} steps, which is the limit; try again"
            );
        }
        Ok(())
    }
}

impl Round {
    fn new(model: Arc<Share>) -> Self {
        Self { shares: BTreeMap::new(), model, bytes: 0, running: false, news: Default::default() }
    }

    fn add(&mut self, share: Arc<Share>) {
        if self.model.dim() == 0 {
            self.model = share.clone();
        }
        let bytes = share.bytes();
        if self.shares.insert(share.arrival.rank, share).is_none() {
            self.bytes += bytes;
        }
    }

    fn is_busy(&self) -> bool {
        self.running || self.news.receiver_count() > 0
    }

    /// A running step is past stopping, and its job will answer its ranks.
    fn dismiss(self, why: &Error) {
        if !self.running {
            self.news.send_replace(Some(Err(why.clone())));
        }
    }
}

fn check_repeat(share: &Share, earlier: Option<u64>) -> Result<()> {
    let Arrival { rank, step, .. } = share.arrival;
    ensure!(
        earlier == Some(share.fingerprint),
        Conflict,
        "step {step} has had a different contribution from rank {rank}, or a different `size`"
    );
    Ok(())
}

fn name_ranks(ranks: &[u32]) -> String {
    let named: Vec<String> = ranks.iter().take(NAMED_RANKS).map(u32::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", named[0]),
        ..=NAMED_RANKS => format!("ranks {}", named.join(", ")),
        count => format!("ranks {} and {} more", named.join(", "), count - NAMED_RANKS),
    }
}
