use std::borrow::Cow;

use bytemuck::Pod;
use bytes::Bytes;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// A type in which vectors travel.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FloatType {
    #[default]
    F32,
    F16,
    Bf16,
}

impl FloatType {
    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// Rows of floats, packed little-endian. Cloning shares the bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Matrix {
    dtype: FloatType,
    dim: usize,
    bytes: Bytes,
}

impl Matrix {
    /// `None` unless `bytes` is a whole number of rows. A width of 0 goes with no rows.
    pub fn new(dtype: FloatType, dim: usize, bytes: Bytes) -> Option<Self> {
        let row_bytes = dim.checked_mul(dtype.size())?;
        bytes.len().is_multiple_of(row_bytes).then_some(Self { dtype, dim, bytes })
    }

    /// # Panics
    /// If `values` is not a whole number of rows.
    pub fn from_f32(dim: usize, values: Vec<f32>) -> Self {
        Self::new(FloatType::F32, dim, into_bytes(values)).expect("a whole number of rows")
    }

    pub fn dtype(&self) -> FloatType {
        self.dtype
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    pub fn rows(&self) -> usize {
        self.bytes.len().checked_div(self.row_bytes()).unwrap_or(0)
    }

    pub fn row_bytes(&self) -> usize {
        self.dim * self.dtype.size()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        let bytes = self.bytes.slice(rows.start * self.row_bytes()..rows.end * self.row_bytes());
        Self { bytes, ..*self }
    }

    /// All values, row after row. Aligned f32 is not copied.
    pub fn to_f32(&self) -> Cow<'_, [f32]> {
        match self.dtype {
            FloatType::F32 => cast(&self.bytes),
            FloatType::F16 => cast::<f16>(&self.bytes).to_f32_vec().into(),
            FloatType::Bf16 => {
                let widen = |&bits: &u16| f32::from_bits(u32::from(bits) << 16);
                cast::<u16>(&self.bytes).iter().map(widen).collect()
            }
        }
    }

    /// Rounds to the nearest value of another type; what it cannot hold becomes infinity.
    pub fn to_dtype(&self, dtype: FloatType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        let values = self.to_f32();
        let bytes = match dtype {
            FloatType::F32 => into_bytes(values.into_owned()),
            FloatType::F16 => {
                let mut narrow = vec![f16::ZERO; values.len()];
                narrow.convert_from_f32_slice(&values);
                into_bytes(narrow)
            }
            FloatType::Bf16 => into_bytes(values.iter().copied().map(bf16::from_f32).collect()),
        };
        Self { dtype, dim: self.dim, bytes }
    }
}

/// Views little-endian bytes as numbers, copying only when they are not aligned.
pub fn cast<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    match bytemuck::try_cast_slice(bytes) {
        Ok(values) => Cow::Borrowed(values),
        Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(bytes)),
    }
}

/// Hands numbers over as their little-endian bytes, without a copy.
pub fn into_bytes<T: Pod + Send>(values: Vec<T>) -> Bytes {
    struct Owner<T>(Vec<T>);

    impl<T: Pod> AsRef<[u8]> for Owner<T> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }

    Bytes::from_owner(Owner(values))
}
