use bytemuck::Pod;
use bytes::Bytes;

use crate::{
    Error, FloatType, KeyKind, Keys, Matrix, Result, Strings, cast, ensure, error, into_bytes,
};

/// The discriminants are the wire's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum ElementType {
    F16 = 1,
    Bf16 = 2,
    F32 = 3,
    F64 = 4,
    I32 = 5,
    I64 = 6,
    U64 = 7,
    Bool = 8,
    String = 9,
}

impl ElementType {
    /// Bytes an element; for a string, those of its end offset.
    pub fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 | Self::U64 | Self::String => 8,
        }
    }
}

/// A Rust number that tensors hold.
pub trait Element: Pod + Send {
    const TYPE: ElementType;
}

impl Element for f32 {
    const TYPE: ElementType = ElementType::F32;
}
impl Element for f64 {
    const TYPE: ElementType = ElementType::F64;
}
impl Element for i32 {
    const TYPE: ElementType = ElementType::I32;
}
impl Element for i64 {
    const TYPE: ElementType = ElementType::I64;
}
impl Element for u64 {
    const TYPE: ElementType = ElementType::U64;
}

/// An array in a frame. Its bytes are slices of the frame, not copies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tensor {
    pub dtype: ElementType,
    pub shape: Vec<u64>,
    /// Levels of u64 offsets that group the first axis, outermost first.
    pub levels: Vec<Bytes>,
    pub sparse: Option<SparseRows>,
    /// The elements; for strings, where each one ends in `text`.
    pub data: Bytes,
    pub text: Bytes,
}

/// Says that a tensor holds some rows of a taller one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SparseRows {
    /// A u64 for each row.
    pub ids: Bytes,
    /// The rows of the taller tensor, or 0 if that is unbounded.
    pub height: u64,
}

impl SparseRows {
    pub fn checked_ids(&self, name: &str) -> Result<Vec<u64>> {
        let (ids, height) = (cast::<u64>(&self.ids).into_owned(), self.height);
        match ids.iter().find(|&&id| height > 0 && id >= height) {
            Some(id) => Err(error!(IdOutOfRange, "`{name}` has row id {id}, but height {height}")),
            None => Ok(ids),
        }
    }
}

impl Tensor {
    pub fn new(dtype: ElementType, shape: &[usize], data: Bytes) -> Self {
        let shape = shape.iter().map(|&size| size as u64).collect();
        Self { dtype, shape, levels: Vec::new(), sparse: None, data, text: Bytes::new() }
    }

    pub fn from_vec<T: Element>(values: Vec<T>) -> Self {
        Self::new(T::TYPE, &[values.len()], into_bytes(values))
    }

    pub fn from_matrix(matrix: &Matrix) -> Self {
        let dtype = match matrix.dtype() {
            FloatType::F32 => ElementType::F32,
            FloatType::F16 => ElementType::F16,
            FloatType::Bf16 => ElementType::Bf16,
        };
        Self::new(dtype, &[matrix.rows(), matrix.dim()], matrix.bytes().clone())
    }

    pub fn from_keys(keys: &Keys, kind: KeyKind) -> Self {
        match keys {
            Keys::Ints(ids) => {
                let dtype = if kind == KeyKind::I64 { ElementType::I64 } else { ElementType::U64 };
                Self { dtype, ..Self::from_vec(ids.clone()) }
            }
            Keys::Strings(keys) => Self {
                dtype: ElementType::String,
                text: Bytes::copy_from_slice(keys.text().as_bytes()),
                ..Self::from_vec(keys.ends().to_vec())
            },
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.data.len() / self.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// A list of integers; negative ones keep their two's-complement bits.
    pub fn to_u64s(&self, name: &str) -> Result<Vec<u64>> {
        self.check_axes(name, 1)?;
        match self.dtype {
            ElementType::I64 | ElementType::U64 => Ok(cast(&self.data).into_owned()),
            ElementType::I32 => Ok(cast::<i32>(&self.data).iter().map(|&n| n as u64).collect()),
            _ => Err(self.wrong_type(name, "i32, i64 or u64")),
        }
    }

    pub fn to_keys(&self, name: &str) -> Result<(KeyKind, Keys)> {
        match self.dtype {
            ElementType::I32 | ElementType::I64 => Ok((KeyKind::I64, self.to_u64s(name)?.into())),
            ElementType::U64 => Ok((KeyKind::U64, self.to_u64s(name)?.into())),
            ElementType::String => {
                self.check_axes(name, 1)?;
                let keys = Strings::from_parts(&self.text, cast(&self.data).into_owned());
                let broken = || error!(BadRequest, "`{name}` is not UTF-8 cut at rising offsets");
                Ok((KeyKind::String, keys.ok_or_else(broken)?.into()))
            }
            _ => Err(self.wrong_type(name, "i32, i64, u64 or string")),
        }
    }

    /// A list of floats.
    pub fn to_f32s(&self, name: &str) -> Result<Vec<f32>> {
        self.check_axes(name, 1)?;
        Ok(self.floats(name, 1)?.to_f32().into_owned())
    }

    pub fn to_matrix(&self, name: &str) -> Result<Matrix> {
        self.check_axes(name, 2)?;
        self.floats(name, self.shape[1] as usize)
    }

    fn floats(&self, name: &str, dim: usize) -> Result<Matrix> {
        let (dtype, data) = match self.dtype {
            ElementType::F32 => (FloatType::F32, self.data.clone()),
            ElementType::F16 => (FloatType::F16, self.data.clone()),
            ElementType::Bf16 => (FloatType::Bf16, self.data.clone()),
            ElementType::F64 => {
                let narrow = cast::<f64>(&self.data).iter().map(|&value| value as f32).collect();
                (FloatType::F32, into_bytes::<f32>(narrow))
            }
            _ => return Err(self.wrong_type(name, "f16, bf16, f32 or f64")),
        };
        Matrix::new(dtype, dim, data)
            .ok_or_else(|| error!(BadRequest, "`{name}` has the impossible shape {:?}", self.shape))
    }

    fn check_axes(&self, name: &str, axes: usize) -> Result<()> {
        let shape = &self.shape;
        ensure!(shape.len() == axes, BadRequest, "`{name}` has shape {shape:?}; expected {axes}-D");
        Ok(())
    }

    fn wrong_type(&self, name: &str, expected: &str) -> Error {
        error!(BadRequest, "`{name}` has type {}; expected {expected}", self.dtype)
    }
}
