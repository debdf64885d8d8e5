//! .npy and safetensors, whose headers hold the number of rows.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use shardvec_protocol::{Batch, FloatType, KeyKind, Keys, quoted};

use super::output::Output;
use super::{Encoder, Schema};
use crate::arrays::npy::MAGIC;
use crate::error::{Result, Within, ensure};

/// Headers are padded to one length, whatever the number of rows.
const HEADER_BYTES: usize = 256;

pub struct Npy {
    vectors: Output,
    keys: Output,
    schema: Schema,
    /// numpy pads strings to the longest, so they wait here, each ended by a byte that UTF-8 lacks.
    strings: BufWriter<File>,
    longest: usize,
}

const STRING_END: u8 = 0xff;

impl Npy {
    pub fn new(mut vectors: Output, mut keys: Output, mut schema: Schema) -> Result<Self> {
        // numpy has no bf16, and f32 holds it exactly.
        if schema.dtype == FloatType::Bf16 {
            schema.dtype = FloatType::F32;
        }
        vectors.reserve(HEADER_BYTES as u64)?;
        keys.reserve(HEADER_BYTES as u64)?;
        Ok(Self { strings: BufWriter::new(keys.scratch()?), vectors, keys, schema, longest: 1 })
    }
}

impl Encoder for Npy {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        match &batch.keys {
            Keys::Ints(ids) => self.keys.write_all(bytemuck::cast_slice(ids))?,
            Keys::Strings(keys) => {
                for key in keys.iter() {
                    ensure!(
                        !key.ends_with('\0'),
                        "numpy cannot hold the key {}, which ends in a NUL",
                        quoted(key)
                    );
                    self.longest = self.longest.max(key.chars().count());
                    self.strings.write_all(key.as_bytes())?;
                    self.strings.write_all(&[STRING_END])?;
                }
            }
        }
        Ok(self.vectors.write_all(batch.vectors.to_dtype(self.schema.dtype).bytes())?)
    }

    fn finish(self: Box<Self>, rows: u64) -> Result<Vec<Output>> {
        let Self { vectors, mut keys, schema, strings, longest } = *self;
        let mut padded = BufWriter::with_capacity(1 << 20, &mut keys);
        for key in BufReader::new(rewound(strings)?).split(STRING_END) {
            let key = String::from_utf8(key?).within("a key")?;
            for unit in key.chars().chain(std::iter::repeat('\0')).take(longest) {
                padded.write_all(&u32::from(unit).to_le_bytes())?;
            }
        }
        padded.into_inner().map_err(std::io::Error::from)?;
        let key_type = match schema.kind {
            KeyKind::I64 => "i8".into(),
            KeyKind::U64 => "u8".into(),
            KeyKind::String => format!("U{longest}"),
        };
        let value_type = format!("f{}", schema.dtype.size());
        Ok(vec![
            with_npy_header(keys, &key_type, &format!("{rows},"))?,
            with_npy_header(vectors, &value_type, &format!("{rows}, {}", schema.dim))?,
        ])
    }
}

fn with_npy_header(output: Output, dtype: &str, shape: &str) -> Result<Output> {
    const LENGTH: usize = HEADER_BYTES - 10;
    let fields = format!("{{'descr': '<{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let text = format!("{fields:<0$}\n", LENGTH - 1);
    let header = [MAGIC, &[1, 0], &(LENGTH as u16).to_le_bytes(), text.as_bytes()].concat();
    output.with_head(&header[..], HEADER_BYTES as u64)
}

fn rewound(file: BufWriter<File>) -> std::io::Result<File> {
    let mut file = file.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// The ids come before the vectors, so that both are aligned for readers that map the file.
pub struct Safetensors {
    output: Output,
    schema: Schema,
    ids: BufWriter<File>,
}

impl Safetensors {
    pub fn new(mut output: Output, schema: Schema, expected_rows: u64) -> Result<Self> {
        ensure!(
            schema.kind != KeyKind::String,
            "safetensors cannot hold string keys; Parquet, .npy, CSV and JSON Lines can"
        );
        output.reserve(HEADER_BYTES as u64 + 8 * expected_rows)?;
        Ok(Self { ids: BufWriter::new(output.scratch()?), output, schema })
    }
}

impl Encoder for Safetensors {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        if let Keys::Ints(ids) = &batch.keys {
            self.ids.write_all(bytemuck::cast_slice(ids))?;
        }
        Ok(self.output.write_all(batch.vectors.bytes())?)
    }

    fn finish(self: Box<Self>, rows: u64) -> Result<Vec<Output>> {
        let (Schema { kind, dim, dtype }, rows) = (self.schema, rows as usize);
        let (ids_end, end) = (8 * rows, (8 + dim * dtype.size()) * rows);
        let id_type = if kind == KeyKind::U64 { Dtype::U64 } else { Dtype::I64 };
        let dtype = match dtype {
            FloatType::F32 => Dtype::F32,
            FloatType::F16 => Dtype::F16,
            FloatType::Bf16 => Dtype::BF16,
        };
        let tensors = vec![
            (
                "id".into(),
                TensorInfo { dtype: id_type, shape: vec![rows], data_offsets: (0, ids_end) },
            ),
            (
                "vector".into(),
                TensorInfo { dtype, shape: vec![rows, dim], data_offsets: (ids_end, end) },
            ),
        ];
        let metadata = Metadata::new(None, tensors).within("the header")?;
        let mut header = (HEADER_BYTES as u64 - 8).to_le_bytes().to_vec();
        serde_json::to_writer(&mut header, &metadata).within("the header")?;
        header.resize(HEADER_BYTES, b' ');
        let head = Read::chain(&header[..], rewound(self.ids)?);
        Ok(vec![self.output.with_head(head, (HEADER_BYTES + ids_end) as u64)?])
    }
}
