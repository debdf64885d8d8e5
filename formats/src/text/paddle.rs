//! The sparse tables that PaddlePaddle's parameter server saves.

use std::collections::HashMap;

use shardvec_protocol::KeyKind;

use super::chunks::CHUNK_BYTES;
use super::{Records, RowParser, Text, numbers};
use crate::ReadOptions;
use crate::block::{Blocks, Contents, KeyOrigin, Rows, check_dim, lazily};
use crate::error::{Result, Within, bail, ensure, error};
use crate::source::Source;

/// The optimizer of a save, which decides where on a line the weights are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PaddleRule {
    Naive,
    Adagrad,
    StdAdagrad,
    Adam,
    SharedAdam,
}

/// The id and five counters come before the first weight.
const FIRST_WEIGHT: usize = 6;

impl PaddleRule {
    /// The fields that this many weights take, with their optimizer state.
    fn fields(self, weights: usize) -> usize {
        weights
            + match self {
                Self::Naive => 0,
                Self::Adagrad => 1,
                Self::StdAdagrad => weights,
                Self::Adam => 2 * weights + 2,
                Self::SharedAdam => 4,
            }
    }

    /// The length of a line that has the first weight alone.
    fn short(self) -> usize {
        FIRST_WEIGHT + self.fields(1)
    }
}

/// Whether a file is named as a shard is: `part-000-00000`, or `NAME.block0.txt` in older saves.
pub fn is_shard(name: &str) -> bool {
    let numbers =
        name.trim_end_matches(".gz").strip_prefix("part-").and_then(|rest| rest.split_once('-'));
    let is_digits = |text: &str| numbers::is_integer(text.as_bytes());
    is_old(name)
        || numbers.is_some_and(|(server, shard)| {
            server.len() == 3 && is_digits(server) && is_digits(shard)
        })
}

fn is_old(name: &str) -> bool {
    let block = name.strip_suffix(".txt").and_then(|stem| stem.rsplit_once(".block"));
    block.is_some_and(|(_, number)| numbers::is_integer(number.as_bytes()))
}

pub fn read(files: &[Source], options: &ReadOptions) -> Result<Contents> {
    let first = &files[0];
    let (dim, rows, blocks) = if is_old(&first.name) {
        read_old(files, options)?
    } else {
        let Some(rule) = options.paddle_rule else {
            bail!(
                "{}: a Paddle save does not say how it was trained; \
                 pass --paddle-rule with naive, adagrad, std_adagrad, adam or shared_adam",
                first.name
            )
        };
        let dim = options.dim.map_or_else(|| width(files, rule, options), Ok)?;
        let dim = check_dim(dim as u64).within(&first.name)?;
        (dim, None, each(files, options, Line { rule, dim }))
    };
    Ok(Contents { dim, rows, keys: KeyOrigin::Typed(KeyKind::U64), notes: Vec::new(), blocks })
}

fn each(files: &[Source], options: &ReadOptions, parser: impl RowParser + Clone) -> Blocks {
    let (files, options) = (files.to_vec(), options.clone());
    Box::new(files.into_iter().flat_map(move |file| {
        let (options, parser) = (options.clone(), parser.clone());
        lazily(move || Ok(Text::open(&file, &options).within(&file.name)?.blocks(1, parser)))
    }))
}

/// The width of the first full line, however far in that is.
fn width(files: &[Source], rule: PaddleRule, options: &ReadOptions) -> Result<usize> {
    for block in each(files, options, FieldCount) {
        let block = block?;
        let counts = block.vectors.to_f32();
        let Some(row) = counts.iter().position(|&count| count as usize > rule.short()) else {
            continue;
        };
        let (found, step) = (counts[row] as usize, rule.fields(1) - rule.fields(0));
        let more = (found - rule.short()).saturating_sub(rule.fields(0)) / step;
        if more == 0 || rule.short() + rule.fields(more) != found {
            return Err(block.blame(row, format!("{found} fields do not fit --paddle-rule {rule}")));
        }
        return Ok(1 + more);
    }
    bail!(
        "{}: no row has more than its first weight under --paddle-rule {rule}; give the width with --dim",
        files[0].name
    )
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

/// Reads each line as the number of its fields.
#[derive(Clone)]
struct FieldCount;

impl RowParser for FieldCount {
    fn dim(&self) -> usize {
        1
    }

    fn row_reader(&self) -> impl FnMut(&[u8], &mut Rows) -> Result<()> {
        |line, rows| {
            rows.values.push(words(line).count() as f32);
            Ok(())
        }
    }
}

#[derive(Clone)]
struct Line {
    rule: PaddleRule,
    dim: usize,
}

impl RowParser for Line {
    fn dim(&self) -> usize {
        self.dim
    }

    /// A short line grows to a whole row.
    fn chunk_bytes(&self) -> usize {
        CHUNK_BYTES / self.dim.div_ceil(16)
    }

    fn row_reader(&self) -> impl FnMut(&[u8], &mut Rows) -> Result<()> {
        let Self { rule, dim } = *self;
        let (short, full) = (rule.short(), rule.short() + rule.fields(dim - 1));
        move |line, rows| {
            let (start, mut found) = (rows.values.len(), 0);
            for field in words(line) {
                if found == 0 {
                    rows.set_key(field)?;
                } else if found == FIRST_WEIGHT || (short..short + dim - 1).contains(&found) {
                    rows.values.push(numbers::parse(field)?);
                }
                found += 1;
            }
            ensure!(
                found == short || found == full,
                "the line has {found} fields; --paddle-rule {rule} at width {dim} has {short} or {full}"
            );
            rows.values.resize(start + dim, 0.0);
            Ok(())
        }
    }
}

/// Saves up to about Paddle 2.2, where a `.meta` file describes each shard.
fn read_old(files: &[Source], options: &ReadOptions) -> Result<(usize, Option<u64>, Blocks)> {
    let (mut parser, mut rows) = (None, 0u64);
    for file in files {
        let path = format!("{}.meta", file.name.trim_end_matches(".txt"));
        let (line, count) = read_meta(&Source::at(&path)?, options).within(&path)?;
        ensure!(
            *parser.get_or_insert(line) == line,
            "{path}: the rows differ from the first shard's"
        );
        rows = rows.saturating_add(count);
    }
    let parser = parser.ok_or_else(|| error!("there are no shards"))?;
    Ok((parser.dim, Some(rows), each(files, options, parser)))
}

fn read_meta(file: &Source, options: &ReadOptions) -> Result<(OldLine, u64)> {
    let text = Text::open(file, options)?;
    let lines = text.sample(Records::Lines).filter_map(|line| std::str::from_utf8(line.bytes).ok());
    let fields: HashMap<&str, &str> =
        lines.filter_map(|line| line.trim().split_once('=')).collect();
    let field = |name| fields.get(name).ok_or_else(|| error!("`{name}` is missing"));
    let dims = field("row_dims")?
        .split_terminator(',')
        .map(|dim| dim.parse::<u32>().map(|dim| dim as usize));
    let dims: Vec<usize> = dims.collect::<Result<_, _>>().within("`row_dims`")?;
    let at = field("row_names")?
        .split(',')
        .position(|name| name == "Param")
        .filter(|&at| at < dims.len());
    let at = at.ok_or_else(|| error!("`row_names` and `row_dims` describe no `Param`"))?;
    let line = OldLine {
        start: dims[..at].iter().sum(),
        dim: check_dim(dims[at] as u64)?,
        values: dims.iter().sum(),
    };
    Ok((line, field("count")?.parse().within("`count`")?))
}

/// The id, three counters and all the values, among which the weights begin at `start`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct OldLine {
    start: usize,
    dim: usize,
    values: usize,
}

impl RowParser for OldLine {
    fn dim(&self) -> usize {
        self.dim
    }

    fn row_reader(&self) -> impl FnMut(&[u8], &mut Rows) -> Result<()> {
        |line, rows| {
            let fields: Vec<&[u8]> = words(line).collect();
            let [id, _, _, _, values] = fields[..] else {
                bail!(
                    "the line has {} fields; expected an id, three counters and the values",
                    fields.len()
                )
            };
            let values = values.strip_suffix(b",").unwrap_or(values).split(|&byte| byte == b',');
            let (found, expected) = (values.clone().count(), self.values);
            ensure!(
                found == expected,
                "the line has {found} values; `row_dims` adds up to {expected}"
            );
            for value in values.skip(self.start).take(self.dim) {
                rows.values.push(numbers::parse(value)?);
            }
            rows.set_key(id)
        }
    }
}
