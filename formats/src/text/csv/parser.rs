//! Reads the rows of a table whose layout is known.

use memchr::memchr;
use shardvec_protocol::quoted;

use super::dialect::{Dialect, Splitter};
use super::formulas;
use crate::block::Rows;
use crate::columns::{Layout, Vector};
use crate::error::{Result, Within, ensure, shown};
use crate::options::Decimal;
use crate::text::{Records, RowParser, numbers};

#[derive(Clone)]
pub struct Parser {
    pub dialect: Dialect,
    /// Files that were joined end to end repeat it.
    pub header: Option<Vec<u8>>,
    pub names: Vec<String>,
    pub layout: Layout,
    /// With 0, nothing is looked at but the key.
    pub dim: usize,
    pub trims_keys: bool,
    /// The columns are an export's, so keys may have been escaped.
    pub is_export: bool,
    /// Every key is quoted, so that an empty one is a key and not a gap.
    pub quotes_keys: bool,
}

/// Consecutive columns, as the fast path reads them.
enum Step {
    Key,
    List,
    Values(usize),
    Skip,
}

impl RowParser for Parser {
    fn dim(&self) -> usize {
        self.dim
    }

    fn records(&self) -> Records {
        self.dialect.records()
    }

    fn is_blank(&self, record: &[u8]) -> bool {
        // In a file of keys alone, spaces are a key.
        let spaces = !self.names.is_empty();
        let is_filler =
            |byte: &u8| *byte == self.dialect.delimiter || (spaces && b" \t".contains(byte));
        record.iter().all(is_filler) || self.header.as_deref() == Some(record)
    }

    fn row_reader(&self) -> impl FnMut(&[u8], &mut Rows) -> Result<()> {
        let (steps, mut splitter, mut buffer) = (self.steps(), None, Vec::new());
        move |record, rows| {
            let start = rows.values.len();
            let plain =
                steps.as_ref().and_then(|steps| self.read_plain(steps, record, &mut rows.values));
            if let Some(key) = plain {
                return self.set_key(key, rows);
            }
            rows.values.truncate(start);
            let cells = splitter.get_or_insert_with(|| Splitter::new(self.dialect));
            cells.split(record);
            self.read_cells(cells, rows, &mut buffer)
        }
    }
}

impl Parser {
    pub fn keys_only(dialect: Dialect, key: usize) -> Self {
        let layout = Layout { key: Some(key), vector: Vector::Spread(Vec::new()) };
        let names = Vec::new();
        Self {
            dialect,
            header: None,
            names,
            layout,
            dim: 0,
            trims_keys: false,
            is_export: false,
            quotes_keys: false,
        }
    }

    /// None where the values are out of order or have decimal commas.
    fn steps(&self) -> Option<Vec<Step>> {
        let Layout { key, vector } = &self.layout;
        if self.dim == 0 {
            return Some((0..(*key)?).map(|_| Step::Skip).chain([Step::Key]).collect());
        }
        if self.dialect.decimal == Decimal::Comma || !vector.columns().is_sorted() {
            return None;
        }
        let mut steps = Vec::new();
        for at in 0..self.names.len() {
            match (vector.columns().binary_search(&at), vector, steps.last_mut()) {
                (Ok(_), Vector::Cell(_), _) => steps.push(Step::List),
                (Ok(_), _, Some(Step::Values(count))) => *count += 1,
                (Ok(_), ..) => steps.push(Step::Values(1)),
                _ => steps.push(if *key == Some(at) { Step::Key } else { Step::Skip }),
            }
        }
        Some(steps)
    }

    /// Parses a well-formed row in place and returns its key. Anything else is left to
    /// [`Self::read_cells`].
    #[inline]
    fn read_plain<'a>(
        &self,
        steps: &[Step],
        record: &'a [u8],
        values: &mut Vec<f32>,
    ) -> Option<&'a [u8]> {
        let delimiter = self.dialect.delimiter;
        // What follows the last delimiter; none once the last cell has been read.
        let (mut rest, mut key) = (Some(record), &record[..0]);
        let past = |after: &'a [u8]| match after {
            [] => Some(None),
            [first, rest @ ..] => (*first == delimiter).then_some(Some(rest)),
        };
        for step in steps {
            if let Step::Values(count) = step {
                for _ in 0..*count {
                    let (value, after) = numbers::leading(rest?)?;
                    values.push(value);
                    rest = past(after)?;
                }
                continue;
            }
            let (cell, after) = match rest? {
                [b'"', inner @ ..] if self.dialect.quotes => {
                    let end = memchr(b'"', inner).filter(|_| {
                        !matches!(step, Step::Key) || memchr(b'\n', record).is_none()
                    })?;
                    (&inner[..end], &inner[end + 1..])
                }
                text => text.split_at(memchr(delimiter, text).unwrap_or(text.len())),
            };
            rest = past(after)?;
            match step {
                Step::Key => key = cell,
                Step::List => numbers::parse_list(cell, values).ok()?,
                _ => {}
            }
        }
        (self.dim == 0 || rest.is_none_or(<[u8]>::is_empty)).then_some(key)
    }

    fn read_cells(&self, cells: &Splitter, rows: &mut Rows, buffer: &mut Vec<u8>) -> Result<()> {
        let Layout { key, vector } = &self.layout;
        let (found, expected) = (cells.len(), self.names.len().max(key.map_or(0, |key| key + 1)));
        let is_empty = |at| cells.cell(at).trim_ascii().is_empty();
        ensure!(
            found >= expected && (self.dim == 0 || (expected..found).all(is_empty)),
            "the row has {found} cells; expected {expected}"
        );
        let column = |at: usize| format!("column {}", quoted(&self.names[at]));
        match vector {
            _ if self.dim == 0 => {}
            &Vector::Cell(at) => numbers::parse_list(cells.cell(at), &mut rows.values)?,
            Vector::Spread(columns) => {
                for &at in columns {
                    let value = numbers::parse_with(cells.cell(at), self.dialect.decimal, buffer);
                    rows.values.push(value.or_else(|cause| Err(cause).within(column(at)))?);
                }
            }
        }
        let key = key.map_or(&[][..], |at| cells.cell(at));
        // Two lone quotes, such as a vocabulary has, would make one key of all the rows between.
        let delimiters = key.iter().filter(|&&byte| byte == self.dialect.delimiter).count();
        ensure!(
            self.is_export || !key.contains(&b'\n') || delimiters + 1 < expected,
            "the key {} runs over whole rows; if quotes are plain characters, pass --no-quotes",
            shown(key)
        );
        self.set_key(key, rows)
    }

    #[inline]
    fn set_key(&self, key: &[u8], rows: &mut Rows) -> Result<()> {
        let key = if self.trims_keys { key.trim_ascii() } else { key };
        ensure!(
            !key.is_empty() || self.layout.key.is_none() || self.quotes_keys,
            "the key is empty"
        );
        rows.set_key(if self.is_export { formulas::unescape(key) } else { key })
    }
}
