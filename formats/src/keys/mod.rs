//! Where a file's keys come from, and of which kind they are.

mod file;
mod kind;

use shardvec_protocol::{KeyKind, Keys};

use crate::ReadOptions;
use crate::block::{Block, Blocks, Faults, KeyOrigin};
use crate::error::{Result, bail, ensure};

pub struct Keying {
    pub kind: KeyKind,
    /// How the file itself spells integers.
    file_kind: KeyKind,
    supply: Supply,
}

enum Supply {
    RowNumbers,
    InBlocks,
    Apart(Box<Apart>),
}

/// Keys that are read alongside the vectors, in blocks of another size.
struct Apart {
    path: String,
    blocks: Blocks,
    block: Block,
    /// How many keys of `block` have been used, and how many in all.
    used: usize,
    count: u64,
}

/// A key for each row of a block. The causes of the faults include their places.
pub struct Keyed {
    pub keys: Keys,
    pub faults: Faults,
}

impl Keying {
    pub fn new(
        path: &str,
        own: KeyOrigin,
        rows: Option<u64>,
        options: &ReadOptions,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let origin = match &options.keys {
            Some(keys) => KeyOrigin::Apart(Box::new(file::read(keys, options)?)),
            None if options.no_keys => KeyOrigin::Absent,
            None => own,
        };
        let (origin, supply) = match origin {
            KeyOrigin::Absent => {
                notes.push("keys: the row numbers, from 0".into());
                (KeyOrigin::Absent, Supply::RowNumbers)
            }
            KeyOrigin::Apart(apart) => {
                if let (Some(keys), Some(rows)) = (apart.rows, rows) {
                    ensure!(keys == rows, "{path}: there are {rows} rows, but {keys} keys");
                }
                notes.extend(apart.notes);
                let (path, blocks) = (path.to_owned(), apart.blocks);
                let keys = Apart { path, blocks, block: Block::default(), used: 0, count: 0 };
                (apart.keys, Supply::Apart(Box::new(keys)))
            }
            own => (own, Supply::InBlocks),
        };
        let file_kind = if let KeyOrigin::Typed(kind) = origin { kind } else { KeyKind::I64 };
        Ok(Self { kind: kind::choose(origin, options, notes)?, file_kind, supply })
    }

    /// The keys of a block that follows `rows_before` others.
    pub fn keys_of(&mut self, block: &mut Block, rows_before: u64) -> Result<Keyed> {
        let mut keyed = Keyed { keys: Keys::empty(self.kind), faults: Faults::default() };
        let kinds = (self.file_kind, self.kind);
        match &mut self.supply {
            Supply::RowNumbers => {
                block.keys = Keys::Ints((rows_before..rows_before + block.rows as u64).collect());
                keyed.append(block, 0..block.rows, kinds);
            }
            Supply::InBlocks => keyed.append(block, 0..block.rows, kinds),
            Supply::Apart(apart) => {
                while keyed.keys.len() < block.rows {
                    let Some(rows) = apart.take(block.rows - keyed.keys.len())? else {
                        let (keys, seen) = (apart.count, rows_before + block.rows as u64);
                        bail!("{}: there are {seen} rows or more, but {keys} keys", apart.path);
                    };
                    keyed.append(&apart.block, rows, kinds);
                }
            }
        }
        Ok(keyed)
    }

    /// Checks that no key is left over.
    pub fn finish(&mut self, rows: u64) -> Result<()> {
        let Supply::Apart(apart) = &mut self.supply else { return Ok(()) };
        while apart.take(usize::MAX)?.is_some() {}
        let keys = apart.count;
        let hint = if keys == rows + 1 { " (name a header line with --key-column)" } else { "" };
        ensure!(keys == rows, "{}: there are {rows} rows, but {keys} keys{hint}", apart.path);
        Ok(())
    }
}

impl Apart {
    /// Uses up to `most` further keys, and returns where they are in `self.block`.
    fn take(&mut self, most: usize) -> Result<Option<std::ops::Range<usize>>> {
        while self.used == self.block.rows {
            let Some(block) = self.blocks.next() else { return Ok(None) };
            (self.block, self.used) = (block?, 0);
        }
        let (start, count) = (self.used, most.min(self.block.rows - self.used));
        self.used += count;
        self.count += count as u64;
        Ok(Some(start..self.used))
    }
}

impl Keyed {
    /// Appends the keys of some rows, converted from the file's kind to the table's.
    fn append(&mut self, block: &Block, rows: std::ops::Range<usize>, kinds: (KeyKind, KeyKind)) {
        let (file_kind, kind) = kinds;
        for row in rows {
            let at = self.keys.len();
            let mut outcome = block.faults.check(row).and_then(|()| block.key_faults.check(row));
            match (&block.keys, &mut self.keys) {
                (Keys::Ints(from), Keys::Ints(to)) => to.push(from[row]),
                (Keys::Strings(from), Keys::Strings(to)) => to.push(from.get(row)),
                (Keys::Ints(_), Keys::Strings(to)) => {
                    to.push(&block.keys.key(row, file_kind).to_string())
                }
                (Keys::Strings(from), Keys::Ints(to)) => {
                    let id = outcome.and_then(|()| kind::to_id(from.get(row), kind));
                    to.push(*id.as_ref().unwrap_or(&0));
                    outcome = id.map(drop);
                }
            }
            if let Err(cause) = outcome {
                self.faults.add(at, block.blame(row, cause));
            }
        }
    }
}

/// Whether a column or an array with this name is the keys, unless another has such a name too.
pub fn is_key_name(name: &str) -> bool {
    let name = name.trim().to_lowercase();
    let singular = name.strip_suffix('s').unwrap_or(&name);
    ["id", "_id", "key", "word", "token", "term", "vocab"].contains(&singular)
}
