//! Rows as bytes: in binary replies, and as the values that Redis holds.

use half::{bf16, f16};
use shardvec_protocol::Dtype;

/// A quantised row starts with its scale and its offset, as f32.
const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Packing {
    pub dtype: Dtype,
    pub dim: usize,
}

impl Packing {
    #[inline]
    pub fn row_bytes(self) -> usize {
        match self.dtype {
            Dtype::F32 => self.dim * 4,
            Dtype::F16 | Dtype::Bf16 => self.dim * 2,
            Dtype::Int8 => HEADER_BYTES + self.dim,
            Dtype::Int4 => HEADER_BYTES + self.dim.div_ceil(2),
        }
    }

    pub fn pack(self, row: &[f32], out: &mut Vec<u8>) {
        match self.dtype {
            Dtype::F32 => out.extend_from_slice(bytemuck::cast_slice(row)),
            Dtype::F16 => out.extend(row.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes())),
            Dtype::Bf16 => out.extend(row.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes())),
            Dtype::Int8 => {
                let level = quantise(row, 255.0, out);
                out.extend(row.iter().map(level));
            }
            Dtype::Int4 => {
                let level = quantise(row, 15.0, out);
                let byte = |pair: &[f32]| level(&pair[0]) | (pair.get(1).map_or(0, &level) << 4);
                out.extend(row.chunks(2).map(byte));
            }
        }
    }

    /// Reads values from column `first` on, out of the row that `bytes` starts with.
    #[inline(always)]
    pub fn unpack(self, bytes: &[u8], first: usize, out: &mut [f32]) {
        match self.dtype {
            Dtype::F32 => widen(bytes, first, out, f32::from_le_bytes),
            Dtype::F16 => widen(bytes, first, out, |bits| f16::from_le_bytes(bits).to_f32()),
            Dtype::Bf16 => widen(bytes, first, out, |bits| bf16::from_le_bytes(bits).to_f32()),
            Dtype::Int8 | Dtype::Int4 => {
                let (header, levels) = bytes.split_at(HEADER_BYTES);
                let [scale, offset]: [f32; 2] = bytemuck::pod_read_unaligned(header);
                let value = |level: u8| offset + scale * f32::from(level);
                if self.dtype == Dtype::Int8 {
                    return widen(levels, first, out, |[level]| value(level));
                }
                for (column, out) in (first..).zip(out) {
                    *out = value((levels[column / 2] >> (column % 2 * 4)) & 15);
                }
            }
        }
    }
}

/// The most that storing a value between -1 and 1 as this type changes it: half a step.
pub fn rounding_error(dtype: Dtype) -> f32 {
    match dtype {
        Dtype::F32 => 0.0,
        Dtype::F16 => f16::EPSILON.to_f32() / 4.0,
        Dtype::Bf16 => bf16::EPSILON.to_f32() / 4.0,
        // With a little room for the rounding of the scale itself.
        Dtype::Int8 => 1.01 / 255.0,
        Dtype::Int4 => 1.01 / 15.0,
    }
}

/// Writes the row's header, and returns the function from a value to its level.
fn quantise(row: &[f32], top: f32, out: &mut Vec<u8>) -> impl Fn(&f32) -> u8 + use<> {
    let low = row.iter().copied().fold(f32::INFINITY, f32::min);
    let high = row.iter().copied().fold(low, f32::max);
    let scale = (high - low) / top;
    out.extend_from_slice(bytemuck::bytes_of(&[scale, low]));
    move |value| ((value - low) / scale + 0.5) as u8
}

#[inline(always)]
fn widen<const N: usize>(
    bytes: &[u8],
    first: usize,
    out: &mut [f32],
    read: impl Fn([u8; N]) -> f32,
) {
    let elements = &bytes.as_chunks().0[first..first + out.len()];
    out.iter_mut().zip(elements).for_each(|(out, &element)| *out = read(element));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_reads_back_within_its_rounding_error() {
        let row = [-1.0, 0.999, 0.123_456, -0.777_777, 0.000_1];
        for dtype in [Dtype::F32, Dtype::F16, Dtype::Bf16, Dtype::Int8, Dtype::Int4] {
            let (packing, mut bytes, mut tail) = (Packing { dtype, dim: 5 }, Vec::new(), [0.0; 4]);
            packing.pack(&row, &mut bytes);
            assert_eq!(bytes.len(), packing.row_bytes());
            packing.unpack(&bytes, 1, &mut tail);
            for (got, sent) in tail.iter().zip(&row[1..]) {
                assert!((got - sent).abs() <= rounding_error(dtype), "{dtype}: {got} for {sent}");
            }
        }
    }
}
