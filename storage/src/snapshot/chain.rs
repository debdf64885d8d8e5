//! Reading tables out of a snapshot and the bases that they need.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use shardvec_protocol::{Code, Result, ensure, error, quoted};
use shardvec_table::Table;

use super::manifest::Part;
use super::objects::{Fetched, Pending};
use super::{Base, Place, Snapshot, Store, in_snapshot};
use crate::framing::{EntryReader, Item};
use crate::{Change, StorageError};

const PARTS_IN_FLIGHT: usize = 4;

pub struct Chain {
    /// Oldest first.
    links: Vec<Link>,
    /// The tables whose changes go onto rows that the reader holds. The others start from nothing.
    pub onto_held: BTreeSet<String>,
}

struct Link {
    snapshot: Arc<Snapshot>,
    /// The tables to read from it, by stream.
    tables: BTreeMap<u64, String>,
}

impl Chain {
    /// Goes back from `snapshot`, which must have all of `tables`, until each of them is whole or
    /// meets what is `held` of it. `find` gets a snapshot by name.
    pub fn plan(
        snapshot: &Arc<Snapshot>,
        mut tables: BTreeSet<String>,
        held: &BTreeMap<String, Place>,
        find: impl Fn(&str) -> Result<Arc<Snapshot>>,
    ) -> Result<Self> {
        let (mut snapshot, mut links, mut onto_held) =
            (snapshot.clone(), Vec::new(), BTreeSet::new());
        loop {
            let streams = tables.iter().map(|name| (snapshot.tables[name].stream, name.clone()));
            links.push(Link { snapshot: snapshot.clone(), tables: streams.collect() });
            tables.retain(|name| snapshot.tables[name].delta);
            let is_held =
                |name: &String| held.get(name).is_some_and(|it| it.leads_to(&snapshot, name));
            onto_held.extend(tables.extract_if(.., is_held));
            if tables.is_empty() {
                links.reverse();
                return Ok(Self { links, onto_held });
            }
            snapshot = base_of(&snapshot, &tables, &find)?;
        }
    }

    /// Visits each change in order, with the name of its table. It fits that one of `tables`.
    pub fn read(
        &self,
        store: &Store,
        tables: &BTreeMap<String, Arc<Table>>,
        mut visit: impl FnMut(&str, Change) -> Result<()>,
    ) -> Result<()> {
        let mut parts = self.links.iter().flat_map(|link| {
            let is_needed =
                |part: &&Part| part.streams.iter().any(|it| link.tables.contains_key(it));
            link.snapshot.parts.iter().filter(is_needed).map(move |part| (link, part))
        });
        let mut ahead = VecDeque::new();
        loop {
            for (link, part) in parts.by_ref().take(PARTS_IN_FLIGHT - ahead.len()) {
                let (folder, file) = (&link.snapshot.name, link.snapshot.id.part_name(part.number));
                let fetch = store.objects.get(folder, &file, None);
                ahead.push_back((link, part, store.objects.describe(folder, &file), fetch));
            }
            let Some((link, part, path, fetch)) = ahead.pop_front() else { return Ok(()) };
            link.read(open_part(part, path, fetch)?, tables, &mut visit)?;
        }
    }
}

fn base_of(
    delta: &Snapshot,
    tables: &BTreeSet<String>,
    find: impl Fn(&str) -> Result<Arc<Snapshot>>,
) -> Result<Arc<Snapshot>> {
    let name = quoted(&delta.name);
    let Some(Base { name: base_name, id, .. }) = &delta.base else {
        return Err(error!(DamagedData, "snapshot {name} holds changes, but names no base"));
    };
    let needs = format!("snapshot {name} needs its base {}", quoted(base_name));
    let base = find(base_name).map_err(|error| match error.code {
        Code::SnapshotNotFound => error!(
            DamagedData,
            "{needs}, which is missing. Put it back, or make a snapshot with no base"
        ),
        _ => error.within(&needs),
    })?;
    let continues = |table: &String| {
        base.tables.get(table).is_some_and(|it| it.generation == delta.tables[table].generation)
    };
    ensure!(
        base.id == *id && base.created < delta.created && tables.iter().all(continues),
        DamagedData,
        "{needs}, but another snapshot has that name now. Put the first one back, or make a \
         snapshot with no base"
    );
    Ok(base)
}

fn open_part(part: &Part, path: String, fetch: Pending<Fetched>) -> Result<EntryReader> {
    let damaged = |problem: &str| Err(in_snapshot(StorageError::damaged(&path, problem)));
    let Fetched::Object { bytes, .. } = fetch.wait()? else { return damaged("it is missing") };
    if bytes.len() as u64 != part.bytes {
        return damaged(&format!("it has {} bytes, and should have {}", bytes.len(), part.bytes));
    }
    let reader = EntryReader::from_bytes(path.clone(), bytes).map_err(in_snapshot)?;
    if reader.salt != part.salt {
        return damaged("it is not the part that the manifest names");
    }
    Ok(reader)
}

impl Link {
    fn read(
        &self,
        mut part: EntryReader,
        tables: &BTreeMap<String, Arc<Table>>,
        visit: &mut impl FnMut(&str, Change) -> Result<()>,
    ) -> Result<()> {
        loop {
            let entry = match part.next_item().map_err(in_snapshot)? {
                Item::Entry(entry) => entry,
                Item::End => return Ok(()),
                Item::Break(problem) => return Err(in_snapshot(part.damaged(problem))),
            };
            for record in entry.records {
                let Some(name) = self.tables.get(&record.version.table) else { continue };
                if !record.change.fits(&tables[name]) {
                    return Err(in_snapshot(part.damaged("its rows do not fit their table")));
                }
                visit(name, record.change)?;
            }
        }
    }
}
