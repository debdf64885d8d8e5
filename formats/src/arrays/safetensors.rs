//! safetensors: one file, or several behind an index.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;
use shardvec_protocol::quoted;

use super::element::{Element, Number};
use super::{Array, choice};
use crate::ReadOptions;
use crate::block::Contents;
use crate::error::{Result, Within, ensure};
use crate::source::{Source, Stream};

pub const INDEX_ENDING: &str = ".safetensors.index.json";

/// Enough for 100,000 tensors.
const MAX_HEADER_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Index {
    /// Each tensor's file.
    weight_map: BTreeMap<String, String>,
}

pub fn read(file: &Source, options: &ReadOptions) -> Result<Contents> {
    let is_index = file.name.ends_with(".json");
    choice::choose(if is_index { indexed(file, options)? } else { tensors(file)? }, options)
}

fn indexed(index: &Source, options: &ReadOptions) -> Result<Vec<(String, Array)>> {
    let text = BufReader::new(index.open()?.take(4 * MAX_HEADER_BYTES));
    let Index { weight_map } = serde_json::from_reader(text).within("the index")?;
    // People download only the part that holds the tensor they want.
    let needed = options.tensor.as_ref().and_then(|tensor| weight_map.get(tensor));
    let mut all = Vec::new();
    for name in weight_map.values().collect::<BTreeSet<_>>() {
        ensure!(
            !name.starts_with('/') && !name.split('/').any(|part| part == ".."),
            "the index names {}, which is outside its folder",
            quoted(name)
        );
        let file = match needed {
            Some(needed) if needed != name => Source::if_present(&index.sibling(name))?,
            _ => Some(Source::at(&index.sibling(name))?),
        };
        let found = file.map(|file| tensors(&file).within(quoted(name))).transpose()?;
        let is_listed = |(tensor, _): &(String, Array)| weight_map.get(tensor) == Some(name);
        all.extend(found.into_iter().flatten().filter(is_listed));
    }
    Ok(all)
}

fn tensors(file: &Source) -> Result<Vec<(String, Array)>> {
    let (mut cursor, mut length) = (file.open()?, [0; 8]);
    cursor.read_exact(&mut length).within("the header")?;
    let (length, size) = (u64::from_le_bytes(length), file.size);
    ensure!(
        length <= MAX_HEADER_BYTES.min(size - 8),
        "the header claims to take {length} of the file's {size} bytes; \
         the file is damaged, or not safetensors"
    );
    let text = BufReader::new(cursor.take(length));
    let header: Metadata = serde_json::from_reader(text).within("the header is damaged")?;
    let (promised, found) = (header.data_len() as u64, size - 8 - length);
    ensure!(
        promised == found,
        "the header promises {promised} bytes of data, but there are {found}"
    );

    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let (source, (start, end)) = (file.clone(), info.data_offsets);
        let open = move || -> io::Result<Stream> {
            Ok(Box::new(source.open()?.at(8 + length + start as u64).take((end - start) as u64)))
        };
        let array = Array {
            place: format!("{}: tensor {}", file.name, quoted(&name)).into(),
            element: element(info.dtype),
            shape: info.shape.iter().map(|&size| size as u64).collect(),
            column_major: false,
            open: Arc::new(open),
        };
        (name, array)
    });
    Ok(tensors.collect())
}

fn element(dtype: Dtype) -> Element {
    let number = match dtype {
        Dtype::F16 | Dtype::F32 | Dtype::F64 => Number::Float,
        Dtype::BF16 => Number::Bfloat,
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => Number::Signed,
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Number::Unsigned,
        _ => Number::Other,
    };
    Element::little_endian(number, dtype.bitsize() / 8)
}
