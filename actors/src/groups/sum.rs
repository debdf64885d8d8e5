//! Summing the ranks' data. Each sum takes its terms in rank order, and within a rank in request
//! order, so its bits do not depend on who came first.

use std::ops::AddAssign;

use bytemuck::Pod;
use shardvec_protocol::groups::{Data, NumberType, Op, Values};
use shardvec_protocol::{KeyKind, Keys, Limits, Result, error};

/// `parts` are in rank order, and agree in type and shape. Ids are read and ordered as `kind`.
pub fn reduce(parts: &[&Data], op: Op, kind: KeyKind, limits: &Limits) -> Result<Data> {
    let first = parts[0];
    let (ids, dim, targets) = match first.ids {
        Some(_) => {
            let (ids, targets) = distinct(parts, kind)?;
            (Some(ids), parts.iter().map(|part| part.dim).max().unwrap_or(0), targets)
        }
        // A flat list is one row, which every rank has.
        None => (None, first.values.len(), vec![0; parts.len()]),
    };
    let count = ids.as_ref().map_or(1, Keys::len) * dim;
    let dtype = first.values.dtype();
    limits.check_reply_bytes(
        count * if let NumberType::F32 | NumberType::I32 = dtype { 4 } else { 8 },
    )?;

    let sums = Sums { parts, targets: &targets, dim, count, op };
    let values = match dtype {
        NumberType::F32 => Ok(sums.floats(-0.0, |sum: f32| sum / parts.len() as f32).into()),
        NumberType::F64 => Ok(sums.floats(-0.0, |sum: f64| sum / parts.len() as f64).into()),
        NumberType::I32 => sums.integers::<i32>(),
        NumberType::I64 => sums.integers::<i64>(),
    };
    let finite = |values: Values| {
        values.first_not_finite().map_or(Ok(()), |(at, _)| Err(at)).map(|()| values)
    };
    match values.and_then(finite) {
        Ok(values) => Ok(Data { dim: if ids.is_some() { dim } else { 0 }, ids, values }),
        Err(at) => {
            let place = match ids {
                Some(ids) => format!("column {} of key {}", at % dim, ids.key(at / dim, kind)),
                None => format!("`values[{at}]`"),
            };
            Err(error!(ValueOutOfRange, "the sum of {place} is too large for {dtype}"))
        }
    }
}

/// The distinct ids in ascending order, and the position among them of each rank's each id.
fn distinct(parts: &[&Data], kind: KeyKind) -> Result<(Keys, Vec<usize>)> {
    let mut all = Keys::empty(kind);
    for (rank, part) in parts.iter().enumerate() {
        let mut ids = part.ids.clone().unwrap_or_default();
        ids.convert(kind).map_err(|error| error.within(format_args!("rank {rank}")))?;
        all.extend(&ids);
    }
    let (firsts, targets) = match &all {
        Keys::Strings(keys) => rank_ascending(keys.iter()),
        Keys::Ints(ids) if kind == KeyKind::U64 => rank_ascending(ids.iter().copied()),
        Keys::Ints(ids) => rank_ascending(ids.iter().map(|&id| id as i64)),
    };
    Ok((all.select(firsts), targets))
}

/// A position of each distinct key, in the keys' order; and each key's number in that order.
fn rank_ascending<K: Ord>(keys: impl Iterator<Item = K>) -> (Vec<usize>, Vec<usize>) {
    let mut sorted: Vec<(K, usize)> = keys.zip(0..).collect();
    sorted.sort_unstable();
    let (mut firsts, mut numbers) = (Vec::new(), vec![0; sorted.len()]);
    for repeats in sorted.chunk_by(|a, b| a.0 == b.0) {
        repeats.iter().for_each(|&(_, at)| numbers[at] = firsts.len());
        firsts.push(repeats[0].1);
    }
    (firsts, numbers)
}

struct Sums<'a> {
    parts: &'a [&'a Data],
    /// For each row of each part, the row of the result that it goes into.
    targets: &'a [usize],
    dim: usize,
    count: usize,
    op: Op,
}

impl Sums<'_> {
    fn add_up<T: Pod + Into<S>, S: Copy + AddAssign>(&self, zero: S) -> Vec<S> {
        let mut sums = vec![zero; self.count];
        let lists = self.parts.iter().filter(|part| !part.values.is_empty());
        let rows = lists
            .flat_map(|part| bytemuck::cast_slice::<_, T>(part.values.as_bytes()).chunks(self.dim));
        for (row, &target) in rows.zip(self.targets) {
            for (sum, &value) in sums[target * self.dim..].iter_mut().zip(row) {
                *sum += value.into();
            }
        }
        sums
    }

    /// `zero` is the negative one, which alone leaves every float as it is.
    fn floats<T: Pod + AddAssign>(&self, zero: T, mean: impl Fn(T) -> T) -> Vec<T> {
        let sums = self.add_up::<T, T>(zero);
        if self.op == Op::Mean { sums.into_iter().map(mean).collect() } else { sums }
    }

    /// Exact, so that only a final sum can overflow. The error is its position.
    fn integers<T: Pod + Into<i128> + TryFrom<i128>>(&self) -> Result<Values, usize>
    where
        Values: From<Vec<T>>,
    {
        let sums = self.add_up::<T, i128>(0).into_iter();
        if self.op == Op::Mean {
            return Ok(Values::F64(sums.map(|sum| sum as f64 / self.parts.len() as f64).collect()));
        }
        let narrow = |(at, sum)| T::try_from(sum).map_err(|_| at);
        sums.enumerate().map(narrow).collect::<Result<Vec<T>, _>>().map(Values::from)
    }
}
