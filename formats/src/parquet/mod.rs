//! Parquet, with the vectors as lists, as Spark ML vectors or in a column for each dimension.

mod cells;
mod keys;
mod leaf;
mod lists;
mod schema;
mod spread;

use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use shardvec_protocol::{FloatType, KeyKind, Matrix, quoted};

use self::keys::KeyColumn;
use self::leaf::Input;
use self::lists::Lists;
use self::schema::Field;
use self::spread::Spread;
use crate::ReadOptions;
use crate::block::{
    BLOCK_BYTES, Block, Contents, Faults, KeyOrigin, Places, blocks_from, check_dim,
};
use crate::columns::Vector;
use crate::error::{Error, Result, Within, bail};
use crate::parts::Part;
use crate::source::{Cursor, Source};

impl From<ParquetError> for Error {
    fn from(cause: ParquetError) -> Self {
        Self(cause.to_string())
    }
}

/// One row group of an open file.
#[derive(Clone)]
struct Group {
    file: Arc<Cursor>,
    metadata: Arc<ParquetMetaData>,
    index: usize,
}

impl Group {
    fn rows(&self) -> usize {
        self.metadata.row_group(self.index).num_rows().max(0) as usize
    }
}

/// The next vectors of a row group, less the bad ones.
trait Vectors: Send {
    fn read(&mut self, rows: usize) -> Result<(Matrix, Faults)>;
}

/// None if the file has no rows.
pub fn read(file: &Source, options: &ReadOptions) -> Result<Option<Part>> {
    let cursor = Arc::new(file.open()?);
    let metadata = Arc::new(ParquetMetaDataReader::new().parse_and_finish(&Input::new(&cursor))?);
    let group = |index| Group { file: cursor.clone(), metadata: metadata.clone(), index };
    let groups: Vec<Group> =
        (0..metadata.num_row_groups()).map(group).filter(|group| group.rows() > 0).collect();
    let Some(first) = groups.first() else { return Ok(None) };

    let (columns, fields) = schema::read(metadata.file_metadata());
    let layout = columns.layout(options)?;
    let name = |at: usize| format!("column {}", quoted(&columns.all[at].name));
    let key =
        layout.key.map(|at| KeyColumn::new(fields[at], first).within(name(at))).transpose()?;
    let (dim, source) = match &layout.vector {
        &Vector::Cell(at) => {
            let sampled = || Lists::open(first, fields[at], 0)?.usual_length(first.rows());
            let dim = options.dim.map_or_else(sampled, Ok).and_then(|dim| check_dim(dim as u64));
            (dim.within(name(at))?, VectorSource::Lists(fields[at]))
        }
        Vector::Spread(chosen) => {
            let leaf = |&at: &usize| match fields[at] {
                Field::Plain(leaf) if columns.all[at].is_numeric() => Ok(leaf),
                _ => bail!("{} does not hold numbers", name(at)),
            };
            (chosen.len(), VectorSource::Spread(chosen.iter().map(leaf).collect::<Result<_>>()?))
        }
    };
    let leaves = match &source {
        VectorSource::Lists(field) => field.values().into_iter().collect(),
        VectorSource::Spread(leaves) => leaves.clone(),
    };
    let descriptor = |&leaf: &usize| metadata.file_metadata().schema_descr().column(leaf);
    let is_half = leaves.iter().all(|leaf| schema::is_half(&descriptor(leaf)));
    let is_double =
        leaves.iter().any(|leaf| descriptor(leaf).physical_type() == parquet::basic::Type::DOUBLE);

    let rounded = is_double.then(|| crate::block::ROUNDED.to_owned());
    let notes = rounded.into_iter().chain(columns.unused(&layout)).collect();
    let rows = Some(groups.iter().fold(0u64, |sum, group| sum.saturating_add(group.rows() as u64)));
    let keys = key.map_or(KeyOrigin::Absent, |key| KeyOrigin::Typed(key.kind));
    let dtype = if is_half { FloatType::F16 } else { FloatType::F32 };
    let (file, groups) = (file.name.clone(), groups.into_iter());
    let mut scan =
        Scan { file: file.clone(), groups, key, source, dim, dtype, open: None, rows_read: 0 };
    let contents =
        Contents { dim, rows, keys, notes, blocks: blocks_from(file, move || scan.next_block()) };
    let mut layout = columns.explain(&layout);
    layout.extend(is_half.then(|| "the values are f16".to_owned()));
    Ok(Some(Part { layout, contents }))
}

enum VectorSource {
    Lists(Field),
    Spread(Vec<usize>),
}

/// Reads a page or a window at a time, so a row group may be of any size.
struct Scan {
    file: Arc<str>,
    groups: std::vec::IntoIter<Group>,
    key: Option<KeyColumn>,
    source: VectorSource,
    dim: usize,
    dtype: FloatType,
    open: Option<OpenGroup>,
    rows_read: u64,
}

struct OpenGroup {
    keys: Option<keys::Reader>,
    vectors: Box<dyn Vectors>,
    rows_left: usize,
}

impl Scan {
    fn next_block(&mut self) -> Result<Option<Block>> {
        let mut group = match self.open.take().filter(|group| group.rows_left > 0) {
            Some(group) => group,
            None => {
                let Some(group) = self.groups.next() else { return Ok(None) };
                self.open_group(&group)?
            }
        };
        // Whole sentences are sometimes used as keys.
        let key_bytes =
            if self.key.is_some_and(|key| key.kind == KeyKind::String) { 1024 } else { 8 };
        let step = BLOCK_BYTES.div_ceil(4 * self.dim + key_bytes);
        let (first, rows) = (self.rows_read, group.rows_left.min(step));
        let after = format!("after {first} rows");
        let (vectors, faults) = group.vectors.read(rows).within(&after)?;
        let (file, places, vectors) =
            (self.file.clone(), Places::RowsFrom(first), vectors.to_dtype(self.dtype));
        let mut block = Block { file, places, rows, vectors, faults, ..Block::default() };
        if let Some(keys) = &mut group.keys {
            (block.keys, block.key_faults) = keys.read(first, rows).within(&after)?;
        }
        group.rows_left -= rows;
        self.rows_read += rows as u64;
        self.open = Some(group);
        Ok(Some(block))
    }

    fn open_group(&self, group: &Group) -> Result<OpenGroup> {
        let vectors: Box<dyn Vectors> = match &self.source {
            &VectorSource::Lists(field) => Box::new(Lists::open(group, field, self.dim)?),
            VectorSource::Spread(leaves) => Box::new(Spread::new(group, leaves)),
        };
        let keys = self.key.map(|key| key.open(group)).transpose()?;
        Ok(OpenGroup { keys, vectors, rows_left: group.rows() })
    }
}
