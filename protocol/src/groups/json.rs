//! Group calls in JSON. A `reduce` is read twice, since `dtype` may come after the numbers.

use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::values::with_list;
use super::{
    Arrival, Contribution, Data, GroupCall, NumberType, Op, Reduce, Reduced, Run, Values, has_rows,
};
use crate::json::arrays::{Any, Context, Ids, Numbers, Optional, RowsOf};
use crate::json::{self, bad_json};
use crate::{Key, KeyKind, Limits, Result, WriteReply, ensure, error};

/// Everything but the contents of the arrays.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Head {
    step: u64,
    rank: u32,
    size: u32,
    run: Option<Run>,
    timeout_ms: Option<u64>,
    op: Option<Op>,
    dtype: Option<NumberType>,
    apply: Option<String>,
    lr: Option<f64>,
    keys: Option<KeyKind>,
    values: Option<IgnoredAny>,
    ids: Option<IgnoredAny>,
    vectors: Option<IgnoredAny>,
}

impl Head {
    /// The first field that only `reduce` takes.
    fn reduce_field(&self) -> Option<&'static str> {
        let fields = [
            ("values", self.values.is_some()),
            ("ids", self.ids.is_some()),
            ("vectors", self.vectors.is_some()),
            ("op", self.op.is_some()),
            ("dtype", self.dtype.is_some()),
            ("apply", self.apply.is_some()),
            ("lr", self.lr.is_some()),
            ("keys", self.keys.is_some()),
        ];
        fields.into_iter().find_map(|(name, given)| given.then_some(name))
    }
}

impl Contribution {
    pub fn from_json(call: GroupCall, body: &[u8], limits: &Limits) -> Result<Self> {
        let head: Head = json::from_slice(body)?;
        if let (GroupCall::Barrier, Some(field)) = (call, head.reduce_field()) {
            return Err(error!(BadRequest, "`{field}` is for `reduce`; a barrier takes none"));
        }
        let Head { step, rank, size, run, timeout_ms, op, dtype, apply, lr, keys, .. } = head;
        let arrival = Arrival { run: run.unwrap_or_default(), step, rank, size, timeout_ms };
        if call == GroupCall::Barrier {
            return Self { arrival, reduce: None }.validated();
        }
        has_rows(head.values.is_some(), head.ids.is_some(), head.vectors.is_some())?;
        let data = read_arrays(body, dtype.unwrap_or_default(), limits)?;
        let reduce = Reduce { data, op: op.unwrap_or_default(), apply, lr, keys };
        Self { arrival, reduce: Some(reduce) }.validated()
    }
}

fn read_arrays(body: &[u8], dtype: NumberType, limits: &Limits) -> Result<Data> {
    let (mut context, mut data) = (Context::new(limits), Data::flat(Values::empty(dtype)));
    let arrays = Any(Arrays { context: &mut context, data: &mut data });
    let nested = arrays
        .deserialize(&mut serde_json::Deserializer::from_slice(body))
        .map_err(|cause| context.error.unwrap_or_else(|| bad_json(context.field, &cause)))?;
    ensure!(!nested, BadRequest, "`ids` is nested; expected a flat list");
    with_list!(&mut data.values, list => list.shrink_to_fit());
    Ok(data)
}

/// Fills in the data, and says whether the ids were nested.
struct Arrays<'a> {
    context: &'a mut Context,
    data: &'a mut Data,
}

impl<'de> Visitor<'de> for Arrays<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let (Self { context, data }, mut nested) = (self, false);
        while let Some(name) = map.next_key::<String>()? {
            match name.as_str() {
                "ids" => {
                    context.field = "ids";
                    if let Some((ids, bags)) = map.next_value_seed(Optional(Ids(context)))? {
                        (data.ids, nested) = (Some(ids), bags.is_some());
                    }
                }
                "values" => {
                    context.field = "values";
                    with_list!(&mut data.values, list => map.next_value_seed(Optional(Numbers(list)))?);
                }
                "vectors" => {
                    context.field = "vectors";
                    let dim = with_list!(&mut data.values, list => {
                        map.next_value_seed(Optional(RowsOf(context, list)))?
                    });
                    data.dim = dim.unwrap_or(0);
                }
                _ => map.next_value().map(|IgnoredAny| ())?,
            }
        }
        Ok(nested)
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(NumberOrName)
    }
}

struct NumberOrName;

impl Visitor<'_> for NumberOrName {
    type Value = Run;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a whole number or a name")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Run, E> {
        Ok(Run::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Run, E> {
        Ok(text.into())
    }
}

#[derive(Serialize)]
struct Printed<'a> {
    step: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    ids: Option<Vec<Key>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vectors: Option<List<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<List<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    applied: Option<WriteReply>,
}

/// The values, in rows if there are ids.
struct List<'a>(&'a Data);

impl Serialize for List<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Data { ids, dim, values } = self.0;
        with_list!(values, list => match ids {
            Some(_) => out.collect_seq(list.chunks((*dim).max(1))),
            None => out.collect_seq(list),
        })
    }
}

impl Reduced {
    pub fn to_json(&self) -> Vec<u8> {
        let data = self.data.as_ref();
        let ids = data.and_then(|data| data.ids.as_ref());
        let printed = Printed {
            step: self.step,
            ids: ids.map(|ids| (0..ids.len()).map(|at| ids.key(at, self.keys)).collect()),
            vectors: data.filter(|_| ids.is_some()).map(List),
            values: data.filter(|_| ids.is_none()).map(List),
            applied: self.applied,
        };
        serde_json::to_vec(&printed).expect("a reply is plain data")
    }
}
