//! All the groups, within bounds on their number and on the bytes that they hold.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use shardvec_protocol::groups::{Arrival, Reduced};
use shardvec_protocol::{Error, Result, ensure};

use super::Share;
use super::group::{Group, Job, Joined};

const MAX_GROUPS: usize = 4096;
/// A group that nobody has called for this long is forgotten.
const IDLE: Duration = Duration::from_secs(3600);
/// The same, when its room is needed.
const IDLE_WHEN_FULL: Duration = Duration::from_secs(60);

pub struct Registry {
    /// Each with the time of its last call.
    groups: HashMap<String, (Group, Instant)>,
    bytes: usize,
    max_bytes: usize,
}

impl Registry {
    pub fn new(max_bytes: usize) -> Self {
        Self { groups: HashMap::default(), bytes: 0, max_bytes }
    }

    pub fn join(
        &mut self,
        name: &str,
        share: Share,
        now: Instant,
    ) -> Result<(Joined, Option<Job>)> {
        // Out of the map, so that it is not forgotten to make room for itself.
        let known = self.groups.remove(name).map(|(group, _)| group);
        let is_known = known.is_some();
        if self.groups.len() >= MAX_GROUPS || self.bytes + share.bytes() > self.max_bytes {
            self.forget(now, IDLE_WHEN_FULL);
        }
        ensure!(
            self.groups.len() < MAX_GROUPS,
            Overloaded,
            "{MAX_GROUPS} other groups are in use, which is the limit; try again"
        );

        let mut group = known.unwrap_or_else(|| Group::new(share.arrival.run.clone()));
        let (others, limit) = (self.bytes - group.bytes(), self.max_bytes);
        let joined = group.join(share, |step_bytes, open_bytes| {
            ensure!(
                step_bytes <= limit,
                TooLarge,
                "the ranks of this step bring {step_bytes} bytes or more, and \
                 `max-in-flight-bytes` is {limit}: reduce less at a time"
            );
            ensure!(
                others + open_bytes <= limit,
                Overloaded,
                "groups would hold {} bytes, and `max-in-flight-bytes` is {limit}; try again",
                others + open_bytes
            );
            Ok(())
        });
        if is_known || joined.is_ok() {
            self.bytes = others + group.bytes();
            self.groups.insert(name.to_owned(), (group, now));
        }
        joined
    }

    pub fn settle(&mut self, name: &str, job: &Job, reduced: Option<&Arc<Reduced>>) {
        if let Some((group, _)) = self.groups.get_mut(name) {
            self.bytes -= group.bytes();
            group.settle(job, reduced);
            self.bytes += group.bytes();
        }
    }

    pub fn check_all_came(&mut self, name: &str, arrival: &Arrival, now: Instant) -> Result<()> {
        let Some((group, called)) = self.groups.get_mut(name) else { return Ok(()) };
        *called = now;
        group.check_all_came(arrival)
    }

    pub fn dismiss_all(&mut self, why: &Error) {
        self.groups.drain().for_each(|(_, (mut group, _))| group.dismiss_all(why));
        self.bytes = 0;
    }

    pub fn forget_idle(&mut self, now: Instant) {
        self.forget(now, IDLE);
    }

    fn forget(&mut self, now: Instant, idle: Duration) {
        let is_idle = |_: &String, (group, called): &mut (Group, Instant)| {
            now.duration_since(*called) >= idle && !group.is_busy()
        };
        let freed = self.groups.extract_if(is_idle).map(|(_, (group, _))| group.bytes());
        self.bytes -= freed.sum::<usize>();
    }
}

#[cfg(test)]
mod tests {
    use shardvec_protocol::Code;
    use shardvec_protocol::groups::Contribution;

    use super::*;

    fn first_of_two(step: u64) -> Share {
        Share::new(Contribution { arrival: Arrival::new(step, 0, 2), reduce: None })
    }

    #[test]
    fn idle_groups_are_forgotten_but_not_those_with_a_rank_waiting() {
        let (mut registry, start) = (Registry::new(1 << 30), Instant::now());
        let _waiting = registry.join("waited", first_of_two(0), start).unwrap();
        registry.join("left", first_of_two(0), start).unwrap();
        registry.forget_idle(start + IDLE / 2);
        assert_eq!(registry.groups.len(), 2);
        registry.forget_idle(start + IDLE);
        assert_eq!(registry.groups.keys().collect::<Vec<_>>(), ["waited"]);
        assert_eq!(registry.bytes, first_of_two(0).bytes());
    }

    #[test]
    fn a_full_registry_refuses_new_groups_until_old_ones_are_idle() {
        let (mut registry, start) = (Registry::new(1 << 30), Instant::now());
        for group in 0..MAX_GROUPS {
            registry.join(&group.to_string(), first_of_two(0), start).unwrap();
        }
        let refusal = registry.join("new", first_of_two(0), start).err().unwrap();
        assert_eq!(refusal.code, Code::Overloaded);
        registry.join("0", first_of_two(1), start).unwrap();
        registry.join("new", first_of_two(0), start + IDLE_WHEN_FULL).unwrap();
        assert_eq!(registry.groups.len(), 1);
    }

    #[test]
    fn steps_that_were_given_up_do_not_pile_up() {
        let (mut registry, now) = (Registry::new(1 << 30), Instant::now());
        for step in 0..100 {
            registry.join("g", first_of_two(step), now).unwrap();
        }
        assert_eq!(registry.bytes, 8 * first_of_two(0).bytes());
    }
}
