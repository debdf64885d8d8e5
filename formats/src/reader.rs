//! Turns any format's blocks into batches: joins them to their keys and sorts out the bad rows.

use std::sync::Arc;

use serde::Serialize;
use shardvec_protocol::{Batch, Dtype, FloatType, KeyKind, Keys, Matrix, cast};

use crate::block::{Block, Blocks, Contents, Faults};
use crate::error::{Result, Within, bail, ensure, error};
use crate::keys::Keying;
use crate::source::{Listing, Source};
use crate::{Format, ReadOptions, format};

/// Opens a file, a folder or an `s3://` URL.
///
/// Where keys are text that may all be integers, this reads through them once to find out.
pub fn open(path: &str, options: &ReadOptions) -> Result<Reader> {
    let (format, files) = format::detect(&Listing::of(path)?, options)?;
    options.check(format).within(path)?;
    let Contents { dim, rows, keys, mut notes, blocks } = format.read(&files, options)?;
    if let Some(given) = options.dim {
        ensure!(dim == given, "{path}: the vectors have {dim} values each, but --dim is {given}");
    }
    let keying = Keying::new(path, keys, rows, options, &mut notes)?;
    files.iter().for_each(Source::restart_progress);
    Ok(Reader {
        path: path.into(),
        format,
        dim,
        expected_rows: rows,
        notes,
        files,
        blocks: Some(blocks),
        keying,
        storage: options.storage.unwrap_or_default(),
        skip_bad_rows: options.skip_bad_rows,
        started: false,
        rows_read: 0,
        skipped: Skipped::default(),
    })
}

/// The rows of a file, in its order, a few megabytes at a time.
///
/// There is at least one batch, and all have the same key kind, width and float type. Some faults
/// show only at the end, so the rows are to be trusted only once the iterator has ended.
pub struct Reader {
    path: Arc<str>,
    format: Format,
    dim: usize,
    expected_rows: Option<u64>,
    notes: Vec<String>,
    files: Vec<Source>,
    /// None after the end or an error.
    blocks: Option<Blocks>,
    keying: Keying,
    storage: Dtype,
    skip_bad_rows: bool,
    started: bool,
    rows_read: u64,
    skipped: Skipped,
}

/// The bad rows that were left out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Skipped {
    pub rows: u64,
    /// The place and the cause of the first few.
    pub examples: Vec<String>,
}

impl Reader {
    pub fn format(&self) -> Format {
        self.format
    }

    pub fn key_kind(&self) -> KeyKind {
        self.keying.kind
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    /// What was inferred about the file, in words.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn skipped(&self) -> &Skipped {
        &self.skipped
    }

    /// How much has been read, from 0 to 1.
    pub fn progress(&self) -> f64 {
        let (done, all) = match self.expected_rows {
            Some(rows) => (self.rows_read, rows),
            None => self
                .files
                .iter()
                .fold((0, 0), |(done, all), file| (done + file.bytes_read(), all + file.size)),
        };
        (done as f64 / all.max(1) as f64).min(1.0)
    }

    fn advance(&mut self) -> Result<Option<Batch>> {
        let Some(mut blocks) = self.blocks.take() else { return Ok(None) };
        while let Some(block) = blocks.next().transpose()? {
            // An array with no rows still has a float type to pass on.
            if block.rows > 0 || self.expected_rows == Some(0) {
                let batch = self.sift(block)?;
                self.blocks = Some(blocks);
                return Ok(Some(batch));
            }
        }
        self.finish()?;
        Ok(None)
    }

    fn finish(&mut self) -> Result<()> {
        let (path, found) = (&self.path, self.rows_read);
        if let Some(promised) = self.expected_rows.filter(|&rows| rows != found) {
            bail!("{path}: the header promises {promised} rows, but there are {found}");
        }
        self.keying.finish(found)?;
        if let Some(first) = self.skipped.examples.first().filter(|_| self.skipped.rows == found) {
            bail!("{path}: all {found} rows are bad, starting with {first}");
        }
        Ok(())
    }

    /// The good rows of a block.
    fn sift(&mut self, mut block: Block) -> Result<Batch> {
        let kind = self.keying.kind;
        let keyed = self.keying.keys_of(&mut block, self.rows_read)?;
        self.rows_read += block.rows as u64;
        let sound = block.faults.rows.is_empty() && keyed.faults.rows.is_empty();
        if sound && fits(&block.vectors, self.storage) {
            return Ok(Batch { kind, keys: keyed.keys, vectors: block.vectors });
        }

        let (mut kept, mut bytes) = (Vec::new(), Vec::new());
        let mut vectors = (0..block.vectors.rows()).map(|at| block.vectors.slice(at..at + 1));
        for row in 0..block.rows {
            let vector = block.faults.check(row).and_then(|()| {
                let vector = vectors.next().ok_or_else(|| error!("the vector is missing"))?;
                check_values(&vector, self.storage).map(|()| vector)
            });
            let vector = vector.map_err(|cause| block.blame(row, cause));
            match vector.and_then(|vector| keyed.faults.check(row).map(|()| vector)) {
                Ok(vector) => {
                    kept.push(row);
                    bytes.extend_from_slice(vector.bytes());
                }
                Err(error) if self.skip_bad_rows => self.skipped.add(error.0),
                Err(error) => bail!("{error} (--skip-bad-rows leaves such rows out)"),
            }
        }
        let vectors = Matrix::new(block.vectors.dtype(), self.dim, bytes.into());
        Ok(Batch { kind, keys: keyed.keys.select(kept), vectors: vectors.expect("whole rows") })
    }
}

impl Iterator for Reader {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let first = !std::mem::replace(&mut self.started, true);
        let empty = |reader: &Self| {
            let (kind, vectors) = (reader.key_kind(), Matrix::from_f32(reader.dim, Vec::new()));
            Ok(Batch { kind, keys: Keys::empty(kind), vectors })
        };
        self.advance().transpose().or_else(|| first.then(|| empty(self)))
    }
}

impl Skipped {
    fn add(&mut self, example: String) {
        self.rows += 1;
        if self.examples.len() < Faults::SHOWN {
            self.examples.push(example);
        }
    }
}

/// Whether every value is finite and within what `storage` holds.
///
/// Magnitudes order as their bits do, with NaN on top, which vectorises well.
fn fits(vectors: &Matrix, storage: Dtype) -> bool {
    let halves =
        || cast::<i16>(vectors.bytes()).iter().fold(0, |top, &bits| top.max(bits & i16::MAX));
    let largest = match vectors.dtype() {
        FloatType::F16 => half::f16::from_bits(halves() as u16).to_f32(),
        FloatType::Bf16 => half::bf16::from_bits(halves() as u16).to_f32(),
        FloatType::F32 => {
            let limit = storage.largest().to_bits() as i32;
            let values = cast::<i32>(vectors.bytes());
            return !values.iter().fold(false, |over, &bits| over | (bits & i32::MAX > limit));
        }
    };
    largest <= storage.largest()
}

fn check_values(vector: &Matrix, storage: Dtype) -> Result<()> {
    for &value in vector.to_f32().iter() {
        ensure!(value.is_finite(), "the vector holds {value}; expected finite numbers");
        ensure!(value.abs() <= storage.largest(), "the value {value:?} is too large for {storage}");
    }
    Ok(())
}
