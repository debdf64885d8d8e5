//! Reads the arrays of a data call into flat vectors, stopping at the limits as it goes.

use std::fmt;

use serde::de::{self, DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::keys::parse_id_at;
use crate::{Error, Keys, Limits, Matrix, Result, Strings, error};

/// What the readers share: the running counts, and where and why they stopped.
pub struct Context {
    limits: Limits,
    ids: usize,
    offsets: usize,
    pub feature: Option<usize>,
    pub field: &'static str,
    /// serde's errors are only text, so ours waits here.
    pub error: Option<Error>,
}

impl Context {
    pub fn new(limits: &Limits) -> Self {
        Self { limits: *limits, ids: 0, offsets: 0, feature: None, field: "", error: None }
    }

    #[inline]
    pub fn check<T, E: de::Error>(&mut self, result: Result<T>) -> Result<T, E> {
        result.map_err(|error| {
            self.error = Some(error);
            E::custom("refused")
        })
    }

    #[inline]
    fn count_id<E: de::Error>(&mut self) -> Result<(), E> {
        self.ids += 1;
        self.check(self.limits.check_ids(self.ids))
    }

    #[inline]
    fn count_offset<E: de::Error>(&mut self) -> Result<(), E> {
        self.offsets += 1;
        self.check(self.limits.check_offsets(self.offsets))
    }
}

/// Hands whatever comes next to a visitor.
pub struct Any<V>(pub V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Any<V> {
    type Value = V::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<V::Value, D::Error> {
        reader.deserialize_any(self.0)
    }
}

/// Like [`Any`], but `null` is the same as leaving the field out.
pub struct Optional<V>(pub V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Optional<V> {
    type Value = Option<V::Value>;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_option(self)
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Optional<V> {
    type Value = Option<V::Value>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_any(self.0).map(Some)
    }
}

/// A list of ids, or a list of bags of ids, which also gives the bags' offsets.
pub struct Ids<'c>(pub &'c mut Context);

impl<'de> Visitor<'de> for Ids<'_> {
    type Value = (Keys, Option<Vec<u64>>);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of ids")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut list =
            IdList { context: self.0, keys: Keys::default(), offsets: None, in_bag: false };
        while seq.next_element_seed(Any(&mut list))?.is_some() {}
        Ok((list.keys, list.offsets))
    }
}

/// Takes one id or one bag at a time. A string is kept as text until an integer shows that it is
/// a decimal id.
struct IdList<'c> {
    context: &'c mut Context,
    keys: Keys,
    offsets: Option<Vec<u64>>,
    in_bag: bool,
}

impl IdList<'_> {
    #[inline]
    fn admit_id<E: de::Error>(&mut self) -> Result<(), E> {
        if self.offsets.is_some() != self.in_bag {
            return Err(E::custom("ids and bags of ids are mixed"));
        }
        self.context.count_id()
    }
}

impl<'de> Visitor<'de> for &mut IdList<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a 64-bit integer or a string at position {}", self.keys.len())
    }

    #[inline]
    fn visit_u64<E: de::Error>(self, id: u64) -> Result<(), E> {
        self.admit_id()?;
        match &mut self.keys {
            Keys::Ints(ids) => ids.push(id),
            Keys::Strings(keys) => {
                let mut ids = self.context.check(keys.parse_ids())?;
                ids.push(id);
                self.keys = Keys::Ints(ids);
            }
        }
        Ok(())
    }

    #[inline]
    fn visit_i64<E: de::Error>(self, id: i64) -> Result<(), E> {
        self.visit_u64(id as u64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.admit_id()?;
        match &mut self.keys {
            Keys::Strings(keys) => keys.push(text),
            Keys::Ints(ids) if ids.is_empty() => self.keys = Strings::from_iter([text]).into(),
            Keys::Ints(ids) => ids.push(self.context.check(parse_id_at(ids.len(), text))?),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        if self.in_bag {
            return Err(de::Error::custom("a bag holds a list; expected ids"));
        }
        if self.offsets.is_none() && !self.keys.is_empty() {
            return Err(de::Error::custom("ids and bags of ids are mixed"));
        }
        self.context.count_offset()?;
        self.offsets.get_or_insert_with(|| vec![0]);
        self.in_bag = true;
        while seq.next_element_seed(Any(&mut *self))?.is_some() {}
        self.in_bag = false;
        self.offsets.get_or_insert_default().push(self.keys.len() as u64);
        Ok(())
    }
}

pub struct Offsets<'c>(pub &'c mut Context);

impl<'de> Visitor<'de> for Offsets<'_> {
    type Value = Vec<u64>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of offsets")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Vec<u64>, A::Error> {
        let mut offsets = Vec::new();
        while let Some(offset) = seq.next_element()? {
            self.0.count_offset()?;
            offsets.push(offset);
        }
        Ok(offsets)
    }
}

/// Appends a list of numbers, and gives its length.
pub struct Numbers<'v, T>(pub &'v mut Vec<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Numbers<'_, T> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of numbers")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<usize, A::Error> {
        let start = self.0.len();
        while let Some(value) = seq.next_element()? {
            self.0.push(value);
        }
        Ok(self.0.len() - start)
    }
}

/// A list of f32 rows of one width.
pub struct Rows<'c>(pub &'c mut Context);

impl<'de> Visitor<'de> for Rows<'_> {
    type Value = Matrix;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of vectors")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Matrix, A::Error> {
        let mut values = Vec::new();
        let dim = RowsOf(self.0, &mut values).visit_seq(seq)?;
        Ok(Matrix::from_f32(dim, values))
    }
}

/// Appends a list of rows of one width, and gives that width: 0 if there are no rows.
pub struct RowsOf<'c, T>(pub &'c mut Context, pub &'c mut Vec<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for RowsOf<'_, T> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of vectors")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<usize, A::Error> {
        let (field, mut dim) = (self.0.field, None);
        for row in 0.. {
            let Some(width) = seq.next_element_seed(Any(Numbers(self.1)))? else { break };
            let first = *dim.get_or_insert(width);
            if width == 0 {
                return self.0.check(Err(error!(BadRequest, "`{field}[{row}]` has no values")));
            }
            if width != first {
                return self.0.check(Err(error!(
                    BadRequest,
                    "`{field}[{row}]` has {width} values, but `{field}[0]` has {first}"
                )));
            }
        }
        Ok(dim.unwrap_or(0))
    }
}
