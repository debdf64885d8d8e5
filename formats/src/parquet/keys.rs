//! The key column.

use parquet::basic::Type;
use shardvec_protocol::{KeyKind, Keys};

use super::Group;
use super::cells::{Span, Values};
use super::leaf::Leaf;
use super::schema::{self, Field};
use crate::block::{Faults, Rows};
use crate::columns::Shape;
use crate::error::{Result, bail, error};

#[derive(Clone, Copy)]
pub struct KeyColumn {
    field: Field,
    pub kind: KeyKind,
}

pub enum Reader {
    Stored(Box<Leaf>),
    Range { start: i64, step: i64 },
}

impl KeyColumn {
    pub fn new(field: Field, group: &Group) -> Result<Self> {
        let kind = match field {
            Field::Range { .. } => Some(KeyKind::I64),
            Field::Plain(leaf) => {
                let column = group.metadata.file_metadata().schema_descr().column(leaf);
                let is_u64 = column.physical_type() == Type::INT64 && schema::is_unsigned(&column);
                match schema::shape(&column) {
                    Shape::Integer => Some(if is_u64 { KeyKind::U64 } else { KeyKind::I64 }),
                    Shape::Text | Shape::Float => Some(KeyKind::String),
                    Shape::Vector | Shape::Other => None,
                }
            }
            _ => None,
        };
        let kind = kind
            .ok_or_else(|| error!("keys must be integers or strings; --key-column names others"))?;
        Ok(Self { field, kind })
    }

    pub fn open(self, group: &Group) -> Result<Reader> {
        match self.field {
            Field::Range { start, step } => Ok(Reader::Range { start, step }),
            Field::Plain(leaf) => Ok(Reader::Stored(Leaf::open(group, leaf)?.into())),
            _ => bail!("the column cannot hold keys"),
        }
    }
}

impl Reader {
    /// The keys of `count` rows, of which `first` is the first in the file.
    pub fn read(&mut self, first: u64, count: usize) -> Result<(Keys, Faults)> {
        let cells = match self {
            Self::Stored(leaf) => leaf.read(count, 1)?,
            &mut Self::Range { start, step } => {
                let id = |row: u64| start.wrapping_add(step.wrapping_mul(row as i64)) as u64;
                return Ok((
                    Keys::Ints((first..).take(count).map(id).collect()),
                    Faults::default(),
                ));
            }
        };
        if let Values::Integers(_) = cells.values {
            let mut faults = Faults::default();
            let id = |row: usize| match cells.integers(row) {
                Some(&[id]) => id as u64,
                _ => {
                    faults.add(row, error!("the key is null"));
                    0
                }
            };
            return Ok((Keys::Ints((0..count).map(id).collect()), faults));
        }
        let mut rows = Rows::new(0);
        for row in 0..count {
            rows.add(|rows| match (cells.span(row), &cells.values) {
                (Span::Whole(at), Values::Bytes(keys)) => rows.set_key(keys[at.start].data()),
                (Span::Whole(at), Values::Doubles(keys)) => {
                    rows.set_key(format!("{:?}", keys[at.start]).as_bytes())
                }
                // From 2^24 on, an f32 cannot tell neighbouring ids apart.
                (Span::Whole(at), Values::Singles(keys)) if keys[at.start].abs() < 16_777_216.0 => {
                    rows.set_key(format!("{:?}", keys[at.start]).as_bytes())
                }
                (Span::Whole(_), _) => bail!("the key is a float too large to be exact"),
                _ => bail!("the key is null"),
            });
        }
        let block = rows.into_block("".into(), Default::default());
        Ok((block.keys, block.faults))
    }
}
