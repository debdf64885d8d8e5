//! HugeCTR's sparse model: a folder with 64-bit ids in `key` and f32 rows in `emb_vector`.

use std::io;
use std::sync::Arc;

use super::Array;
use super::element::{Element, Number};
use crate::ReadOptions;
use crate::block::{Contents, KeyOrigin};
use crate::error::{Result, Within, ensure};
use crate::source::{Listing, Source, Stream};

/// The keys and the vectors, if this is such a folder.
pub fn files(listing: &Listing) -> Option<Vec<Source>> {
    Some(vec![listing.find("key")?.clone(), listing.find("emb_vector")?.clone()])
}

pub fn read(keys: &Source, vectors: &Source, options: &ReadOptions) -> Result<Contents> {
    let rows = keys.size / 8;
    let dim = options.dim.map(|dim| dim as u64).or(vectors.size.checked_div(rows * 4)).unwrap_or(0);
    ensure!(
        keys.size.is_multiple_of(8)
            && rows.checked_mul(dim.saturating_mul(4)) == Some(vectors.size),
        "{} takes {} bytes and {} takes {}, which is not one row of {}f32 for each 8-byte key",
        keys.name,
        keys.size,
        vectors.name,
        vectors.size,
        options.dim.map(|dim| format!("{dim} ")).unwrap_or_default()
    );
    let matrix = whole(vectors, Element::little_endian(Number::Float, 4), vec![rows, dim]);
    let ids = whole(keys, Element::little_endian(Number::Signed, 8), vec![rows]);
    let contents = matrix.into_vectors(None).within(&vectors.name)?;
    Ok(Contents { keys: KeyOrigin::Apart(Box::new(ids.into_keys()?)), ..contents })
}

fn whole(file: &Source, element: Element, shape: Vec<u64>) -> Array {
    let source = file.clone();
    let open = move || -> io::Result<Stream> { Ok(Box::new(source.open()?)) };
    Array { place: file.name.clone(), element, shape, column_major: false, open: Arc::new(open) }
}
