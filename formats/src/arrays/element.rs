//! The types that arrays hold, and how they become vectors and keys.

use std::fmt;

use shardvec_protocol::{FloatType, Matrix, cast};

use crate::block::{Block, Places, Rows, narrow};
use crate::error::error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Number {
    Float,
    Bfloat,
    Signed,
    Unsigned,
    /// numpy's `S`: bytes, padded with zeros.
    Bytes,
    /// numpy's `U`: UTF-32, padded with zeros.
    Unicode,
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct Element {
    pub number: Number,
    /// In bytes.
    pub size: usize,
    pub big_endian: bool,
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.size * 8;
        match self.number {
            Number::Float => write!(f, "f{bits}"),
            Number::Bfloat => write!(f, "bf{bits}"),
            Number::Signed => write!(f, "i{bits}"),
            Number::Unsigned => write!(f, "u{bits}"),
            Number::Bytes | Number::Unicode => f.write_str("strings"),
            Number::Other => f.write_str("of an unsupported type"),
        }
    }
}

impl Element {
    pub const fn little_endian(number: Number, size: usize) -> Self {
        Self { number, size, big_endian: false }
    }

    pub fn is_float(self) -> bool {
        matches!(self.number, Number::Float | Number::Bfloat)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.number, Number::Signed | Number::Unsigned)
    }

    pub fn is_number(self) -> bool {
        self.is_float() || self.is_integer()
    }

    pub fn is_string(self) -> bool {
        matches!(self.number, Number::Bytes | Number::Unicode)
    }

    fn in_native_order(self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.big_endian {
            bytes.chunks_exact_mut(self.size).for_each(<[u8]>::reverse);
        }
        bytes
    }

    /// Types that a table stores are passed on as they are; the others become f32.
    pub fn to_vectors(self, bytes: Vec<u8>, dim: usize) -> Block {
        let kept =
            |dtype, bytes: Vec<u8>| Matrix::new(dtype, dim, bytes.into()).expect("whole rows");
        let vectors = match (self.number, self.size) {
            (Number::Float, 2) => kept(FloatType::F16, self.in_native_order(bytes)),
            (Number::Bfloat, _) => kept(FloatType::Bf16, self.in_native_order(bytes)),
            (Number::Float, 4) => kept(FloatType::F32, self.in_native_order(bytes)),
            (Number::Float, _) => {
                let mut rows = Rows::new(dim);
                for row in cast::<f64>(&self.in_native_order(bytes)).chunks_exact(dim) {
                    rows.add(|rows| narrow(row, &mut rows.values));
                }
                return rows.into_block("".into(), Places::default());
            }
            (number, _) => {
                let signed = number == Number::Signed;
                let float = |id: u64| if signed { id as i64 as f32 } else { id as f32 };
                Matrix::from_f32(dim, self.to_ids(bytes).into_iter().map(float).collect())
            }
        };
        Block { vectors, ..Block::default() }
    }

    /// Integers, widened to 64 bits.
    pub fn to_ids(self, bytes: Vec<u8>) -> Vec<u64> {
        fn widen<T: bytemuck::Pod + Into<i64>>(bytes: &[u8]) -> Vec<u64> {
            cast::<T>(bytes).iter().map(|&value| value.into() as u64).collect()
        }
        let bytes = self.in_native_order(bytes);
        match (self.number == Number::Signed, self.size) {
            (true, 1) => widen::<i8>(&bytes),
            (true, 2) => widen::<i16>(&bytes),
            (true, 4) => widen::<i32>(&bytes),
            (false, 1) => widen::<u8>(&bytes),
            (false, 2) => widen::<u16>(&bytes),
            (false, 4) => widen::<u32>(&bytes),
            _ => cast::<u64>(&bytes).into_owned(),
        }
    }

    pub fn to_strings(self, bytes: &[u8]) -> Block {
        let mut rows = Rows::new(0);
        let code_point = if self.big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        for item in bytes.chunks_exact(self.size) {
            let used = item.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            rows.add(|rows| {
                if self.number == Number::Bytes {
                    return rows.set_key(&item[..used]);
                }
                let units = item[..used.next_multiple_of(4)].as_chunks().0.iter();
                let key: Option<String> =
                    units.map(|&unit| char::from_u32(code_point(unit))).collect();
                rows.set_key(key.ok_or_else(|| error!("the key is not valid Unicode"))?.as_bytes())
            });
        }
        rows.into_block("".into(), Places::default())
    }
}
