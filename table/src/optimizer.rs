//! One optimizer step on one row.

use shardvec_protocol::{
    Adagrad, Adam, Dtype, Ftrl, Optimizer, Result, Rule, Sgd, TableSpec, ensure, error,
};

use crate::init::{Starter, draw, mix, unit};
use crate::simd::{all_within, vectorised};
use crate::{Gradients, Layout};

/// The optimizer step of one push, which gathers the rows that result.
pub struct Step {
    optimizer: Optimizer,
    lr: f64,
    clamp: Option<[f32; 2]>,
    layout: Layout,
    half_life_seconds: f64,
    starter: Starter,
    weights: Vec<f32>,
    grad: Vec<f32>,
    rows: Vec<f32>,
    /// Rows in which a result had to be held to what its type can store.
    pub saturated: u64,
}

impl Step {
    /// Fails if the table cannot be trained, or not at this learning rate.
    pub fn new(spec: &TableSpec, lr: Option<f64>) -> Result<Self> {
        let (Some(optimizer), Some(init)) = (spec.optimizer, spec.init) else {
            return Err(error!(
                BadRequest,
                "the table has no `optimizer`, so it takes no push; create it with one, or upsert"
            ));
        };
        ensure!(
            !spec.dtype.is_quantised(),
            BadRequest,
            "the table's `dtype` is {}, whose steps are too coarse to train: small updates would \
             vanish. Train in f32, f16 or bf16, and quantise on import",
            spec.dtype
        );
        let lr = lr.unwrap_or(optimizer.learning_rate());
        optimizer.check_lr("lr", lr)?;
        let layout = Layout::of(spec);
        Ok(Self {
            optimizer,
            lr,
            clamp: optimizer.clamp.map(|range| storable_range(range, spec.dtype)),
            layout,
            half_life_seconds: spec.half_life_seconds,
            starter: Starter::new(init, layout),
            weights: vec![0.0; spec.dim],
            grad: vec![0.0; spec.dim],
            rows: Vec::new(),
            saturated: 0,
        })
    }

    pub fn learning_rate(&self) -> f64 {
        self.lr
    }

    pub fn expect_rows(&mut self, rows: usize) {
        self.rows.reserve_exact(rows * self.layout.row_words());
    }

    /// Adds the row that results from one gradient. `old` is the key's row and its age in
    /// microseconds; a key without one starts from `init`.
    pub fn apply(&mut self, id: u64, old: Option<(&[u8], u64)>, grad: &[f32]) {
        let start = self.rows.len();
        let (row, carried) = match old {
            Some((row, age)) => (row, decayed_updates(row, age, self.half_life_seconds)),
            None => (self.starter.row(id), 0.0),
        };
        self.rows.extend_from_slice(&shardvec_protocol::cast(row));
        vectorised!(self.update(start, id, grad, carried));
    }

    /// The rows, in the order that they were stepped.
    pub fn into_rows(self) -> bytes::Bytes {
        shardvec_protocol::into_bytes(self.rows)
    }

    #[inline(always)]
    fn update(&mut self, start: usize, id: u64, grad: &[f32], carried: f32) {
        let Self { optimizer, layout, lr, .. } = *self;
        let (stored, [state @ .., updates, decayed]) =
            self.rows[start..].split_at_mut(layout.weight_words)
        else {
            unreachable!("a trainable row ends in its counters")
        };
        let step = updates.to_bits().saturating_add(1);
        (*updates, *decayed) = (f32::from_bits(step), carried + 1.0);

        let weights = if layout.dtype == Dtype::F32 {
            &mut *stored
        } else {
            layout.decode(bytemuck::cast_slice(stored), &mut self.weights);
            &mut self.weights[..]
        };
        let mut saturated = false;
        let mut grad = grad;
        if optimizer.weight_decay > 0.0 {
            // `add` goes up its input where the others go down, and decay must still shrink.
            let sign = if matches!(optimizer.rule, Rule::Add {}) { -1.0 } else { 1.0 };
            let decay = sign * optimizer.weight_decay as f32;
            for ((total, grad), weight) in self.grad.iter_mut().zip(grad).zip(&*weights) {
                *total = grad + decay * weight;
            }
            saturated |= saturate(&mut self.grad, Gradients::LARGEST);
            grad = &self.grad;
        }

        match optimizer.rule {
            Rule::Add {} => descend(weights, grad, -lr as f32),
            Rule::Sgd(settings) => sgd(settings, lr as f32, step, weights, state, grad),
            Rule::Adagrad(settings) => adagrad(settings, lr, step, weights, state, grad),
            Rule::RowwiseAdagrad(settings) => rowwise(settings, lr, step, weights, state, grad),
            Rule::Adam(settings) => adam(settings, lr, step, weights, state, grad),
            Rule::Ftrl(settings) => ftrl(settings, lr as f32, weights, state, grad),
        }

        if let Some([low, high]) = self.clamp {
            weights.iter_mut().for_each(|weight| *weight = weight.clamp(low, high));
        }
        saturated |= saturate(weights, layout.dtype.largest()) | saturate(state, f32::MAX);
        self.saturated += u64::from(saturated);
        if layout.dtype != Dtype::F32 {
            round_stochastically(
                &mut self.weights,
                layout.dtype,
                mix(draw(id, 0) ^ u64::from(step)),
            );
            layout.encode_weights(&self.weights, stored);
        }
    }
}

/// A trainable row's count of updates, each halved for every half-life since it happened.
pub fn decayed_updates(row: &[u8], age_micros: u64, half_life_seconds: f64) -> f32 {
    let count = f32::from_le_bytes(*row.last_chunk().expect("a trainable row ends in this count"));
    count * (age_micros as f32 / (-1e6 * half_life_seconds as f32)).exp2()
}

#[inline(always)]
fn descend(weights: &mut [f32], direction: &[f32], rate: f32) {
    for (weight, direction) in weights.iter_mut().zip(direction) {
        *weight -= rate * direction;
    }
}

#[inline(always)]
fn sgd(settings: Sgd, lr: f32, step: u32, weights: &mut [f32], velocity: &mut [f32], grad: &[f32]) {
    if velocity.is_empty() {
        return descend(weights, grad, lr);
    }
    let momentum = settings.momentum as f32;
    // PyTorch does not dampen the first step.
    let kept = if step == 1 { 1.0 } else { (1.0 - settings.dampening) as f32 };
    for ((weight, velocity), &grad) in weights.iter_mut().zip(velocity).zip(grad) {
        *velocity = momentum * *velocity + kept * grad;
        *weight -= lr * if settings.nesterov { grad + momentum * *velocity } else { *velocity };
    }
}

#[inline(always)]
fn decayed_rate(settings: Adagrad, lr: f64, step: u32) -> f32 {
    (lr / (1.0 + f64::from(step - 1) * settings.lr_decay)) as f32
}

#[inline(always)]
fn adagrad(
    settings: Adagrad,
    lr: f64,
    step: u32,
    weights: &mut [f32],
    sums: &mut [f32],
    grad: &[f32],
) {
    let (rate, eps) = (decayed_rate(settings, lr, step), settings.eps as f32);
    for ((weight, sum), &grad) in weights.iter_mut().zip(sums).zip(grad) {
        *sum += grad * grad;
        *weight -= rate * (grad / (sum.sqrt() + eps));
    }
}

#[inline(always)]
fn rowwise(
    settings: Adagrad,
    lr: f64,
    step: u32,
    weights: &mut [f32],
    sum: &mut [f32],
    grad: &[f32],
) {
    // Sixteen running sums, added in a fixed order: fast, and the same bits on every CPU.
    let (blocks, rest) = grad.as_chunks::<16>();
    let mut lanes = [0.0f32; 16];
    for block in blocks {
        (0..16).for_each(|lane| lanes[lane] += block[lane] * block[lane]);
    }
    lanes.iter_mut().zip(rest).for_each(|(lane, grad)| *lane += grad * grad);
    for width in [8, 4, 2, 1] {
        (0..width).for_each(|lane| lanes[lane] += lanes[lane + width]);
    }
    sum[0] += lanes[0] / grad.len() as f32;
    let rate = decayed_rate(settings, lr, step) / (sum[0].sqrt() + settings.eps as f32);
    descend(weights, grad, rate.min(f32::MAX));
}

/// As PyTorch's SparseAdam, with the bias correction counting this row's own steps.
#[inline(always)]
fn adam(
    settings: Adam,
    lr: f64,
    step: u32,
    weights: &mut [f32],
    moments: &mut [f32],
    grad: &[f32],
) {
    let [bias1, bias2] = settings.betas.map(|beta| 1.0 - power(beta, step));
    let [gain1, gain2] = settings.betas.map(|beta| (1.0 - beta) as f32);
    let (rate, eps) = ((lr * bias2.sqrt() / bias1) as f32, settings.eps as f32);
    let (means, squares) = moments.split_at_mut(weights.len());
    for (((weight, mean), square), &grad) in weights.iter_mut().zip(means).zip(squares).zip(grad) {
        *mean += gain1 * (grad - *mean);
        *square += gain2 * (grad * grad - *square);
        *weight -= rate * (*mean / (square.sqrt() + eps));
    }
}

/// By squaring; `powi` may round differently from one platform to the next.
#[inline(always)]
fn power(mut base: f64, mut exponent: u32) -> f64 {
    let mut result = 1.0;
    while exponent > 0 {
        if exponent % 2 == 1 {
            result *= base;
        }
        (base, exponent) = (base * base, exponent / 2);
    }
    result
}

#[inline(always)]
fn ftrl(settings: Ftrl, lr: f32, weights: &mut [f32], state: &mut [f32], grad: &[f32]) {
    let [beta, l1, l2] = [settings.beta, settings.l1, settings.l2].map(|setting| setting as f32);
    let (zs, ns) = state.split_at_mut(weights.len());
    for (((weight, z), n), &grad) in weights.iter_mut().zip(zs).zip(ns).zip(grad) {
        let before = n.sqrt();
        *n += grad * grad;
        let after = n.sqrt();
        *z += grad - (after - before) / lr * *weight;
        *weight =
            if z.abs() <= l1 { 0.0 } else { (l1.copysign(*z) - *z) / ((beta + after) / lr + l2) };
    }
}

/// Holds values to `largest`, and says whether any was beyond it. Infinities that met became NaN,
/// and become zero.
#[inline(always)]
fn saturate(values: &mut [f32], largest: f32) -> bool {
    if all_within(values, largest) {
        return false;
    }
    for value in values {
        *value = if value.is_nan() { 0.0 } else { value.clamp(-largest, largest) };
    }
    true
}

/// Draws a range in to values that `dtype` stores, so that rounding cannot leave it. A range that
/// holds no such value is left as it is.
fn storable_range(range: [f64; 2], dtype: Dtype) -> [f32; 2] {
    let [low, high] = range.map(|end| end as f32);
    if dtype == Dtype::F32 {
        return [low, high];
    }
    let neighbours = |end: f32| [0, u64::MAX].map(|noise| round(end, dtype, noise));
    let ([a, b], [c, d]) = (neighbours(low), neighbours(high));
    if a.max(b) <= c.min(d) { [a.max(b), c.min(d)] } else { [low, high] }
}

/// Rounds each weight to one of its two neighbours in `dtype`, the nearer one more often, so that
/// updates too small for the type still add up on average.
#[inline(always)]
fn round_stochastically(weights: &mut [f32], dtype: Dtype, seed: u64) {
    for (column, weight) in weights.iter_mut().enumerate() {
        *weight = round(*weight, dtype, draw(seed, column));
    }
}

/// No noise gives one neighbour and all ones the other; a value that `dtype` stores never moves.
#[inline(always)]
fn round(weight: f32, dtype: Dtype, noise: u64) -> f32 {
    if dtype == Dtype::F16 && weight.abs() < half::f16::MIN_POSITIVE.to_f32_const() {
        // Down here f16 has even steps of 2^-24.
        let steps = weight * 16_777_216.0;
        let up = unit(noise) < steps - steps.floor();
        return (steps.floor() + f32::from(u8::from(up))) / 16_777_216.0;
    }
    let dropped_bits: u32 = if dtype == Dtype::F16 { (1 << 13) - 1 } else { (1 << 16) - 1 };
    f32::from_bits((weight.to_bits() + (noise as u32 & dropped_bits)) & !dropped_bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_moves_a_value_that_f16_stores() {
        for half in (0..=u16::MAX).map(half::f16::from_bits).filter(|half| half.is_finite()) {
            let rounded = [0, u64::MAX].map(|noise| round(half.to_f32(), Dtype::F16, noise));
            assert_eq!(rounded, [half.to_f32(); 2]);
        }
    }
}
