//! How far a node has come in the store that it follows.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Snapshot, SnapshotId};

/// Each table goes its own way, since a snapshot may hold only some. None ever goes back in time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    pub store: String,
    /// The time of the last snapshot of all tables that was applied. Nothing older matters.
    pub all_tables: Option<Timestamp>,
    pub tables: BTreeMap<String, Place>,
}

/// The snapshot that a table's rows are from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub name: String,
    pub id: SnapshotId,
    /// None if it was in another store, whose times say nothing about this one's.
    pub created: Option<Timestamp>,
    /// The table's, in that snapshot.
    pub generation: u64,
}

impl Place {
    /// Whether a delta's changes to the table are all that these rows lack.
    pub(super) fn leads_to(&self, delta: &Snapshot, table: &str) -> bool {
        let covers = |base: &super::Base| base.id == self.id || base.later.contains(&self.id);
        self.generation == delta.tables[table].generation && delta.base.iter().any(covers)
    }
}

impl Followed {
    pub fn move_to(&mut self, store: &str) {
        if self.store != store {
            (self.store, self.all_tables) = (store.to_owned(), None);
            self.tables.values_mut().for_each(|place| place.created = None);
        }
    }

    /// Whether applying the snapshot would be a step forward.
    pub fn lacks(&self, snapshot: &Snapshot) -> bool {
        Some(snapshot.created) > self.all_tables
            && (snapshot.all_tables || !self.newer_tables(snapshot).is_empty())
    }

    /// The tables of which the snapshot has a later state.
    pub fn newer_tables(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let is_newer = |name: &&String| {
            self.tables.get(*name).is_none_or(|place| place.created < Some(snapshot.created))
        };
        snapshot.tables.keys().filter(is_newer).cloned().collect()
    }

    /// Notes that the snapshot's newer tables are in place. Returns those that it shows are gone.
    pub fn advance(&mut self, snapshot: &Snapshot) -> Vec<String> {
        let created = Some(snapshot.created);
        for table in self.newer_tables(snapshot) {
            let (name, generation) = (snapshot.name.clone(), snapshot.tables[&table].generation);
            self.tables.insert(table, Place { name, id: snapshot.id, created, generation });
        }
        if !snapshot.all_tables {
            return Vec::new();
        }
        self.all_tables = created;
        self.tables.extract_if(.., |_, place| place.created < created).map(|it| it.0).collect()
    }
}
