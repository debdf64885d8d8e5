//! The distinct keys of several versions.

use std::collections::BTreeMap;

use foldhash::HashSet;
use shardvec_protocol::Keys;

use crate::VersionId;

/// Past this, whoever gathers keys deals with those so far, and may then meet some of them again.
const FULL_BYTES: usize = 16 << 20;
/// What a key takes in its set, and then again while that is drained.
const ID_BYTES: usize = 20;
const STRING_BYTES: usize = 64;

#[derive(Default)]
pub struct KeySets {
    sets: BTreeMap<VersionId, KeySet>,
    bytes: usize,
}

/// A version uses only one of the two.
#[derive(Default)]
struct KeySet {
    ids: HashSet<u64>,
    strings: HashSet<Box<str>>,
}

impl KeySets {
    /// Returns the bytes of memory that this added.
    pub fn add(&mut self, version: VersionId, keys: &Keys) -> usize {
        let set = self.sets.entry(version).or_default();
        let added = match keys {
            Keys::Ints(ids) => ids.iter().filter(|&&id| set.ids.insert(id)).count() * ID_BYTES,
            Keys::Strings(keys) => {
                let is_new =
                    |key: &&str| !set.strings.contains(*key) && set.strings.insert((*key).into());
                keys.iter().filter(is_new).map(|key| STRING_BYTES + 2 * key.len()).sum()
            }
        };
        self.bytes += added;
        added
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// Takes out the keys of each version that has any.
    pub fn drain(&mut self) -> impl Iterator<Item = (VersionId, Keys)> + use<> {
        let to_keys = |(version, KeySet { ids, strings })| match strings.is_empty() {
            true => (version, Keys::Ints(ids.into_iter().collect())),
            false => (version, Keys::Strings(strings.into_iter().collect())),
        };
        std::mem::take(self).sets.into_iter().map(to_keys).filter(|(_, keys)| !keys.is_empty())
    }
}
