//! What each format hands to the [`crate::Reader`], which does the rest alike for all of them.

use std::sync::Arc;

use shardvec_protocol::{KeyKind, Keys, MAX_DIM, MAX_KEY_BYTES, Matrix, Strings};

use crate::error::{Error, Result, Within, ensure, error, shown};

/// About how much of a file goes into one block.
pub const BLOCK_BYTES: usize = 2 << 20;

pub type Blocks = Box<dyn Iterator<Item = Result<Block>> + Send>;

/// An opened file or folder.
pub struct Contents {
    pub dim: usize,
    /// The number of rows, where a header gives it.
    pub rows: Option<u64>,
    pub keys: KeyOrigin,
    /// What was inferred, in words.
    pub notes: Vec<String>,
    pub blocks: Blocks,
}

pub enum KeyOrigin {
    Absent,
    /// The blocks carry keys of a type that the file states.
    Typed(KeyKind),
    /// The blocks carry text, which may all be integers. These blocks are a pass to find out.
    Untyped(Blocks),
    /// The keys lie in an array of their own.
    Apart(Box<Contents>),
}

/// Consecutive rows of one file, the bad ones included.
#[derive(Default)]
pub struct Block {
    pub file: Arc<str>,
    pub places: Places,
    pub rows: usize,
    /// One for every row, good or bad; none if the file has no keys.
    pub keys: Keys,
    /// The first row whose key the file marks as a string, as JSON's quotes do.
    pub first_string: Option<usize>,
    /// One for every row that has no fault.
    pub vectors: Matrix,
    pub faults: Faults,
    /// Rows that have a vector but a bad key, where the two are read apart.
    pub key_faults: Faults,
}

pub enum Places {
    RowsFrom(u64),
    Lines(Vec<u64>),
}

impl Default for Places {
    fn default() -> Self {
        Self::RowsFrom(0)
    }
}

impl Block {
    /// An error about one of the rows, with its file and place.
    pub fn blame(&self, row: usize, cause: impl std::fmt::Display) -> Error {
        match &self.places {
            Places::RowsFrom(first) => {
                error!("{}: row {} (counting from 0): {cause}", self.file, first + row as u64)
            }
            Places::Lines(lines) => error!("{}: line {}: {cause}", self.file, lines[row]),
        }
    }
}

/// The bad rows of a block, in order. Only as many causes are kept as can ever be shown.
#[derive(Default)]
pub struct Faults {
    pub rows: Vec<usize>,
    causes: Vec<Error>,
}

impl Faults {
    pub const SHOWN: usize = 10;

    pub fn add(&mut self, row: usize, cause: Error) {
        self.rows.push(row);
        if self.causes.len() < Self::SHOWN {
            self.causes.push(cause);
        }
    }

    pub fn check(&self, row: usize) -> Result<()> {
        let Ok(at) = self.rows.binary_search(&row) else { return Ok(()) };
        Err(self.causes.get(at).cloned().unwrap_or_else(|| error!("the row cannot be read")))
    }
}

/// Gathers rows one by one, for the formats that have to parse each.
#[derive(Default)]
pub struct Rows {
    pub dim: usize,
    count: usize,
    keys: Strings,
    first_string: Option<usize>,
    /// A row's parser appends its vector here.
    pub values: Vec<f32>,
    faults: Faults,
}

impl Rows {
    pub fn new(dim: usize) -> Self {
        Self { dim, ..Self::default() }
    }

    /// Adds the row that `read` describes or, if that fails, a bad row.
    #[inline]
    pub fn add(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) {
        let start = self.values.len();
        let outcome = read(self).and_then(|()| {
            let (found, dim) = (self.values.len() - start, self.dim);
            ensure!(found == dim, "the vector has {found} values; expected {dim}");
            Ok(())
        });
        if let Err(cause) = outcome {
            self.values.truncate(start);
            self.faults.add(self.count, cause);
            self.first_string.take_if(|row| *row == self.count);
        }
        self.count += 1;
        if self.keys.len() < self.count {
            self.keys.push("");
        }
    }

    /// Sets the key of the row being added.
    #[inline]
    pub fn set_key(&mut self, key: &[u8]) -> Result<()> {
        let length = key.len();
        ensure!(
            length <= MAX_KEY_BYTES,
            "the key {} takes {length} bytes; a key takes at most {MAX_KEY_BYTES}",
            shown(key)
        );
        let text = std::str::from_utf8(key);
        self.keys.push(text.map_err(|_| error!("the key {} is not valid UTF-8", shown(key)))?);
        Ok(())
    }

    /// Says that the key of the row being added is a string, whatever it looks like.
    pub fn mark_string(&mut self) {
        self.first_string.get_or_insert(self.count);
    }

    pub fn into_block(self, file: Arc<str>, places: Places) -> Block {
        let Self { dim, count, keys, first_string, values, faults } = self;
        let vectors = Matrix::from_f32(dim, values);
        let (keys, key_faults) = (keys.into(), Faults::default());
        Block { file, places, rows: count, keys, first_string, vectors, faults, key_faults }
    }

    pub fn into_vectors(self) -> (Matrix, Faults) {
        (Matrix::from_f32(self.dim, self.values), self.faults)
    }
}

pub fn check_dim(dim: u64) -> Result<usize> {
    ensure!(
        (1..=MAX_DIM as u64).contains(&dim),
        "the vectors have {dim} values each; a table's width is 1 to {MAX_DIM}"
    );
    Ok(dim as usize)
}

/// Blocks that are opened only when the first is asked for.
pub fn lazily(open: impl FnOnce() -> Result<Blocks> + Send + 'static) -> Blocks {
    Box::new(std::iter::once_with(open).flat_map(|opened| match opened {
        Ok(blocks) => blocks,
        Err(error) => Box::new(std::iter::once(Err(error))),
    }))
}

/// Blocks from a function that returns the next one; its errors are put down to `file`.
pub fn blocks_from(
    file: Arc<str>,
    mut next: impl FnMut() -> Result<Option<Block>> + Send + 'static,
) -> Blocks {
    Box::new(std::iter::from_fn(move || next().within(&file).transpose()))
}

pub const ROUNDED: &str = "f64 values are rounded to f32";

/// Appends f64 values as f32, unless one is too large for that.
pub fn narrow(wide: &[f64], values: &mut Vec<f32>) -> Result<()> {
    let start = values.len();
    values.extend(wide.iter().map(|&value| value as f32));
    if values[start..].iter().fold(false, |any, value| any | value.is_infinite()) {
        let overflows = |value: &&f64| value.is_finite() && (**value as f32).is_infinite();
        if let Some(value) = wide.iter().find(overflows) {
            return Err(error!("the value {value:e} is too large for f32"));
        }
    }
    Ok(())
}
