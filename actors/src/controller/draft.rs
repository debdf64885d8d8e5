//! A version that is being built where no request can see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_executor::block_on;
use shardvec_protocol::admin::LoadMode;
use shardvec_protocol::{Result, TableSpec, ensure, quoted};
use shardvec_storage::{Change, Record, RowFileWriter, VersionId};
use shardvec_table::{Reservation, Rows, Table};

use super::{Edit, NewFiles};
use crate::journal::outcome_unknown;
use crate::shard::Operation;
use crate::view::Version;
use crate::{Node, clock};

/// Its rows go straight to a row file, not through the log. Dropped, it leaves nothing behind.
pub(crate) struct Draft {
    pub name: String,
    pub spec: TableSpec,
    pub table: Arc<Table>,
    /// None if the rows are only in memory.
    file: Option<RowFileWriter>,
    /// The table's spec when this one was derived from it, so that a patch since can be kept.
    pub inherited: Option<TableSpec>,
}

impl Draft {
    pub fn new(node: &Node, name: &str, spec: TableSpec, mode: LoadMode) -> Result<Self> {
        node.check_writable()?;
        let file =
            (mode != LoadMode::Merge).then(|| RowFileWriter::create(&node.disk)).transpose()?;
        Ok(Self { file, ..Self::in_memory(node, name, spec) })
    }

    /// A draft that holds no file open, and gets one only if it is installed.
    pub fn in_memory(node: &Node, name: &str, spec: TableSpec) -> Self {
        Self {
            name: name.to_owned(),
            table: node.new_table(&spec),
            spec,
            file: None,
            inherited: None,
        }
    }

    pub fn has_rows_like(&self, version: &Version) -> bool {
        let rule = |spec: &TableSpec| spec.optimizer.map(|it| std::mem::discriminant(&it.rule));
        version.table.layout() == self.table.layout()
            && rule(&version.spec) == rule(&self.spec)
            && version.spec.dense_size == self.spec.dense_size
            && version.spec.keys.is_string() == self.spec.keys.is_string()
    }

    /// All its rows, in batches fit for the log.
    pub fn batches(&self) -> impl Iterator<Item = Rows> {
        const BATCH_BYTES: usize = 8 << 20;
        let mut pieces = self.table.all_rows().peekable();
        std::iter::from_fn(move || {
            pieces.peek()?;
            let mut bytes = 0;
            let within_batch = || {
                pieces.next_if(|rows| {
                    let fits = bytes < BATCH_BYTES;
                    bytes += rows.data.len();
                    fits
                })
            };
            Some(Rows::join(std::iter::from_fn(within_batch)))
        })
    }

    /// The change must fit the table.
    pub fn apply(&mut self, change: Change) -> Result<()> {
        match &change {
            Change::Put(rows) => {
                let _memory = self.table.reserve(&rows.keys)?;
                self.table.put(rows);
            }
            Change::Delete(keys) => drop(self.table.remove(keys)),
        }
        if let Some(file) = &mut self.file {
            file.push(Record { version: VersionId::default(), change }.into())?;
        }
        Ok(())
    }
}

/// Refuses to load over a table that has rows, unless the mode says what is to become of them.
pub(crate) fn check_mode(name: &str, live_rows: u64, mode: LoadMode) -> Result<()> {
    ensure!(
        mode != LoadMode::Create || live_rows == 0,
        Conflict,
        "table {} has {live_rows} rows already: say what to do with --replace, --stage or --merge \
         (`mode` over HTTP)",
        quoted(name)
    );
    Ok(())
}

impl Node {
    /// Makes finished drafts into versions, all at once. Returns their numbers.
    /// `also` joins the same change.
    pub(crate) fn install(
        &self,
        drafts: Vec<Draft>,
        mode: LoadMode,
        also: impl FnOnce(&mut Edit) -> Result<()>,
    ) -> Result<BTreeMap<String, u64>> {
        self.check_writable()?;
        self.install_own(drafts, mode, also)
    }

    /// Like [`Self::install`], for versions that even a follower makes.
    pub(crate) fn install_own(
        &self,
        drafts: Vec<Draft>,
        mode: LoadMode,
        also: impl FnOnce(&mut Edit) -> Result<()>,
    ) -> Result<BTreeMap<String, u64>> {
        let (mut files, mut finished) = (NewFiles::new(self), Vec::new());
        for Draft { name, spec, table, file, inherited } in drafts {
            let file = match file {
                Some(file) => Some(file.finish()?),
                None if table.rows() == 0 => None,
                None => Some(self.write_table(VersionId::default(), &table)?),
            };
            finished.push((name, spec, inherited, table, file.map(|file| files.add(file))));
        }
        self.change_own(|edit| {
            let mut versions = BTreeMap::new();
            for (name, mut spec, inherited, table, file) in finished {
                if let (Some(before), Ok(now)) = (inherited, edit.manifest.catalog.table(&name)) {
                    let patch = before
                        .differences(now.spec())
                        .into_iter()
                        .map(|(field, _, new)| (field, new));
                    spec = spec.patched(&patch.collect()).unwrap_or(spec);
                }
                check_mode(&name, edit.live_rows(&name), mode)?;
                versions.insert(name.clone(), edit.stage(&name, spec, table, file).version);
            }
            if mode != LoadMode::Stage {
                edit.manifest.catalog.activate(&versions, self.settings.keep_versions)?;
            }
            also(edit)?;
            Ok(versions)
        })
    }

    /// Writes a draft's rows into its table's live version, through the log. Returns that version.
    pub(crate) fn merge(&self, draft: &Draft) -> Result<u64> {
        self.plan_merge(draft)?.run(self)
    }

    /// Whatever can refuse a merge does so here, before its first row is written.
    pub(crate) fn plan_merge<'a>(&self, draft: &'a Draft) -> Result<Merge<'a>> {
        let live = self.view.load().resolve(&draft.name, None)?.clone();
        ensure!(
            draft.has_rows_like(&live),
            Conflict,
            "the rows cannot be merged into table {}: its `dim`, `dtype`, `keys` or `optimizer` differ",
            quoted(&draft.name)
        );
        let mut new_bytes = 0;
        for mut rows in draft.table.all_rows() {
            shardvec_table::check_keys(&live.spec, &mut rows.keys)?;
            let absent = rows.keys.select(live.table.absent(&rows.keys));
            new_bytes += absent.len() * live.table.bytes_a_row() + absent.text_bytes();
        }
        Ok(Merge { draft, live, memory: self.budget.reserve(new_bytes as u64)? })
    }
}

/// A merge that nothing can refuse any more.
pub(crate) struct Merge<'a> {
    draft: &'a Draft,
    live: Arc<Version>,
    memory: Reservation,
}

impl Merge<'_> {
    /// Returns the version that took the rows.
    pub fn run(mut self, node: &Node) -> Result<u64> {
        for (batch, rows) in self.draft.batches().enumerate() {
            let mut rows = rows.without_padding(&self.live.spec);
            rows.stamps.fill(clock::stamp());
            let before = self.live.table.bytes();
            let outcome = block_on(node.operate(&self.live, Operation::Put(rows)));
            self.memory.spend(self.live.table.bytes().saturating_sub(before));
            outcome.map_err(|error| if batch > 0 { outcome_unknown(error) } else { error })?;
        }
        Ok(self.live.id.version)
    }
}
