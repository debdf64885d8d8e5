//! Formats that store plain arrays of numbers.

mod choice;
mod element;
pub mod hugectr;
pub mod npy;
pub mod npz;
pub mod safetensors;
mod transpose;

use std::io;
use std::sync::Arc;

use shardvec_protocol::{KeyKind, Keys};

use self::element::{Element, Number};
use crate::block::{BLOCK_BYTES, Block, Blocks, Contents, KeyOrigin, Places};
use crate::block::{ROUNDED, blocks_from, check_dim, lazily};
use crate::error::{Result, Within, bail, ensure};
use crate::source::{Stream, read_up_to};

/// An array whose header has been read.
#[derive(Clone)]
pub struct Array {
    /// Where it is, for messages.
    pub place: Arc<str>,
    pub element: Element,
    pub shape: Vec<u64>,
    pub column_major: bool,
    /// Opens its values; the stream ends where they do.
    pub open: Arc<dyn Fn() -> io::Result<Stream> + Send + Sync>,
}

impl Array {
    /// Reads a matrix. A flat array is taken only if `--dim 1` says which way it lies.
    pub fn into_vectors(self, dim: Option<usize>) -> Result<Contents> {
        let (rows, dim) = match self.shape[..] {
            [rows, dim] => (rows, check_dim(dim)?),
            [rows] if dim == Some(1) => (rows, 1),
            _ => bail!("the shape is {:?}; expected two dimensions, rows and width", self.shape),
        };
        let element = self.element;
        ensure!(element.is_number(), "the values are {element}; expected numbers");
        let mut notes = Vec::new();
        if element.number == Number::Float && element.size == 8 {
            notes.push(ROUNDED.into());
        }
        let blocks = self.blocks(rows, dim, move |bytes| element.to_vectors(bytes, dim));
        Ok(Contents { dim, rows: Some(rows), keys: KeyOrigin::Absent, notes, blocks })
    }

    pub fn into_keys(self) -> Result<Contents> {
        let ([rows] | [rows, 1]) = self.shape[..] else {
            bail!("the keys have the shape {:?}; expected one dimension", self.shape)
        };
        let element = self.element;
        let kind = match element.number {
            Number::Unsigned if element.size == 8 => KeyKind::U64,
            Number::Signed | Number::Unsigned => KeyKind::I64,
            Number::Bytes | Number::Unicode => KeyKind::String,
            _ => bail!("the keys are {element}; expected integers or strings"),
        };
        let notes = vec![format!("keys: {}", self.place)];
        let blocks = self.blocks(rows, 1, move |bytes| match kind {
            KeyKind::String => element.to_strings(&bytes),
            _ => Block { keys: Keys::Ints(element.to_ids(bytes)), ..Block::default() },
        });
        Ok(Contents { dim: 0, rows: Some(rows), keys: KeyOrigin::Typed(kind), notes, blocks })
    }

    fn blocks(
        self,
        rows: u64,
        dim: usize,
        decode: impl Fn(Vec<u8>) -> Block + Send + 'static,
    ) -> Blocks {
        let Self { place, element, column_major, open, .. } = self;
        let row_bytes = dim * element.size;
        // Narrow elements grow when they become floats or keys.
        let step = BLOCK_BYTES.div_ceil(row_bytes.max(2 * dim + 8)) as u64;
        lazily(move || {
            let mut stream = open().within(&place)?;
            if column_major && dim > 1 {
                stream = transpose::by_rows(stream, rows, dim, element.size).within(&place)?;
            }
            let mut next = Some(0);
            Ok(blocks_from(place.clone(), move || {
                let Some(first) = next else { return Ok(None) };
                let count = step.min(rows - first) as usize;
                let bytes = read_up_to(&mut stream, count * row_bytes)?;
                let found = first + (bytes.len() / row_bytes) as u64;
                ensure!(
                    bytes.len() == count * row_bytes,
                    "the header promises {rows} rows, but the file ends after {found}"
                );
                next = (found < rows).then_some(found);
                // Reading on to the end is also what verifies the checksum of a packed file.
                ensure!(
                    next.is_some() || read_up_to(&mut stream, 1)?.is_empty(),
                    "the header promises {rows} rows, but more data follows them"
                );
                let (file, places) = (place.clone(), Places::RowsFrom(first));
                Ok(Some(Block { file, places, rows: count, ..decode(bytes) }))
            }))
        })
    }
}
