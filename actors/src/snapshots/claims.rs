//! The snapshots that this node is making or deleting, of which the store cannot tell yet.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use shardvec_protocol::{Result, ensure, error, quoted};

/// Each takes some tens of megabytes.
const MAX_CREATES: usize = 4;

#[derive(PartialEq)]
pub enum Job {
    Create { base: Option<String> },
    Delete,
}

#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<String, Job>>);

pub struct Claim<'a> {
    claims: &'a Claims,
    name: &'a str,
}

impl Claims {
    pub fn take<'a>(&'a self, name: &'a str, job: Job) -> Result<Claim<'a>> {
        let mut jobs = self.0.lock();
        let check_idle = |name: &str| match jobs.get(name) {
            Some(Job::Create { .. }) => {
                Err(error!(Conflict, "snapshot {} is being made", quoted(name)))
            }
            Some(Job::Delete) => {
                Err(error!(Conflict, "snapshot {} is being deleted", quoted(name)))
            }
            None => Ok(()),
        };
        check_idle(name)?;
        if let Job::Create { base } = &job {
            base.as_deref().map_or(Ok(()), check_idle)?;
            ensure!(
                jobs.values().filter(|&job| *job != Job::Delete).count() < MAX_CREATES,
                Overloaded,
                "{MAX_CREATES} snapshots are being made, which is the most at one time; try again"
            );
        } else {
            let needs_it = Job::Create { base: Some(name.to_owned()) };
            if let Some((delta, _)) = jobs.iter().find(|(_, job)| **job == needs_it) {
                let (name, delta) = (quoted(name), quoted(delta));
                return Err(error!(
                    Conflict,
                    "snapshot {name} is the base of {delta}, which is being made"
                ));
            }
        }
        jobs.insert(name.to_owned(), job);
        Ok(Claim { claims: self, name })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.0.lock().remove(self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_cannot_be_deleted_while_its_delta_is_being_made() {
        let claims = Claims::default();
        let making = claims.take("delta", Job::Create { base: Some("full".into()) }).unwrap();
        assert!(claims.take("full", Job::Delete).err().unwrap().message.contains("\"delta\""));
        drop(making);
        let _deleting = claims.take("full", Job::Delete).unwrap();
        assert!(claims.take("delta", Job::Create { base: Some("full".into()) }).is_err());
    }
}
