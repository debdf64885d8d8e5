//! Vectors with a column for each dimension.
//!
//! An open column holds a page and a dictionary, a few megabytes, and there may be thousands of
//! columns. So each is opened only while it fills its share of a window of rows.

use rayon::prelude::*;
use shardvec_protocol::{Matrix, quoted};

use super::leaf::Leaf;
use super::{Group, Vectors};
use crate::block::{Faults, Rows};
use crate::error::{Result, bail};

const WINDOW_VALUES: usize = 24 << 20;

/// Bounds what one column takes while it is decoded.
const MOST_WINDOW_ROWS: usize = 1 << 18;

/// Rows are put together this many at a time, which stay in the cache meanwhile.
const TILE_ROWS: usize = 64;

pub struct Spread {
    group: Group,
    leaves: Vec<usize>,
    next_row: usize,
    window: Window,
}

#[derive(Default)]
struct Window {
    rows: std::ops::Range<usize>,
    columns: Vec<Vec<f32>>,
}

impl Spread {
    pub fn new(group: &Group, leaves: &[usize]) -> Self {
        Self {
            group: group.clone(),
            leaves: leaves.to_vec(),
            next_row: 0,
            window: Window::default(),
        }
    }

    /// The window is a whole number of steps, so that no read straddles two.
    fn fill_window(&mut self, step: usize) -> Result<()> {
        self.window = Window::default();
        let most = (WINDOW_VALUES / self.leaves.len()).min(MOST_WINDOW_ROWS);
        let (first, rows) = (self.next_row, most.next_multiple_of(step));
        let rows = rows.min(self.group.rows() - first);
        let columns =
            self.leaves.par_iter().map(|&leaf| read_column(&self.group, leaf, first, rows));
        self.window =
            Window { rows: first..first + rows, columns: columns.collect::<Result<_>>()? };
        Ok(())
    }
}

/// NaNs with these bits stand in for what no f32 can say, until the row is put together.
const NULL: u32 = 0x7fc0_0a01;
const TOO_LARGE: u32 = 0x7fc0_0a02;

fn read_column(group: &Group, leaf: usize, first: usize, rows: usize) -> Result<Vec<f32>> {
    let mut column = Leaf::open(group, leaf)?;
    column.skip(first)?;
    let mut cells = column.read(rows, 1)?;
    if let Some(floats) = cells.take_even_floats(rows) {
        return Ok(floats);
    }
    let mut floats = Vec::with_capacity(rows);
    for row in 0..rows {
        if cells.append_floats(row, &mut floats).is_err() {
            // A value that is too large has been appended, as infinity.
            let mark = if floats.len() > row { TOO_LARGE } else { NULL };
            floats.truncate(row);
            floats.push(f32::from_bits(mark));
        }
    }
    Ok(floats)
}

impl Vectors for Spread {
    fn read(&mut self, count: usize) -> Result<(Matrix, Faults)> {
        if self.next_row + count > self.window.rows.end {
            self.fill_window(count)?;
        }
        let (dim, start) = (self.leaves.len(), self.next_row - self.window.rows.start);
        self.next_row += count;
        let mut values = vec![0.0; count * dim];
        for (tile, first) in values.chunks_mut(TILE_ROWS * dim).zip((start..).step_by(TILE_ROWS)) {
            for (at, column) in self.window.columns.iter().enumerate() {
                for (row, &value) in tile.chunks_exact_mut(dim).zip(&column[first..]) {
                    row[at] = value;
                }
            }
        }
        if !values.iter().fold(false, |any, value| any | value.is_nan()) {
            return Ok((Matrix::from_f32(dim, values), Faults::default()));
        }
        let (mut rows, schema) =
            (Rows::new(dim), self.group.metadata.file_metadata().schema_descr());
        for vector in values.chunks_exact(dim) {
            rows.add(|rows| {
                for (value, &leaf) in vector.iter().zip(&self.leaves) {
                    let name = || quoted(schema.column(leaf).name());
                    match value.to_bits() {
                        NULL => bail!("the value in column {} is null", name()),
                        TOO_LARGE => bail!("the value in column {} is too large for f32", name()),
                        _ => rows.values.push(*value),
                    }
                }
                Ok(())
            });
        }
        Ok(rows.into_vectors())
    }
}
