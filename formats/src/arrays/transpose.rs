//! Arrays in Fortran order, which store each column whole.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use crate::error::{Result, ensure};
use crate::source::Stream;

const WINDOW_BYTES: usize = 16 << 20;

/// The same values, row after row. They pass through a temporary file, since a row is spread over
/// the whole stream, which may be packed or remote.
pub fn by_rows(mut columns: Stream, rows: u64, dim: usize, size: usize) -> Result<Stream> {
    let mut file = tempfile::tempfile()?;
    let found = io::copy(&mut columns, &mut file)?;
    let expected = u128::from(rows) * (dim * size) as u128;
    ensure!(
        u128::from(found) == expected,
        "the header promises {rows} rows, which take {expected} bytes, but there are {found}"
    );
    Ok(Box::new(ByRows { file, rows, dim, size, next_row: 0, window: io::Cursor::default() }))
}

struct ByRows {
    file: File,
    rows: u64,
    dim: usize,
    size: usize,
    next_row: u64,
    window: io::Cursor<Vec<u8>>,
}

impl ByRows {
    fn next_window(&mut self) -> io::Result<Vec<u8>> {
        let Self { dim, size, .. } = *self;
        let count = (self.rows - self.next_row).min((WINDOW_BYTES / (dim * size)) as u64) as usize;
        let (mut window, mut values) = (vec![0; count * dim * size], vec![0; count * size]);
        for column in 0..dim {
            let first = column as u64 * self.rows + self.next_row;
            self.file.read_exact_at(&mut values, first * size as u64)?;
            for (row, value) in window.chunks_exact_mut(dim * size).zip(values.chunks_exact(size)) {
                row[column * size..][..size].copy_from_slice(value);
            }
        }
        self.next_row += count as u64;
        Ok(window)
    }
}

impl Read for ByRows {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.window.position() == self.window.get_ref().len() as u64 {
            self.window = io::Cursor::new(self.next_window()?);
        }
        self.window.read(buffer)
    }
}
