//! Finding, listing and deleting the snapshots in one place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use shardvec_protocol::snapshots::{SnapshotList, UnusableSnapshot};
use shardvec_protocol::{Code, Error, Result, check_name, ensure, error, quoted};

use super::manifest::MANIFEST;
use super::objects::{Fetched, Objects};
use super::{Snapshot, SnapshotId};

const MANIFESTS_IN_FLIGHT: usize = 16;

pub struct Store {
    pub(super) objects: Objects,
    known: Mutex<BTreeMap<String, Known>>,
}

/// A manifest that has been read, and need not be again while the store gives it the same tag.
#[derive(Clone)]
struct Known {
    snapshot: Arc<Snapshot>,
    tag: Option<String>,
    checked: Instant,
}

/// Each folder of a store, with its snapshot or the reason that it is none.
pub type Survey = BTreeMap<String, Result<Arc<Snapshot>>>;

impl Store {
    /// `place` is a folder, which is made by the first snapshot, or `s3://BUCKET/PREFIX`.
    pub fn open(place: &str) -> Result<Self> {
        Ok(Self { objects: Objects::open(place)?, known: Mutex::default() })
    }

    pub fn place(&self) -> &str {
        &self.objects.place
    }

    /// Fails the calls under way, and all later ones.
    pub fn close(&self) {
        self.objects.close();
    }

    pub fn get(&self, name: &str) -> Result<Arc<Snapshot>> {
        check_name("snapshot", name)?;
        let fetched = self.objects.get(name, MANIFEST, None).wait()?;
        Ok(self.understand(name, fetched, None)?.snapshot)
    }

    pub fn not_found(&self, name: &str) -> Error {
        error!(SnapshotNotFound, "there is no snapshot {} in {}", quoted(name), self.place())
    }

    /// Reads the manifests that are new. Of the others it asks whether they have been replaced, but
    /// only for the `recheck` that have gone longest without that.
    pub fn survey(&self, recheck: usize) -> Result<Survey> {
        let mut names = self.objects.folders()?;
        names.retain(|name| check_name("snapshot", name).is_ok());
        let mut before = self.known.lock().clone();
        let mut folders: Vec<_> =
            names.into_iter().map(|name| (before.remove(&name), name)).collect();
        folders.sort_by_key(|(known, _)| known.as_ref().map(|known| known.checked));
        let new = folders.partition_point(|(known, _)| known.is_none());
        let (asked, trusted) = folders.split_at(new.saturating_add(recheck).min(folders.len()));

        let mut found: BTreeMap<String, Result<Known>> = BTreeMap::new();
        found.extend(trusted.iter().filter_map(|(it, name)| Some((name.clone(), Ok(it.clone()?)))));
        for some in asked.chunks(MANIFESTS_IN_FLIGHT) {
            let ask = |(known, name): &(Option<Known>, String)| {
                self.objects.get(name, MANIFEST, known.as_ref().and_then(|it| it.tag.clone()))
            };
            for (answer, (known, name)) in
                some.iter().map(ask).collect::<Vec<_>>().into_iter().zip(some)
            {
                let now = answer.wait().and_then(|it| self.understand(name, it, known.as_ref()));
                found.insert(name.clone(), now);
            }
        }
        let good = found.iter().filter_map(|(name, it)| Some((name.clone(), it.clone().ok()?)));
        *self.known.lock() = good.collect();
        Ok(found.into_iter().map(|(name, it)| (name, it.map(|known| known.snapshot))).collect())
    }

    fn understand(&self, name: &str, fetched: Fetched, before: Option<&Known>) -> Result<Known> {
        let checked = Instant::now();
        match (fetched, before) {
            (Fetched::Object { bytes, tag }, _) => {
                let snapshot =
                    Snapshot::decode(name, &self.objects.describe(name, MANIFEST), &bytes)?;
                Ok(Known { snapshot: snapshot.into(), tag, checked })
            }
            (Fetched::Unchanged, Some(before)) => Ok(Known { checked, ..before.clone() }),
            _ => Err(self.not_found(name)),
        }
    }

    /// The snapshots, oldest first, and what else has a snapshot's files.
    pub fn list(&self) -> Result<SnapshotList> {
        let mut list = SnapshotList { store: self.place().to_owned(), ..SnapshotList::default() };
        for (name, found) in self.survey(usize::MAX)? {
            let problem = match found {
                Ok(snapshot) => {
                    list.snapshots.push(snapshot.info());
                    continue;
                }
                Err(error) if error.code != Code::SnapshotNotFound => error.message,
                Err(_) if !self.has_leftovers(&name) => continue,
                Err(_) => format!("it has no {MANIFEST}: it is being made, or was never finished"),
            };
            list.unusable.push(UnusableSnapshot { name, problem });
        }
        list.snapshots.sort_by_key(|snapshot| snapshot.created);
        Ok(list)
    }

    /// Deletes a snapshot that no delta needs, or what is left of one. Returns its id, if its
    /// manifest could still be read.
    pub fn delete(&self, name: &str) -> Result<Option<SnapshotId>> {
        check_name("snapshot", name)?;
        let survey = self.survey(usize::MAX)?;
        let found = survey.get(name).ok_or_else(|| self.not_found(name))?;
        let id = found.as_ref().ok().map(|snapshot| snapshot.id);
        let has_manifest = !matches!(found, Err(error) if error.code == Code::SnapshotNotFound);
        if has_manifest {
            check_unneeded(name, id, &survey)?;
            self.objects.remove(name, vec![MANIFEST.into()])?;
        }
        let had_parts = self.remove_parts(name, |_| true)?;
        if has_manifest || had_parts { Ok(id) } else { Err(self.not_found(name)) }
    }

    fn has_leftovers(&self, name: &str) -> bool {
        self.parts_in(name).is_ok_and(|parts| !parts.is_empty())
            || self.objects.unfinished(name).iter().any(|(file, _)| is_ours(file))
    }

    pub(super) fn parts_in(&self, name: &str) -> Result<Vec<String>> {
        let mut files = self.objects.files(name)?;
        files.retain(|file| SnapshotId::of_part(file).is_some());
        Ok(files)
    }

    /// Removes the folder's `unwanted` parts, and never a file of anyone else's. Says whether there
    /// were any.
    pub(super) fn remove_parts(&self, name: &str, unwanted: impl Fn(&str) -> bool) -> Result<bool> {
        let mut parts = self.parts_in(name)?;
        parts.retain(|part| unwanted(part));
        let any = !parts.is_empty();
        if any {
            self.objects.remove(name, parts)?;
        }
        Ok(self.objects.remove_unfinished(name, |file| is_ours(file) && unwanted(file)) || any)
    }
}

fn is_ours(file: &str) -> bool {
    file == MANIFEST || SnapshotId::of_part(file).is_some()
}

/// `id` is none if the snapshot's own manifest is damaged.
fn check_unneeded(name: &str, id: Option<SnapshotId>, survey: &Survey) -> Result<()> {
    let mut deltas = Vec::new();
    for (other, found) in survey.iter().filter(|(other, _)| *other != name) {
        match found.as_ref().map(|snapshot| &snapshot.base) {
            Ok(Some(base)) if base.name == name && id.is_none_or(|id| id == base.id) => {
                deltas.push(quoted(other));
            }
            // It may be a good delta, which cannot be read just now.
            Err(error) if error.code == Code::Unavailable => return Err(error.clone()),
            _ => {}
        }
    }
    ensure!(
        deltas.is_empty(),
        Conflict,
        "snapshot {} is the base of {}, which must be deleted first",
        quoted(name),
        deltas.join(", ")
    );
    Ok(())
}
