//! One stored column of one row group.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use half::f16;
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::ColumnDescPtr;

use super::cells::{Cells, Levels, Values};
use super::{Group, schema};
use crate::error::{Result, bail, ensure};
use crate::source::{Cursor, read_up_to};

/// All of a column's pages go through one cursor, which can then read ahead in an object store.
#[derive(Clone)]
pub struct Input {
    cursor: Arc<Mutex<Cursor>>,
    size: u64,
    position: u64,
}

impl Input {
    pub fn new(file: &Cursor) -> Self {
        Self { cursor: Arc::new(Mutex::new(file.at(0))), size: file.size(), position: 0 }
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut cursor = self.cursor.lock().unwrap_or_else(PoisonError::into_inner);
        cursor.seek(SeekFrom::Start(self.position))?;
        cursor.read(buffer).inspect(|&count| self.position += count as u64)
    }
}

impl Length for Input {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Input {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> ParquetResult<Self::T> {
        Ok(BufReader::with_capacity(512, Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, position: u64, length: usize) -> ParquetResult<Bytes> {
        if position.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF(format!(
                "{length} bytes at {position} lie past the end"
            )));
        }
        Ok(read_up_to(&mut Self { position, ..self.clone() }, length)?.into())
    }
}

pub struct Leaf {
    reader: ColumnReader,
    column: ColumnDescPtr,
}

impl Leaf {
    pub fn open(group: &Group, leaf: usize) -> Result<Self> {
        let chunk = group.metadata.row_group(group.index).column(leaf);
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        ensure!(start >= 0 && chunk.compressed_size() >= 0, "the footer is damaged");
        let input = Arc::new(Input::new(&group.file));
        let pages = SerializedPageReader::new(input, chunk, group.rows(), None)?;
        let column = chunk.column_descr_ptr();
        Ok(Self { reader: get_column_reader(column.clone(), Box::new(pages)), column })
    }

    /// Passes over rows of a column of numbers.
    pub fn skip(&mut self, rows: usize) -> Result<()> {
        match &mut self.reader {
            ColumnReader::Int32ColumnReader(reader) => reader.skip_records(rows)?,
            ColumnReader::Int64ColumnReader(reader) => reader.skip_records(rows)?,
            ColumnReader::FloatColumnReader(reader) => reader.skip_records(rows)?,
            ColumnReader::DoubleColumnReader(reader) => reader.skip_records(rows)?,
            ColumnReader::FixedLenByteArrayColumnReader(reader) => reader.skip_records(rows)?,
            _ => bail!("the column does not hold numbers"),
        };
        Ok(())
    }

    /// Reads rows of about `width` values each.
    pub fn read(&mut self, rows: usize, width: usize) -> Result<Cells> {
        let (values, levels) = self.read_levels(rows, width)?;
        Cells::new(values, &levels, &self.column)
    }

    fn read_levels(&mut self, rows: usize, width: usize) -> Result<(Values, Levels)> {
        let mut levels = Levels::new(rows, width);
        let is_unsigned = schema::is_unsigned(&self.column);
        let values = match &mut self.reader {
            ColumnReader::Int32ColumnReader(reader) => {
                let widen =
                    |value: i32| if is_unsigned { i64::from(value as u32) } else { value.into() };
                Values::Integers(levels.read(reader)?.into_iter().map(widen).collect())
            }
            ColumnReader::Int64ColumnReader(reader) => Values::Integers(levels.read(reader)?),
            ColumnReader::FloatColumnReader(reader) => Values::Singles(levels.read(reader)?),
            ColumnReader::DoubleColumnReader(reader) => Values::Doubles(levels.read(reader)?),
            ColumnReader::ByteArrayColumnReader(reader) => Values::Bytes(levels.read(reader)?),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                let items = levels.read(reader)?.into_iter();
                if schema::is_half(&self.column) {
                    let half = |bytes: &[u8]| {
                        f16::from_le_bytes(*bytes.first_chunk().unwrap_or(&[0xff; 2]))
                    };
                    Values::Singles(items.map(|item| half(item.data()).to_f32()).collect())
                } else {
                    Values::Bytes(items.map(|item| uuid(item.data()).into_bytes().into()).collect())
                }
            }
            _ => bail!("the column holds neither numbers nor strings"),
        };
        Ok((values, levels))
    }
}

fn uuid(bytes: &[u8]) -> String {
    let digits =
        |(at, byte)| format!("{}{byte:02x}", if [4, 6, 8, 10].contains(&at) { "-" } else { "" });
    bytes.iter().enumerate().map(digits).collect()
}
