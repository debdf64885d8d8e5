//! Some rows of a column: their values, and which belong to which row.

use std::ops::Range;

use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{ByteArray, DataType};
use parquet::schema::types::ColumnDescriptor;

use super::schema;
use crate::block::narrow;
use crate::error::{Result, bail, ensure};
use crate::text::numbers;

/// Nulls take no place here.
pub enum Values {
    /// Unsigned ones keep their bits.
    Integers(Vec<i64>),
    Singles(Vec<f32>),
    Doubles(Vec<f64>),
    Bytes(Vec<ByteArray>),
}

pub struct Cells {
    pub values: Values,
    width: usize,
    /// None when every row has `width` values.
    spans: Option<Vec<Span>>,
    is_unsigned: bool,
}

/// One row's values.
#[derive(Clone)]
pub enum Span {
    Whole(Range<usize>),
    Null,
    WithNull,
}

impl Cells {
    pub fn new(values: Values, levels: &Levels, column: &ColumnDescriptor) -> Result<Self> {
        let spans = (!levels.is_even()).then(|| levels.spans(column));
        ensure!(
            spans.as_ref().is_none_or(|spans| spans.len() == levels.rows),
            "a column has fewer rows than the footer promises"
        );
        Ok(Self { values, width: levels.width, spans, is_unsigned: schema::is_unsigned(column) })
    }

    #[inline]
    pub fn span(&self, row: usize) -> Span {
        match &self.spans {
            Some(spans) => spans[row].clone(),
            None => Span::Whole(row * self.width..(row + 1) * self.width),
        }
    }

    /// All of the `rows` rows at once, unless one needs a closer look.
    pub fn take_even_floats(&mut self, rows: usize) -> Option<Vec<f32>> {
        let (mut floats, all) = (Vec::new(), 0..rows * self.width);
        match (&self.spans, &mut self.values) {
            (Some(_), _) | (_, Values::Bytes(_)) => None,
            (None, Values::Singles(values)) => Some(std::mem::take(values)),
            (None, _) => self.append_range(all, &mut floats).ok().map(|()| floats),
        }
    }

    /// Appends one row's values. A string is read as a printed list.
    pub fn append_floats(&self, row: usize, floats: &mut Vec<f32>) -> Result<()> {
        match self.span(row) {
            Span::Whole(range) => self.append_range(range, floats),
            Span::Null => bail!("the value is null"),
            Span::WithNull => bail!("the vector has a null element"),
        }
    }

    fn append_range(&self, range: Range<usize>, floats: &mut Vec<f32>) -> Result<()> {
        let float =
            |&value: &i64| if self.is_unsigned { value as u64 as f32 } else { value as f32 };
        match &self.values {
            Values::Integers(values) => floats.extend(values[range].iter().map(float)),
            Values::Singles(values) => floats.extend_from_slice(&values[range]),
            Values::Doubles(values) => narrow(&values[range], floats)?,
            Values::Bytes(texts) => {
                texts[range].iter().try_for_each(|text| numbers::parse_list(text.data(), floats))?
            }
        }
        Ok(())
    }

    /// One row's values, if they are integers and none is null.
    #[inline]
    pub fn integers(&self, row: usize) -> Option<&[i64]> {
        match (self.span(row), &self.values) {
            (Span::Whole(range), Values::Integers(values)) => Some(&values[range]),
            _ => None,
        }
    }
}

/// How Parquet marks nulls and the starts of lists: a pair of levels for each value or gap.
#[derive(Default)]
pub struct Levels {
    rows: usize,
    width: usize,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    count: usize,
    values: usize,
}

impl Levels {
    /// For `rows` rows that are expected to have `width` values each.
    pub fn new(rows: usize, width: usize) -> Self {
        let room = || Vec::with_capacity(rows * width);
        Self { rows, width, definitions: room(), repetitions: room(), ..Self::default() }
    }

    pub fn read<T: DataType>(&mut self, reader: &mut ColumnReaderImpl<T>) -> Result<Vec<T::T>> {
        let mut values = Vec::with_capacity(self.rows * self.width);
        let (definitions, repetitions) = (Some(&mut self.definitions), Some(&mut self.repetitions));
        (_, self.values, self.count) =
            reader.read_records(self.rows, definitions, repetitions, &mut values)?;
        Ok(values)
    }

    fn is_even(&self) -> bool {
        let is_one_row =
            |row: &[i16]| row[0] == 0 && row[1..].iter().fold(1, |all, level| all & level) == 1;
        self.values == self.count
            && self.count == self.rows * self.width
            && self.width > 0
            && self.repetitions.chunks_exact(self.width).all(is_one_row)
    }

    fn spans(&self, column: &ColumnDescriptor) -> Vec<Span> {
        let (present, in_list) = (column.max_def_level(), column.repeated_ancestor_def_level());
        let (mut spans, mut used) = (Vec::with_capacity(self.rows), 0);
        for at in 0..self.count {
            let level = self.definitions.get(at).copied().unwrap_or(present);
            if self.repetitions.get(at).is_none_or(|&repetition| repetition == 0) {
                spans.push(Span::Whole(used..used));
            }
            used += usize::from(level == present);
            let Some(span @ Span::Whole(_)) = spans.last_mut() else { continue };
            match span {
                Span::Whole(range) if level == present => range.end = used,
                // An empty list.
                _ if level == in_list - 1 => {}
                _ if in_list > 0 && level >= in_list => *span = Span::WithNull,
                _ => *span = Span::Null,
            }
        }
        spans
    }
}
