//! A snapshot of one moment, taken while writes go on.
//!
//! Each table is copied from memory, which gives rows of different moments. Then the log is cut, and
//! what it holds from before the copy up to the cut is added. That has the resulting rows of every
//! write that the copy may have missed, so the last record of each key is its state at the cut.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_executor::block_on;
use jiff::{SignedDuration, Timestamp};
use shardvec_protocol::snapshots::{CreateSnapshot, SnapshotInfo};
use shardvec_protocol::{Error, Result, check_name, ensure, error};
use shardvec_storage::snapshot::{Base, Snapshot, SnapshotTable, SnapshotWriter};
use shardvec_storage::{Change, Cut, VersionId, read_log};
use shardvec_table::Table;

use super::Job;
use crate::Node;
use crate::journal::Mark;

/// How often the cut is tried again because tables were switched, cleared or created meanwhile.
const MAX_ROUNDS: usize = 20;

/// The live versions of the chosen tables, at a point where no write was half done.
pub(super) struct Moment {
    pub cut: Cut,
    time: Timestamp,
    pub tables: BTreeMap<VersionId, (String, SnapshotTable)>,
}

/// A version that is in the snapshot, but for the log from a position on.
#[derive(Clone, Copy)]
pub(super) struct Copied {
    pub generation: u64,
    pub stream: u64,
    pub delta: bool,
    pub log_from: u64,
}

pub(super) struct Maker<'a> {
    pub node: &'a Node,
    writer: SnapshotWriter<'a>,
    pub copied: BTreeMap<VersionId, Copied>,
    streams: u64,
}

impl Node {
    pub fn create_snapshot(&self, name: &str, what: &CreateSnapshot) -> Result<SnapshotInfo> {
        self.check_writable()?;
        check_name("snapshot", name)?;
        let store = &self.snapshots.store;
        let _claim = self.snapshots.claims.take(name, Job::Create { base: what.base.clone() })?;
        let base = what.base.as_ref().map(|base| store.get(base)).transpose()?;
        let of_base = base.as_ref().filter(|base| !base.all_tables);
        let chosen = what.tables.clone().or(of_base.map(|it| it.tables.keys().cloned().collect()));
        let writer = SnapshotWriter::create(store, name)?;
        let mut maker = Maker { node: self, writer, copied: BTreeMap::new(), streams: 0 };

        // Held until the cut is in the history, so that no checkpoint drops the log after it.
        let _files = self.files.read();
        let moment = maker.copy_until_settled(chosen.as_deref(), base.as_deref())?;
        maker.copy_log(&moment.cut)?;
        let position = moment.cut.position;
        let snapshot = maker.finish(moment, base.as_deref(), chosen.is_none())?;
        let base = base.map(|base| base.id);
        self.change_history(|history| history.remember(snapshot.id, position, base));
        Ok(snapshot.info())
    }

    fn moment(&self, chosen: Option<&[String]>) -> Result<Moment> {
        ensure!(
            chosen.is_none_or(|tables| !tables.is_empty()),
            BadRequest,
            "`tables` is empty; name some, or leave it out for all"
        );
        // The log is read from the start of a segment. A full disk has no room for a new one, and
        // must not stop a snapshot that goes elsewhere.
        let _only_slower = block_on(self.mark(Mark::Roll));
        let _no_writes = block_on(self.gate.write());
        self.check_running()?;
        let (cut, view) = (block_on(self.mark(Mark::Sync))?, self.view.load());
        let live = view.manifest.catalog.tables.iter().filter(|(_, table)| table.live().is_some());
        let names = chosen.map_or_else(|| live.map(|it| it.0.clone()).collect(), <[_]>::to_vec);
        let describe = |name: String| {
            let live = view.resolve(&name, None)?;
            let table = SnapshotTable {
                spec: live.spec.clone(),
                version: live.id.version,
                rows: live.table.rows(),
                generation: view.manifest.stored[&live.id].generation,
                delta: false,
                stream: 0,
            };
            Ok((live.id, (name, table)))
        };
        let tables = names.into_iter().map(describe).collect::<Result<_>>()?;
        Ok(Moment { cut, time: Timestamp::now(), tables })
    }

    /// A version's rows, unless they have been unloaded or swapped for others.
    pub(super) fn rows_of(&self, id: VersionId, generation: u64) -> Option<Arc<Table>> {
        let view = self.view.load();
        let version = view.loaded.get(&id)?;
        (view.manifest.stored[&id].generation == generation).then(|| version.table.clone())
    }
}

impl Maker<'_> {
    /// Returns the first moment at which every chosen table's live version has been copied.
    fn copy_until_settled(
        &mut self,
        chosen: Option<&[String]>,
        base: Option<&Snapshot>,
    ) -> Result<Moment> {
        for _ in 0..MAX_ROUNDS {
            let mut moment = self.node.moment(chosen)?;
            let is_copied = |id: &VersionId, (_, table): &(String, SnapshotTable)| {
                self.copied.get(id).is_some_and(|copied| copied.generation == table.generation)
            };
            if moment.tables.iter().all(|(id, table)| is_copied(id, table)) {
                return Ok(moment);
            }
            moment.tables.retain(|id, table| !is_copied(id, table));
            if let Some(base) = base {
                for id in self.copy_changes(&moment, base)? {
                    moment.tables.remove(&id);
                }
            }
            for (&id, (_, table)) in &moment.tables {
                self.copy_whole(id, table.generation, moment.cut.position)?;
            }
        }
        Err(error!(
            Conflict,
            "tables were switched, cleared or created during each of {MAX_ROUNDS} tries to take \
             the snapshot; try again, or name the tables that stay"
        ))
    }

    fn copy_whole(&mut self, id: VersionId, generation: u64, log_from: u64) -> Result<()> {
        let Some(table) = self.node.rows_of(id, generation) else { return Ok(()) };
        let stream = self.new_stream();
        table.all_rows().try_for_each(|rows| self.push(stream, Change::Put(rows)))?;
        self.copied.insert(id, Copied { generation, stream, delta: false, log_from });
        Ok(())
    }

    fn copy_log(&mut self, cut: &Cut) -> Result<()> {
        let written = self.copied.iter().filter(|&(&id, it)| cut.written_since(id, it.log_from));
        let from = written.map(|(_, copied)| copied.log_from).min().unwrap_or(cut.position);
        read_log::<Error>(&self.node.disk, from..cut.position, |position, entry| {
            for record in entry.records {
                if let Some(copied) = self.copied.get(&record.version)
                    && position >= copied.log_from
                {
                    self.push(copied.stream, record.change)?;
                }
            }
            Ok(())
        })
    }

    pub fn new_stream(&mut self) -> u64 {
        self.streams += 1;
        self.streams
    }

    pub fn push(&mut self, stream: u64, change: Change) -> Result<()> {
        self.node.check_running()?;
        // A lookup that waits for this core would otherwise wait out a whole time slice.
        std::thread::yield_now();
        self.writer.push(stream, change)
    }

    fn finish(self, moment: Moment, base: Option<&Snapshot>, all_tables: bool) -> Result<Snapshot> {
        let tables = moment.tables.into_iter().map(|(id, (name, table))| {
            let Copied { stream, delta, .. } = self.copied[&id];
            (name, SnapshotTable { stream, delta, ..table })
        });
        // Followers go by these times, and clocks can be set back.
        let after = |base: &Snapshot| base.created.checked_add(SignedDuration::from_nanos(1)).ok();
        let created = base.and_then(after).map_or(moment.time, |least| least.max(moment.time));
        let base = base.map(|base| {
            let history = &self.node.view.load().manifest.history;
            let from = history.position(base.id);
            let mut later =
                from.map_or(Vec::new(), |from| history.between(from, moment.cut.position));
            later.retain(|&id| id != base.id);
            Base { name: base.name.clone(), id: base.id, later }
        });
        self.writer.finish(created, base, all_tables, tables.collect())
    }
}
