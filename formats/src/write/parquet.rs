//! Parquet, with the columns `id` and `vector`: a list of f32, which every reader knows.

use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, FloatType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use shardvec_protocol::{Batch, KeyKind, Keys};

use super::output::Output;
use super::{Encoder, Schema};
use crate::error::{Result, error};

const GROUP_BYTES: usize = 64 << 20;

pub struct Parquet {
    writer: SerializedFileWriter<Output>,
    /// The next row group.
    batches: Vec<Batch>,
    bytes: usize,
}

impl Parquet {
    pub fn new(output: Output, schema: Schema) -> Result<Self> {
        let id = match schema.kind {
            KeyKind::I64 => "int64 id",
            KeyKind::U64 => "int64 id (INTEGER(64,false))",
            KeyKind::String => "binary id (STRING)",
        };
        let vector = "group vector (LIST) { repeated group list { required float element; } }";
        let schema =
            parse_message_type(&format!("message table {{ required {id}; required {vector} }}"))?;
        // Keys are distinct and weights are noise, so a dictionary helps neither.
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled("id".into(), EnabledStatistics::Chunk)
            .set_column_compression("id".into(), Compression::SNAPPY);
        let writer =
            SerializedFileWriter::new(output, Arc::new(schema), Arc::new(properties.build()))?;
        Ok(Self { writer, batches: Vec::new(), bytes: 0 })
    }

    fn write_group(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        self.bytes = 0;
        let mut group = self.writer.next_row_group()?;
        let mut ids = group.next_column()?.ok_or_else(|| error!("the schema has no ids"))?;
        for batch in &batches {
            match &batch.keys {
                Keys::Ints(keys) => {
                    ids.typed::<Int64Type>().write_batch(bytemuck::cast_slice(keys), None, None)?
                }
                Keys::Strings(keys) => {
                    let keys: Vec<ByteArray> = keys.iter().map(ByteArray::from).collect();
                    ids.typed::<ByteArrayType>().write_batch(&keys, None, None)?
                }
            };
        }
        ids.close()?;
        let mut vectors =
            group.next_column()?.ok_or_else(|| error!("the schema has no vectors"))?;
        for batch in &batches {
            let values = batch.vectors.to_f32();
            // Every value is present, and each row's first starts a list.
            let (definitions, mut repetitions) = (vec![1; values.len()], vec![1; values.len()]);
            repetitions.iter_mut().step_by(batch.vectors.dim()).for_each(|level| *level = 0);
            vectors.typed::<FloatType>().write_batch(
                &values,
                Some(&definitions),
                Some(&repetitions),
            )?;
        }
        vectors.close()?;
        group.close()?;
        Ok(())
    }
}

impl Encoder for Parquet {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.bytes += batch.vectors.bytes().len() + batch.keys.text_bytes() + 8 * batch.keys.len();
        self.batches.push(batch.clone());
        if self.bytes >= GROUP_BYTES { self.write_group() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>, _rows: u64) -> Result<Vec<Output>> {
        if self.bytes > 0 {
            self.write_group()?;
        }
        Ok(vec![self.writer.into_inner()?])
    }
}
