//! Reads the objects of a data call.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, MapAccess, SeqAccess, Visitor};

use super::arrays::{Any, Context, Ids, Numbers, Offsets, Optional, Rows};
use super::bad_json;
use crate::fields::{Fields, unknown_field};
use crate::{Limits, Request, Result, error};

/// Decodes a call on the table that its path names.
pub fn decode_one<R: Request>(table: &str, body: &[u8], limits: &Limits) -> Result<R> {
    let mut context = Context::new(limits);
    let mut reader = serde_json::Deserializer::from_slice(body);
    let feature = Feature { context: &mut context, table: Some(table), request: PhantomData };
    let request = de::Deserializer::deserialize_any(&mut reader, feature);
    finish(request, reader, context)
}

/// Decodes a many-table call: `{"features": [...]}`.
pub fn decode_many<R: Request>(body: &[u8], limits: &Limits) -> Result<Vec<R>> {
    let mut context = Context::new(limits);
    let mut reader = serde_json::Deserializer::from_slice(body);
    let envelope = Envelope(Features { context: &mut context, request: PhantomData });
    let requests = de::Deserializer::deserialize_any(&mut reader, envelope);
    finish(requests, reader, context)
}

fn finish<T>(
    read: serde_json::Result<T>,
    mut reader: serde_json::Deserializer<serde_json::de::SliceRead<'_>>,
    context: Context,
) -> Result<T> {
    read.and_then(|value| reader.end().map(|()| value)).map_err(|cause| {
        let error = context.error.unwrap_or_else(|| bad_json(context.field, &cause));
        match context.feature {
            Some(at) => error.within(format_args!("features[{at}]")),
            None => error,
        }
    })
}

struct Envelope<'c, R>(Features<'c, R>);

impl<'de, R: Request> Visitor<'de> for Envelope<'_, R> {
    type Value = Vec<R>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with `features`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<R>, A::Error> {
        let context = self.0.context;
        let mut requests = None;
        while let Some(name) = map.next_key_seed(Any(Scalar))? {
            if name != "features" {
                return context.check(Err(unknown_field(&name, &["features"])));
            }
            if requests.is_some() {
                return Err(de::Error::duplicate_field("features"));
            }
            context.field = "features";
            requests = Some(map.next_value_seed(Any(Features { context, request: PhantomData }))?);
            context.field = "";
        }
        context.check(requests.ok_or_else(|| error!(BadRequest, "`features` is required")))
    }
}

struct Features<'c, R> {
    context: &'c mut Context,
    request: PhantomData<R>,
}

impl<'de, R: Request> Visitor<'de> for Features<'_, R> {
    type Value = Vec<R>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of features")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Vec<R>, A::Error> {
        let context = self.context;
        let mut requests = Vec::new();
        loop {
            context.feature = Some(requests.len());
            let feature = Feature { context, table: None, request: PhantomData };
            let request = seq.next_element_seed(Any(feature))?;
            context.feature = None;
            let Some(request) = request else { return Ok(requests) };
            requests.push(request);
            context.check(Limits::check_features(requests.len()))?;
        }
    }
}

struct Feature<'c, R> {
    context: &'c mut Context,
    table: Option<&'c str>,
    request: PhantomData<R>,
}

impl<'de, R: Request> Visitor<'de> for Feature<'_, R> {
    type Value = R;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with `ids`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<R, A::Error> {
        let context = self.context;
        let mut fields = Fields::default();
        while let Some(name) = map.next_key_seed(Any(Scalar))? {
            let name = context.check(fields.admit::<R>(&name))?;
            context.field = name;
            match name {
                "ids" => {
                    let (ids, offsets) = map.next_value_seed(Any(Ids(context)))?;
                    fields.ids = Some(ids);
                    fields.levels.extend(offsets);
                }
                "vectors" | "grads" => fields.rows = Some(map.next_value_seed(Any(Rows(context)))?),
                "offsets" => fields.offsets = map.next_value_seed(Optional(Offsets(context)))?,
                "weights" => {
                    let mut weights = Vec::new();
                    let given = map.next_value_seed(Optional(Numbers(&mut weights)))?;
                    fields.weights = given.map(|_| weights);
                }
                _ => {
                    if let Some(text) = map.next_value_seed(Optional(Scalar))? {
                        context.check(fields.set_option(name, &text))?;
                    }
                }
            }
            context.field = "";
        }
        // Unlike a tensor's levels, nesting has no way to come back in the reply.
        if fields.pool.is_none() && R::FIELDS.contains(&"pool") && !fields.levels.is_empty() {
            let unpooled =
                error!(BadRequest, "nested `ids` need `pool`, to say how bags are pooled");
            return context.check(Err(unpooled));
        }
        context.check(fields.finish(self.table))
    }
}

/// A single value, as the text that a query would hold.
struct Scalar;

impl<'de> Visitor<'de> for Scalar {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(value.to_string().into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(value.to_string().into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(value.to_string().into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(format!("{value:?}").into())
    }
}
