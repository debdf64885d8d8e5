//! Staging, activating, rolling back and dropping versions.

use std::ops::Range;
use std::sync::Arc;

use futures_executor::block_on;
use shardvec_protocol::admin::{Activate, Switched, VersionInfo, VersionState};
use shardvec_protocol::{Result, SpecChanges, TableSpec, check_name, ensure};
use shardvec_storage::{Catalog, Cut, Replay, StorageError, VersionId, read_log, replay};
use shardvec_table::Table;

use super::earlier_reply;
use crate::journal::Mark;
use crate::view::{Tables, version_info};
use crate::{Node, Once};

impl Node {
    pub fn versions(&self, name: &str) -> Result<Vec<VersionInfo>> {
        let view = self.view.load();
        let (versions, tables) = (&view.manifest.catalog.table(name)?.versions, view.tables());
        versions
            .keys()
            .map(|&version| version_info(&view.manifest, &tables, name, version))
            .collect()
    }

    /// Stages an empty version, whose spec is the table's but for `changes`.
    pub fn stage(
        &self,
        name: &str,
        changes: &SpecChanges,
        once: Option<Once>,
    ) -> Result<VersionInfo> {
        check_name("table", name)?;
        self.change_once(once, |edit| {
            let spec = match edit.manifest.catalog.table(name) {
                Ok(table) => table.spec().with_changes(changes)?,
                Err(_) => TableSpec::from_fields(changes.clone())?,
            };
            let id = edit.stage(name, spec.clone(), self.new_table(&spec), None);
            version_info(&edit.manifest, &edit.tables, name, id.version)
        })
    }

    pub fn drop_version(&self, name: &str, version: u64) -> Result<VersionInfo> {
        self.change(|edit| {
            let dropped = version_info(&edit.manifest, &edit.tables, name, version)?;
            edit.manifest.catalog.drop_version(name, version)?;
            Ok(dropped)
        })
    }

    pub fn activate(&self, request: &Activate, once: Option<Once>) -> Result<Switched> {
        ensure!(
            !request.tables.is_empty(),
            BadRequest,
            "`tables` is empty; expected {{name: version}}"
        );
        self.switch(once, |catalog| catalog.activate(&request.tables, self.settings.keep_versions))
    }

    pub fn rollback(&self, name: &str, once: Option<Once>) -> Result<Switched> {
        self.switch(once, |catalog| catalog.rollback(name))
    }

    /// Loads whichever retained versions the switch needs while writes go on, and then makes it.
    fn switch(
        &self,
        once: Option<Once>,
        make: impl Fn(&mut Catalog) -> Result<Switched>,
    ) -> Result<Switched> {
        self.check_writable()?;
        let _files = self.files.read_recursive();
        let (mut manifest, loaded) = {
            let view = self.view.load();
            (view.manifest.clone(), view.loaded.keys().copied().collect::<Vec<_>>())
        };
        if let Some(reply) = earlier_reply(&manifest, once)? {
            return Ok(reply);
        }
        make(&mut manifest.catalog)?;

        let loaded_to = block_on(self.mark(Mark::Sync))?;
        let mut revived = Tables::default();
        for (id, version) in manifest.catalog.versions() {
            if version.state != VersionState::Retained && !loaded.contains(&id) {
                let (table, stored) = (self.new_table(&version.spec), &manifest.stored[&id]);
                // Only a check: the rows are charged as they load, and would then count twice.
                drop(self.budget.reserve(stored.rows * table.bytes_a_row() as u64)?);
                replay(self.shards, self.settings.threads(), |replay| {
                    replay.load(&self.disk, &table, stored)?;
                    self.catch_up(replay, id, &table, stored.log_from, &loaded_to)
                })?;
                revived.insert(id, table);
            }
        }

        self.change_once(once, |edit| {
            let switched = make(&mut edit.manifest.catalog)?;
            for (id, version) in edit.manifest.catalog.versions() {
                if version.state == VersionState::Retained || edit.tables.contains_key(&id) {
                    continue;
                }
                let unchanged = manifest.stored.get(&id).map(|it| it.generation)
                    == Some(edit.manifest.stored[&id].generation);
                let table = revived.remove(&id).filter(|_| unchanged).ok_or_else(|| {
                    shardvec_protocol::error!(Conflict, "another switch came first: try again")
                })?;
                replay(self.shards, 1, |replay| {
                    self.catch_up(replay, id, &table, loaded_to.position, &edit.cut)
                })?;
                edit.tables.insert(id, table);
            }
            Ok(switched)
        })
    }

    /// Applies a version's part of the log, from a position to a cut.
    fn catch_up(
        &self,
        replay: &Replay,
        id: VersionId,
        table: &Arc<Table>,
        from: u64,
        to: &Cut,
    ) -> Result<(), StorageError> {
        let range: Range<u64> = from..if to.written_since(id, from) { to.position } else { from };
        read_log(&self.disk, range, |_, entry| {
            let mut own = entry.records.into_iter().filter(|record| record.version == id);
            own.try_for_each(|record| {
                replay.apply(table, record.change, || self.disk.describe("the log"))
            })
        })
    }
}
