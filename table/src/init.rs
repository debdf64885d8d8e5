//! The vector that a key starts from. Served and trained models depend on these exact bits, so the
//! generator is spelled out here, and its mathematics comes from `libm` rather than the platform.

use shardvec_protocol::Init;

use crate::Layout;

/// SplitMix64's output function.
#[inline(always)]
pub(crate) fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The `index`th 64 random bits of the stream that `seed` starts.
#[inline(always)]
pub(crate) fn draw(seed: u64, index: usize) -> u64 {
    mix(seed.wrapping_add((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// The low 24 bits as a number in `[0, 1)`.
#[inline(always)]
pub(crate) fn unit(bits: u64) -> f32 {
    (bits as i32 & 0xff_ffff) as f32 / 16_777_216.0
}

#[inline(always)]
fn fill(init: Init, id: u64, vector: &mut [f32]) {
    match init {
        Init::Constant { value } => vector.fill(value as f32),
        Init::Uniform { low, high, seed } => {
            let (stream, low, high) = (mix(draw(seed, 0) ^ id), low as f32, high as f32);
            for (column, value) in vector.iter_mut().enumerate() {
                *value = (low + (high - low) * unit(draw(stream, column))).min(high);
            }
        }
        // The Box-Muller transform.
        Init::Normal { std, seed } => {
            let stream = mix(draw(seed, 0) ^ id);
            for (index, pair) in vector.chunks_mut(2).enumerate() {
                let bits = draw(stream, index);
                let radius = std as f32 * (-2.0 * libm::logf(1.0 - unit(bits))).sqrt();
                let (sin, cos) = libm::sincosf(std::f32::consts::TAU * unit(bits >> 32));
                pair.copy_from_slice(&[radius * cos, radius * sin][..pair.len()]);
            }
        }
    }
}

/// Makes the rows that absent keys start from. Lookups and pushes both go through it, so that a
/// key reads the same before its first push as that push finds it.
pub(crate) struct Starter {
    init: Init,
    layout: Layout,
    vector: Vec<f32>,
    row: Vec<f32>,
}

impl Starter {
    pub fn new(init: Init, layout: Layout) -> Self {
        Self { init, layout, vector: vec![0.0; layout.dim], row: vec![0.0; layout.row_words()] }
    }

    pub fn row(&mut self, id: u64) -> &[u8] {
        crate::simd::vectorised!({
            fill(self.init, id, &mut self.vector);
            self.layout.encode_row(&self.vector, &mut self.row);
        });
        bytemuck::cast_slice(&self.row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(init: Init, id: u64, dim: usize) -> Vec<f32> {
        let mut vector = vec![0.0; dim];
        fill(init, id, &mut vector);
        vector
    }

    #[test]
    fn starting_vectors_never_change() {
        assert_eq!(
            vector(Init::Uniform { low: -1.0, high: 1.0, seed: 7 }, 42, 3),
            [-0.94892955, -0.65740323, -0.3866508]
        );
        assert_eq!(
            vector(Init::Normal { std: 2.0, seed: 7 }, 42, 3),
            [-0.09672276, -0.4444997, -1.1953449]
        );
    }

    #[test]
    fn draws_have_the_stated_mean_and_deviation() {
        let uniform = Init::Uniform { low: 1.0, high: 3.0, seed: 1 };
        let normal = Init::Normal { std: 0.5, seed: 1 };
        for (init, mean, deviation) in [(uniform, 2.0, 2.0 / 12f64.sqrt()), (normal, 0.0, 0.5)] {
            let draws = (0..10_000).flat_map(|id| vector(init, id, 5)).map(f64::from);
            let (sum, squares) = draws.fold((0.0, 0.0), |(sum, squares), value| {
                (sum + value, squares + (value - mean).powi(2))
            });
            assert!((sum / 50_000.0 - mean).abs() < 0.01);
            assert!(((squares / 50_000.0).sqrt() - deviation).abs() < 0.01);
        }
    }
}
