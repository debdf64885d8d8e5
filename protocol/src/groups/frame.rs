//! Group calls as frames. The type of a tensor is the type that is summed.

use bytes::Bytes;

use super::{
    Arrival, Contribution, Data, GroupCall, NumberType, Reduce, Reduced, Run, Values, has_rows,
};
use crate::fields::{parse, parse_choice, unknown_field};
use crate::frame::{self, Part, Tensor};
use crate::{KeyKind, Keys, Limits, Result, WriteReply, ensure};

const ARRIVAL_OPTIONS: [&str; 5] = ["step", "rank", "size", "run", "timeout_ms"];
const REDUCE_OPTIONS: [&str; 5] = ["op", "dtype", "apply", "lr", "keys"];
const REDUCE_TENSORS: [&str; 3] = ["values", "ids", "vectors"];

impl Contribution {
    pub fn from_frame(call: GroupCall, body: &Bytes, limits: &Limits) -> Result<Self> {
        let part = frame::decode_single(body)?;
        let (options, tensors): (&[&str], &[&str]) = match call {
            GroupCall::Barrier => (&[], &[]),
            GroupCall::Reduce => (&REDUCE_OPTIONS, &REDUCE_TENSORS),
        };
        check_names(&part.options, &[&ARRIVAL_OPTIONS, options].concat())?;
        check_names(&part.tensors, tensors)?;
        let small = |name| parse(name, part.option(name).unwrap_or_default(), "a whole number");
        let arrival = Arrival {
            run: part.option("run").map(Run::from).unwrap_or_default(),
            step: part.number("step")?,
            rank: small("rank")?,
            size: small("size")?,
            timeout_ms: part.option("timeout_ms").map(|_| part.number("timeout_ms")).transpose()?,
        };
        let reduce = (call == GroupCall::Reduce).then(|| read_reduce(&part, limits)).transpose()?;
        Self { arrival, reduce }.validated()
    }
}

impl Arrival {
    /// The frame of a barrier or, with what the rank brings, of a `reduce`.
    pub fn to_part(&self, reduce: Option<&Reduce>) -> Part {
        let part = Part::default()
            .with_option("run", Some(self.run.to_text()))
            .with_option("step", Some(self.step))
            .with_option("rank", Some(self.rank))
            .with_option("size", Some(self.size))
            .with_option("timeout_ms", self.timeout_ms);
        let Some(Reduce { data, op, apply, lr, keys }) = reduce else { return part };
        with_data(part, data, keys.unwrap_or_default())
            .with_option("op", Some(op))
            .with_option("apply", apply.as_ref())
            .with_option("lr", *lr)
            .with_option("keys", *keys)
    }
}

impl Reduced {
    pub fn to_part(&self) -> Part {
        let part = self.applied.map(WriteReply::into_part).unwrap_or_default();
        let part = part.with_option("step", Some(self.step));
        match &self.data {
            Some(data) => with_data(part, data, self.keys),
            None => part,
        }
    }

    pub fn from_part(part: &Part) -> Result<Self> {
        let data = (!part.tensors.is_empty()).then(|| read_data(part)).transpose()?;
        Ok(Self {
            step: part.number("step")?,
            keys: data.as_ref().map(|&(kind, _)| kind).unwrap_or_default(),
            data: data.map(|(_, data)| data),
            applied: part.option("rows").map(|_| WriteReply::from_part(part)).transpose()?,
        })
    }
}

fn check_names<T>(given: &[(String, T)], known: &[&str]) -> Result<()> {
    for (at, (name, _)) in given.iter().enumerate() {
        ensure!(!known.is_empty(), BadRequest, "a barrier takes no tensors");
        if !known.contains(&name.as_str()) {
            return Err(unknown_field(name, known));
        }
        let repeated = given[..at].iter().any(|(other, _)| other == name);
        ensure!(!repeated, BadRequest, "`{name}` is given twice");
    }
    Ok(())
}

fn read_reduce(part: &Part, limits: &Limits) -> Result<Reduce> {
    let (_, data) = read_data(part)?;
    limits.check_ids(data.ids.as_ref().map_or(0, Keys::len))?;
    if let Some(text) = part.option("dtype") {
        let (named, sent) = (parse_choice::<NumberType>("dtype", text)?, data.values.dtype());
        ensure!(named == sent, BadRequest, "`dtype` is {named}, but the tensor has type {sent}");
    }
    let op = part.option("op").map(|text| parse_choice("op", text)).transpose()?;
    Ok(Reduce {
        data,
        op: op.unwrap_or_default(),
        apply: part.option("apply").map(str::to_owned),
        lr: part.option("lr").map(|text| parse("lr", text, "a number")).transpose()?,
        keys: part.option("keys").map(|text| parse_choice("keys", text)).transpose()?,
    })
}

/// Rows come with `ids`, or as a sparse tensor.
fn read_data(part: &Part) -> Result<(KeyKind, Data)> {
    for (name, tensor) in &part.tensors {
        ensure!(tensor.levels.is_empty(), BadRequest, "`{name}` takes no offsets");
        ensure!(
            name == "vectors" || tensor.sparse.is_none(),
            BadRequest,
            "`{name}` cannot be sparse"
        );
    }
    let [values, ids, vectors] = REDUCE_TENSORS.map(|name| part.tensor(name).ok());
    let sparse = vectors.and_then(|vectors| vectors.sparse.as_ref());
    let (kind, ids) = match (ids, sparse) {
        (ids, Some(sparse)) => {
            ensure!(ids.is_none(), BadRequest, "`ids` is given twice");
            (KeyKind::I64, Some(sparse.checked_ids("vectors")?.into()))
        }
        (Some(ids), None) => ids.to_keys("ids").map(|(kind, keys)| (kind, Some(keys)))?,
        (None, None) => (KeyKind::I64, None),
    };
    let (name, axes) = match has_rows(values.is_some(), ids.is_some(), vectors.is_some())? {
        true => ("vectors", 2),
        false => ("values", 1),
    };
    let tensor = part.tensor(name)?;
    let shape = &tensor.shape;
    ensure!(shape.len() == axes, BadRequest, "`{name}` has shape {shape:?}; expected {axes}-D");
    let dim = if axes == 2 && !tensor.is_empty() { shape[1] as usize } else { 0 };
    Ok((kind, Data { ids, dim, values: Values::from_tensor(name, tensor)? }))
}

fn with_data(part: Part, data: &Data, kind: KeyKind) -> Part {
    let values = data.values.to_tensor();
    let Some(ids) = &data.ids else { return part.with("values", values) };
    let shape = vec![ids.len() as u64, data.dim as u64];
    part.with("ids", Tensor::from_keys(ids, kind)).with("vectors", Tensor { shape, ..values })
}
