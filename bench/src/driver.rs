//! The timed path: on each thread, one loop over its connections.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::event::{Timespec, poll};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::check::Checker;
use crate::connection::{Connection, Inboxes};
use crate::draw::{Draw, Source};
use crate::schedule::Schedule;
use crate::tally::Tally;
use crate::target::Target;
use crate::wire::{Call, Reply};
use crate::{Operation, Options};

/// A sleep ends late, which would count as latency, so the last stretch before a request is due
/// is spent polling. Only Linux polls with a timeout finer than a millisecond.
const SPIN: Duration = Duration::from_micros(if cfg!(target_os = "linux") { 150 } else { 1500 });
/// The longest sleep, and so how soon a stop or a time-out is noticed.
const NAP: Duration = Duration::from_millis(50);

/// Work, and where it goes.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub target: &'a Target,
    pub table: &'a str,
    pub options: &'a Options,
    pub stop: &'a AtomicBool,
}

impl Load<'_> {
    pub fn run(&self, source: &Source) -> Result<Tally> {
        let Options { connections, threads, .. } = *self.options;
        let mut shares: Vec<Vec<Connection>> = (0..threads).map(|_| Vec::new()).collect();
        for nth in 0..connections {
            shares[nth % threads].push(Connection::open(self)?);
        }
        let (start, failed) = (Instant::now(), &AtomicBool::new(false));
        std::thread::scope(|scope| {
            let spawn = |(thread, share)| {
                scope.spawn(move || {
                    let outcome = Driver::new(*self, source, thread, share, start).run(failed);
                    outcome.inspect_err(|_| failed.store(true, Ordering::Relaxed))
                })
            };
            let running: Vec<_> = shares.into_iter().enumerate().map(spawn).collect();
            running.into_iter().try_fold(Tally::new(self.options), |all, thread| {
                all.merge(thread.join().expect("a driver does not panic")?)
            })
        })
    }
}

/// A request in flight. In training, that is a lookup and then a push.
#[derive(Clone, Copy)]
struct Flight {
    due: Instant,
    sent: Instant,
    call: Call,
}

struct Driver<'a> {
    load: Load<'a>,
    /// Every row must be done, so a refusal ends the run.
    finite: bool,
    connections: Vec<Connection>,
    /// What each connection is doing.
    flights: Vec<Option<Flight>>,
    idle: VecDeque<usize>,
    inboxes: Inboxes,
    draw: Draw<'a>,
    schedule: Schedule,
    checker: Checker,
    tally: Tally,
    /// CPU time that went into waiting for a due time.
    spun: Duration,
}

impl<'a> Driver<'a> {
    fn new(
        load: Load<'a>,
        source: &'a Source,
        thread: usize,
        connections: Vec<Connection>,
        start: Instant,
    ) -> Self {
        let options = load.options;
        Self {
            load,
            finite: source.is_finite(),
            flights: vec![None; connections.len()],
            idle: (0..connections.len()).collect(),
            connections,
            inboxes: Inboxes::new(),
            draw: Draw::new(source, options, thread),
            schedule: Schedule::new(options, thread, start, !source.is_finite()),
            checker: Checker::new(options),
            tally: Tally::new(options),
            spun: Duration::ZERO,
        }
    }

    fn run(mut self, failed: &AtomicBool) -> Result<Tally> {
        #[cfg(target_os = "linux")]
        rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1))?;
        let (began, cpu_before) = (Instant::now(), thread_cpu()?);
        let mut ready = Vec::new();
        while !failed.load(Ordering::Relaxed) {
            let now = Instant::now();
            if self.load.stop.load(Ordering::Relaxed) {
                self.schedule.end_by(now);
            }
            self.send_due();
            let next_due = self.schedule.next_due(Instant::now());
            if next_due.is_none() && self.idle.len() == self.connections.len() {
                break;
            }
            self.check_timeouts(now)?;
            self.wait(next_due.filter(|_| !self.idle.is_empty()), &mut ready)?;
            for at in ready.drain(..) {
                if let Some(reply) = self.connections[at].advance(&mut self.inboxes)? {
                    self.land(at, reply)?;
                    self.send_due();
                }
            }
        }
        let now = Instant::now();
        let busy = (thread_cpu()? - cpu_before).saturating_sub(self.spun);
        self.tally.cpu_share = busy.div_duration_f64(now - began);
        let end = self.schedule.end.map_or(now, |end| end.max(now));
        self.tally.elapsed = end.saturating_duration_since(self.schedule.measured_from);
        self.tally.unsent = if self.finite { 0 } else { self.schedule.unsent() };
        Ok(self.tally)
    }

    /// Sends requests for as long as one is due and a connection is free.
    fn send_due(&mut self) {
        while let Some(&at) = self.idle.front() {
            let now = Instant::now();
            let Some(due) = self.schedule.next_due(now).filter(|&due| due <= now) else { return };
            let connection = &mut self.connections[at];
            self.draw.next(&mut connection.ids);
            if connection.ids.is_empty() {
                return self.schedule.end_by(due);
            }
            let call = match self.load.options.op {
                Operation::Lookup | Operation::Train => Call::Lookup,
                Operation::Upsert | Operation::Fill => Call::Upsert,
            };
            connection.send(call);
            self.flights[at] = Some(Flight { due, sent: now, call });
            self.idle.pop_front();
            self.schedule.advance();
        }
    }

    /// Waits until connections are `ready` or `next_due` is near.
    fn wait(&mut self, next_due: Option<Instant>, ready: &mut Vec<usize>) -> Result<()> {
        let busy = || (0..self.connections.len()).filter(|&at| self.flights[at].is_some());
        let mut sockets: Vec<_> = busy().map(|at| self.connections[at].interest()).collect();
        let mut now = Instant::now();
        loop {
            let left = next_due.map_or(NAP, |due| due.saturating_duration_since(now));
            let sleep = left.saturating_sub(SPIN).min(NAP);
            let events = match poll(&mut sockets, Some(&Timespec::try_from(sleep)?)) {
                Err(Errno::INTR) => 0,
                events => events?,
            };
            if events > 0 || !sleep.is_zero() || left.is_zero() {
                break;
            }
            let before = std::mem::replace(&mut now, Instant::now());
            // Anything longer was spent off the CPU.
            self.spun += (now - before).min(SPIN);
        }
        let polled = busy().zip(&sockets);
        ready.extend(polled.filter(|(_, socket)| !socket.revents().is_empty()).map(|(at, _)| at));
        Ok(())
    }

    /// Deals with a whole reply. The clock stops before the reply is checked.
    fn land(&mut self, at: usize, reply: Reply) -> Result<()> {
        let now = Instant::now();
        let connection = &mut self.connections[at];
        let Some(flight) = self.flights[at].take() else { bail!("a reply came unasked") };
        let pulled = reply.refusal.is_none() && flight.call == Call::Lookup;
        if pulled {
            connection.check(&mut self.checker)?;
        }
        connection.release(&mut self.inboxes);
        if reply.closing {
            let ids = std::mem::take(&mut connection.ids);
            *connection = Connection::open(&self.load)?;
            connection.ids = ids;
        }
        match reply.refusal {
            Some(refusal) if self.finite => bail!("a request failed: {refusal}"),
            Some(refusal) => self.tally.failed(flight.due, now, refusal),
            None if pulled && self.load.options.op == Operation::Train => {
                connection.send(Call::Push);
                self.flights[at] = Some(Flight { call: Call::Push, ..flight });
                return Ok(());
            }
            None if flight.due < self.schedule.measured_from => {}
            None => self.tally.succeeded(flight.due, flight.sent, now, connection.ids.len()),
        }
        self.idle.push_back(at);
        Ok(())
    }

    fn check_timeouts(&self, now: Instant) -> Result<()> {
        let timeout = self.load.options.timeout;
        let oldest = self.flights.iter().flatten().map(|flight| flight.sent).min();
        ensure!(
            oldest.is_none_or(|sent| (now - sent).as_secs_f64() < timeout),
            "no reply from {} within {timeout} s (--timeout)",
            self.load.target.address
        );
        Ok(())
    }
}

fn thread_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}
