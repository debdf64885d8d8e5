//! Turning vectors into stored rows.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use shardvec_protocol::{
    Dtype, KeyKind, Keys, Matrix, Result, TableSpec, ensure, error, into_bytes,
};

use crate::simd::{first_beyond, vectorised};
use crate::{Layout, Rows};

impl Rows {
    /// Checks vectors against a table's spec and encodes them as fresh rows, less the padding id.
    pub fn encode(spec: &TableSpec, keys: Keys, vectors: &Matrix, stamp: u64) -> Result<Self> {
        Self::encode_measuring(spec, keys, vectors, stamp, None)
    }

    /// Like [`Self::encode`], and adds what the storage type loses to `distortion`.
    pub fn encode_measuring(
        spec: &TableSpec,
        mut keys: Keys,
        vectors: &Matrix,
        stamp: u64,
        distortion: Option<&mut Distortion>,
    ) -> Result<Self> {
        check_keys(spec, &mut keys)?;
        check_shape("vectors", vectors, keys.len(), "id", spec.dim)?;
        let (layout, values) = (Layout::of(spec), vectors.to_f32());
        if let Some(at) = first_beyond(&values, spec.dtype.largest()) {
            let (row, column) = (at / spec.dim, at % spec.dim);
            return Err(error!(
                ValueOutOfRange,
                "`vectors[{row}][{column}]`, of key {}, is {:?}; {} holds finite values up to {:?}",
                keys.key(row, spec.keys),
                values[at],
                spec.dtype,
                spec.dtype.largest()
            ));
        }

        let same_type = Dtype::from(vectors.dtype()) == spec.dtype;
        let data = if same_type && vectors.row_bytes() == layout.row_bytes() {
            vectors.bytes().clone()
        } else {
            let mut words = vec![0.0; keys.len() * layout.row_words()];
            vectorised!(layout.encode_all(&values, &mut words));
            into_bytes(words)
        };
        if let Some(distortion) = distortion {
            distortion.values += values.len() as u64;
            if !same_type && spec.dtype != Dtype::F32 {
                vectorised!(distortion.measure(&layout, &values, &data));
            }
        }

        Ok(Self { stamps: vec![stamp; keys.len()], keys, data }.without_padding(spec))
    }

    pub fn without_padding(self, spec: &TableSpec) -> Self {
        let Some(padding) = &spec.padding_id else { return self };
        let kept: Vec<u32> =
            (0..self.len() as u32).filter(|&at| !self.keys.is(at as usize, padding)).collect();
        if kept.len() == self.len() { self } else { self.select(&kept) }
    }
}

/// Reads keys as the table's kind, and holds them to its height. The padding id may lie outside.
pub fn check_keys(spec: &TableSpec, keys: &mut Keys) -> Result<()> {
    keys.convert(spec.keys)?;
    let (Some(height), Keys::Ints(ids)) = (spec.height, &*keys) else { return Ok(()) };
    let is_padding = |at| spec.padding_id.as_ref().is_some_and(|padding| keys.is(at, padding));
    match (0..ids.len()).find(|&at| ids[at] >= height && !is_padding(at)) {
        Some(at) => Err(error!(
            IdOutOfRange,
            "`ids[{at}]` is {}; the table's height is {height}, so expected 0 to {}",
            keys.key(at, spec.keys),
            shardvec_protocol::Key::from_id(height - 1, KeyKind::U64)
        )),
        None => Ok(()),
    }
}

/// Checks that `matrix` has one row of `dim` for each of `rows` ids or bags (`unit`).
pub(crate) fn check_shape(
    field: &str,
    matrix: &Matrix,
    rows: usize,
    unit: &str,
    dim: usize,
) -> Result<()> {
    ensure!(
        matrix.rows() == rows,
        BadRequest,
        "`{field}` has {} rows; expected {rows}, one for each {unit}",
        matrix.rows()
    );
    ensure!(
        rows == 0 || matrix.dim() == dim,
        BadRequest,
        "`{field}` has rows of {} values; expected {dim}, the table's `dim`",
        matrix.dim()
    );
    Ok(())
}

impl Layout {
    #[inline(always)]
    fn encode_all(&self, values: &[f32], rows: &mut [f32]) {
        for (vector, row) in values.chunks(self.dim).zip(rows.chunks_mut(self.row_words())) {
            self.encode_row(vector, row);
        }
    }

    /// Fills a row that has never been trained.
    #[inline(always)]
    pub(crate) fn encode_row(&self, vector: &[f32], row: &mut [f32]) {
        let (weights, rest) = row.split_at_mut(self.weight_words);
        self.encode_weights(vector, weights);
        if let [state @ .., updates, decayed] = rest {
            state.fill(self.initial_state);
            // The write that makes a row counts, so that `shrink` spares it for a while.
            (*updates, *decayed) = (f32::from_bits(0), 1.0);
        }
    }

    /// Rounds to the nearest value that can be stored.
    #[inline(always)]
    pub(crate) fn encode_weights(&self, vector: &[f32], words: &mut [f32]) {
        match self.dtype {
            Dtype::F32 => words.copy_from_slice(vector),
            Dtype::F16 => {
                bytemuck::cast_slice_mut::<_, f16>(words)[..self.dim]
                    .convert_from_f32_slice(vector);
            }
            Dtype::Bf16 => {
                for (weight, &value) in bytemuck::cast_slice_mut(words).iter_mut().zip(vector) {
                    *weight = bf16::from_f32(value);
                }
            }
            Dtype::Int8 => {
                let (codes, code) = start_quantised(vector, words, 255.0);
                for (byte, &value) in codes.iter_mut().zip(vector) {
                    *byte = code(value);
                }
            }
            Dtype::Int4 => {
                let (codes, code) = start_quantised(vector, words, 15.0);
                let (low, high) = vector.split_at(self.dim.div_ceil(2));
                for (pair, &value) in codes.iter_mut().zip(low) {
                    *pair = code(value);
                }
                for (pair, &value) in codes.iter_mut().zip(high) {
                    *pair |= code(value) << 4;
                }
            }
        }
    }
}

/// Stores the scale and offset that spread `vector` over codes `0..=top`. Returns the room for the
/// codes, and the function that gives them.
#[inline(always)]
fn start_quantised<'a>(
    vector: &[f32],
    words: &'a mut [f32],
    top: f32,
) -> (&'a mut [u8], impl Fn(f32) -> u8 + use<>) {
    // Compared as integers, which the compiler may reorder into vectors.
    let ordered = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
    let (mut low, mut high) = (i32::MAX, i32::MIN);
    for value in vector {
        let rank = ordered(value.to_bits() as i32);
        (low, high) = (low.min(rank), high.max(rank));
    }
    let [offset, high] = [low, high].map(|rank| f32::from_bits(ordered(rank) as u32));
    let scale = (high - offset) / top;
    (words[0], words[1]) = (scale, offset);
    let step = if scale > 0.0 { scale } else { 1.0 };
    // Adding 2^23 leaves the nearest integer in the low bits.
    let code = move |value: f32| (((value - offset) / step).min(top) + 8_388_608.0).to_bits() as u8;
    (bytemuck::cast_slice_mut(&mut words[2..]), code)
}

/// How far stored values are from the values given.
#[derive(Debug, Clone, Copy, Default)]
pub struct Distortion {
    values: u64,
    largest: f32,
    squares: f64,
}

impl Distortion {
    pub fn max_error(&self) -> f64 {
        self.largest.into()
    }

    pub fn rms_error(&self) -> f64 {
        (self.squares / self.values.max(1) as f64).sqrt()
    }

    #[inline(always)]
    fn measure(&mut self, layout: &Layout, values: &[f32], rows: &[u8]) {
        let mut errors = vec![0.0; layout.dim];
        let (mut squares, mut largest) = (vec![0.0; layout.dim], 0);
        for (vector, row) in values.chunks(layout.dim).zip(rows.chunks(layout.row_bytes())) {
            errors.copy_from_slice(vector);
            layout.fold(row, &mut errors, |given, stored| (given - stored).abs());
            for (square, &error) in squares.iter_mut().zip(&errors) {
                *square += f64::from(error) * f64::from(error);
                largest = largest.max(error.to_bits());
            }
        }
        self.largest = self.largest.max(f32::from_bits(largest));
        self.squares += squares.iter().sum::<f64>();
    }
}
