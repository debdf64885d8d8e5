//! The formats that put one row after another: CSV, TSV, JSON Lines and word2vec.

use std::io::Write;
use std::ops::Range;

use flate2::Compression;
use flate2::write::GzEncoder;
use rayon::prelude::*;
use shardvec_protocol::json::write_floats;
use shardvec_protocol::{Batch, Key};

use super::Encoder;
use super::output::Output;
use crate::Format;
use crate::error::{Result, Within, ensure};
use crate::text::csv::{EXPORT_HEADER, formulas};

/// Each core prints about this many values at a time.
const PIECE_VALUES: usize = 64 << 10;

pub struct Lines {
    output: Output,
    style: Style,
}

#[derive(Clone, Copy)]
struct Style {
    format: Format,
    gzip: bool,
    dim: usize,
}

impl Lines {
    pub fn new(
        mut output: Output,
        format: Format,
        gzip: bool,
        dim: usize,
        expected_rows: u64,
    ) -> Result<Self> {
        let style = Style { format, gzip, dim };
        output.reserve(style.header(expected_rows)?.len() as u64)?;
        Ok(Self { output, style })
    }
}

impl Encoder for Lines {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        let (style, rows, step) =
            (self.style, batch.keys.len(), PIECE_VALUES.div_ceil(self.style.dim));
        let starts = (0..rows).into_par_iter().step_by(step);
        let pieces: Vec<_> =
            starts.map(|start| style.rows(batch, start..rows.min(start + step))).collect();
        pieces.into_iter().try_for_each(|piece| Ok(self.output.write_all(&piece?)?))
    }

    fn finish(self: Box<Self>, rows: u64) -> Result<Vec<Output>> {
        let header = self.style.header(rows)?;
        Ok(vec![self.output.with_head(&header[..], header.len() as u64)?])
    }
}

impl Style {
    fn header(self, rows: u64) -> Result<Vec<u8>> {
        self.packed(match self.format {
            Format::Csv => format!("{EXPORT_HEADER}\n").into(),
            Format::Tsv => format!("{}\n", EXPORT_HEADER.replace(',', "\t")).into(),
            Format::Jsonl => Vec::new(),
            _ => format!("{rows} {}\n", self.dim).into(),
        })
    }

    /// A gzip file may be many members in a row, so pieces are packed apart.
    fn packed(self, text: Vec<u8>) -> Result<Vec<u8>> {
        if !self.gzip {
            return Ok(text);
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
        encoder.write_all(&text)?;
        Ok(encoder.finish()?)
    }

    fn rows(self, batch: &Batch, rows: Range<usize>) -> Result<Vec<u8>> {
        let vectors = batch.vectors.slice(rows.clone());
        let values = vectors.to_f32();
        let mut text = Vec::with_capacity(values.len() * 13 + rows.len() * 48);
        for (row, vector) in rows.zip(values.chunks_exact(self.dim)) {
            let key = batch.keys.key(row, batch.kind);
            match self.format {
                Format::Csv => cells(&mut text, b',', &key, vector)?,
                Format::Tsv => cells(&mut text, b'\t', &key, vector)?,
                Format::Jsonl => object(&mut text, &key, vector)?,
                format => word(&mut text, &key, vector, format == Format::Word2vecBinary)?,
            }
            text.push(b'\n');
        }
        self.packed(text)
    }
}

/// A string key is always quoted, which is how `"7"` comes back as a string.
fn cells(text: &mut Vec<u8>, delimiter: u8, key: &Key, vector: &[f32]) -> Result<()> {
    match key {
        Key::Text(key) => {
            let escape = if formulas::needs_escape(key.as_bytes()) { "'" } else { "" };
            write!(text, "\"{escape}{}\"", key.replace('"', "\"\""))?
        }
        id => write!(text, "{id}")?,
    }
    text.extend([delimiter, b'"']);
    write_floats(text, vector);
    text.push(b'"');
    Ok(())
}

fn object(text: &mut Vec<u8>, key: &Key, vector: &[f32]) -> Result<()> {
    text.extend(b"{\"id\":");
    serde_json::to_writer(&mut *text, key).within(key)?;
    text.extend(b",\"vector\":");
    write_floats(text, vector);
    text.push(b'}');
    Ok(())
}

fn word(text: &mut Vec<u8>, key: &Key, vector: &[f32], binary: bool) -> Result<()> {
    match key {
        Key::Text(word) => {
            ensure!(
                !word.is_empty() && !word.contains([' ', '\n']),
                "word2vec cannot hold the key {key}, which is empty or has a space or a line break; \
                 Parquet, CSV and JSON Lines can"
            );
            text.extend(word.as_bytes());
        }
        id => write!(text, "{id}")?,
    }
    if binary {
        text.push(b' ');
        text.extend(bytemuck::cast_slice::<f32, u8>(vector));
        return Ok(());
    }
    // A JSON list, with spaces for its opening bracket and its commas.
    let start = text.len();
    write_floats(text, vector);
    text.pop();
    text[start..]
        .iter_mut()
        .for_each(|byte| *byte = if matches!(*byte, b'[' | b',') { b' ' } else { *byte });
    Ok(())
}
