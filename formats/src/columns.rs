//! Which of a table's columns holds the keys, and which the vectors.

use std::collections::{BTreeMap, HashSet};

use shardvec_protocol::quoted;

use crate::ReadOptions;
use crate::block::check_dim;
use crate::error::{Result, bail, ensure, error, listed};
use crate::keys::is_key_name;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Text,
    Integer,
    /// A number that is not written as an integer.
    Float,
    Vector,
    Other,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub shape: Shape,
}

pub struct Columns {
    pub all: Vec<Column>,
    /// Without a header, the columns are called 1, 2 and so on.
    pub named: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    pub key: Option<usize>,
    pub vector: Vector,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Vector {
    Cell(usize),
    /// A column for each dimension, in the vector's order.
    Spread(Vec<usize>),
}

impl Vector {
    pub fn columns(&self) -> &[usize] {
        match self {
            Self::Cell(column) => std::slice::from_ref(column),
            Self::Spread(columns) => columns,
        }
    }
}

impl Column {
    pub fn is_numeric(&self) -> bool {
        matches!(self.shape, Shape::Integer | Shape::Float)
    }

    /// What pandas, Polars and R write for a frame's row labels.
    fn is_index(&self) -> bool {
        let name = self.name.to_lowercase();
        ["", "index", "row_nr"].contains(&name.as_str())
            || name.starts_with("unnamed: ")
            || name.starts_with("__index_level_")
    }

    /// 0 for a name like `id`, 1 for one like `item_id`.
    fn key_rank(&self) -> Option<u8> {
        let name = self.name.to_lowercase();
        // Under `tokens` or `words`, a number is a count and a list is a text.
        let counts = self.shape != Shape::Text && name.ends_with('s') && name.len() > 4;
        let ends = ["_id", " id", "-id", ".id", "_key"].iter().any(|end| name.ends_with(end));
        match self.shape {
            _ if is_key_name(&name) && !counts => Some(0),
            Shape::Vector => None,
            _ => (ends || self.name.ends_with("Id") || self.name.ends_with("ID")).then_some(1),
        }
    }

    fn has_vector_name(&self) -> bool {
        let name = self.name.to_lowercase();
        ["vec", "emb", "feature", "values"].iter().any(|part| name.contains(part))
    }

    /// `emb_12` as `emb_` and 12.
    fn numbered(&self) -> Option<(String, u64)> {
        let name = self.name.trim_end_matches([']', ')']);
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        Some((stem.to_lowercase(), name[stem.len()..].parse().ok()?))
    }
}

impl Columns {
    pub fn layout(&self, options: &ReadOptions) -> Result<Layout> {
        let given_key = options.key_column.as_ref().filter(|_| options.keys.is_none());
        let given_key = given_key.map(|name| self.find(name, "--key-column")).transpose()?;
        let mut free: Vec<usize> =
            (0..self.all.len()).filter(|&at| Some(at) != given_key).collect();
        let vector = match &options.vector_columns[..] {
            [] => self.evident_vector(&free)?,
            patterns => Some(self.given_vector(patterns)?),
        };
        let taken: HashSet<&usize> = vector.iter().flat_map(Vector::columns).collect();
        free.retain(|at| !taken.contains(at));

        let key = match given_key {
            None if options.wants_own_keys() => self.infer_key(&free, vector.is_some())?,
            given => given,
        };
        self.check_key(key, options)?;
        let is_value = |at: usize| {
            let column = &self.all[at];
            Some(at) != key
                && column.is_numeric()
                && !column.is_index()
                && column.key_rank().is_none()
        };
        free.retain(|&at| is_value(at));
        let vector = match vector {
            Some(Vector::Spread(family)) if options.vector_columns.is_empty() => {
                let stray = self.having(&free, |column| column.shape == Shape::Float);
                ensure!(stray.is_empty(), "{}", self.ask_for_vector(&[family, stray].concat()));
                Vector::Spread(family)
            }
            Some(vector) => vector,
            None => self.remaining_numbers(free)?,
        };
        check_dim(vector.columns().len() as u64)?;
        self.check_distinct(key.iter().chain(vector.columns()))?;
        Ok(Layout { key, vector })
    }

    /// The key column of a table that has no vectors.
    pub fn key_only(&self, options: &ReadOptions) -> Result<usize> {
        let all: Vec<usize> = (0..self.all.len()).collect();
        let key = match &options.key_column {
            Some(name) => Some(self.find(name, "--key-column")?),
            None => self.infer_key(&all, true)?,
        };
        self.check_key(key, options)?;
        key.ok_or_else(|| error!("name the keys with --key-column: {}", self.describe(&all)))
    }

    /// A column of lists, or numbered columns such as `e0`, `e1`.
    fn evident_vector(&self, free: &[usize]) -> Result<Option<Vector>> {
        let lists = self
            .having(free, |column| column.shape == Shape::Vector && column.key_rank().is_none());
        let mut families = self.families(free);
        match (&lists[..], &self.having(&lists, Column::has_vector_name)[..], families.len()) {
            ([], _, 0 | 1) => Ok(families.pop().map(Vector::Spread)),
            (&[only], _, 0) | (_, &[only], _) => Ok(Some(Vector::Cell(only))),
            _ => bail!("{}", self.ask_for_vector(&[lists, families.concat()].concat())),
        }
    }

    /// Each is in the order of its numbers, since tools that sort names put `e10` before `e2`.
    fn families(&self, free: &[usize]) -> Vec<Vec<usize>> {
        let mut families = BTreeMap::<String, Vec<(u64, usize)>>::new();
        for at in self.having(free, |column| self.named && !column.is_index()) {
            if let Some((stem, number)) = self.all[at].numbered() {
                families.entry(stem).or_default().push((number, at));
            }
        }
        let in_order = |mut family: Vec<(u64, usize)>| {
            family.sort();
            family.into_iter().map(|(_, at)| at).collect::<Vec<_>>()
        };
        let is_vector = |family: &Vec<usize>| {
            family.len() > 1 && family.iter().any(|&at| self.all[at].is_numeric())
        };
        families.into_values().map(in_order).filter(is_vector).collect()
    }

    fn remaining_numbers(&self, numbers: Vec<usize>) -> Result<Vector> {
        let all: Vec<usize> = (0..self.all.len()).collect();
        ensure!(!numbers.is_empty(), "no column holds vectors or numbers: {}", self.describe(&all));
        // Whole numbers under a name of their own, beside floats, may be counts or labels.
        let doubtful = |column: &Column| column.shape == Shape::Integer && column.name.len() > 1;
        let has_floats = numbers.iter().any(|&at| self.all[at].shape == Shape::Float);
        if self.named && has_floats && !self.having(&numbers, doubtful).is_empty() {
            bail!("{}", self.ask_for_vector(&numbers));
        }
        Ok(Vector::Spread(numbers))
    }

    /// `apart` says that the vector lies outside the `free` columns.
    fn infer_key(&self, free: &[usize], apart: bool) -> Result<Option<usize>> {
        let unnamed = |column: &Column| match column.shape {
            Shape::Text => true,
            Shape::Integer => apart && !column.is_index(),
            _ => false,
        };
        let tiers = [
            self.having(free, |column| column.key_rank() == Some(0)),
            self.having(free, |column| column.key_rank() == Some(1)),
            self.having(free, unnamed),
        ];
        let ask = |choices: &[usize]| {
            let choices = self.describe(choices);
            error!("name the keys with --key-column, or number the rows with --no-keys: {choices}")
        };
        match tiers.iter().find(|tier| !tier.is_empty()).map(Vec::as_slice) {
            Some(&[only]) => return Ok(Some(only)),
            Some(several) => return Err(ask(several)),
            None => {}
        }
        // Integers in front of floats are ids. In front of more integers they could be values.
        let numbers = self.having(free, |column| column.is_numeric() && !column.is_index());
        if let [first, rest @ ..] = &numbers[..]
            && self.all[*first].shape == Shape::Integer
            && !rest.is_empty()
        {
            let evident = rest.iter().all(|&at| self.all[at].shape == Shape::Float);
            return if evident { Ok(Some(*first)) } else { Err(ask(&[*first])) };
        }
        match self.having(free, |column| column.is_index() && column.is_numeric())[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            ref several => Err(ask(several)),
        }
    }

    fn check_key(&self, key: Option<usize>, options: &ReadOptions) -> Result<()> {
        let Some(column) = key.map(|at| &self.all[at]) else { return Ok(()) };
        ensure!(
            column.shape != Shape::Float || options.key_type.is_some(),
            "the key column {} holds floats, which may have lost digits; \
             --key-type i64 takes whole ones, and --key-type string keeps their text",
            quoted(&column.name)
        );
        Ok(())
    }

    fn check_distinct<'a>(&self, used: impl Iterator<Item = &'a usize>) -> Result<()> {
        let mut counts = BTreeMap::<&str, usize>::new();
        self.all.iter().for_each(|column| *counts.entry(&column.name).or_default() += 1);
        let mut seen = HashSet::new();
        for &at in used {
            let name = &self.all[at].name;
            ensure!(seen.insert(at), "the column {} is used twice", quoted(name));
            ensure!(counts[name.as_str()] == 1, "several columns are called {}", quoted(name));
        }
        Ok(())
    }

    fn given_vector(&self, patterns: &[String]) -> Result<Vector> {
        const FLAG: &str = "--vector-columns";
        let mut chosen = Vec::new();
        for pattern in patterns {
            match (self.find(pattern, FLAG), pattern.split_once(".."), pattern.strip_suffix('*')) {
                (Ok(column), ..) => chosen.push(column),
                (_, Some((first, last)), _) => {
                    chosen.extend(self.find(first, FLAG)?..=self.find(last, FLAG)?)
                }
                (Err(absent), _, prefix) => {
                    let starts =
                        |&at: &usize| prefix.is_some_and(|p| self.all[at].name.starts_with(p));
                    let mut found: Vec<usize> = (0..self.all.len()).filter(starts).collect();
                    ensure!(!found.is_empty(), "{absent}");
                    found.sort_by_key(|&at| self.all[at].numbered().map(|(_, number)| number));
                    chosen.extend(found);
                }
            }
        }
        Ok(match chosen[..] {
            [only] if !self.all[only].is_numeric() => Vector::Cell(only),
            _ => Vector::Spread(chosen),
        })
    }

    fn find(&self, name: &str, flag: &str) -> Result<usize> {
        let exact = self.all.iter().position(|column| column.name == name);
        let folded = || self.all.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        exact.or_else(folded).ok_or_else(|| {
            let all: Vec<usize> = (0..self.all.len()).collect();
            error!("{flag} {} is not a column; there are {}", quoted(name), self.describe(&all))
        })
    }

    fn having(&self, among: &[usize], test: impl Fn(&Column) -> bool) -> Vec<usize> {
        among.iter().copied().filter(|&at| test(&self.all[at])).collect()
    }

    fn ask_for_vector(&self, choices: &[usize]) -> String {
        format!("name the vector's columns with --vector-columns: {}", self.describe(choices))
    }

    /// Names columns; a long run of numbered ones by its ends.
    fn describe(&self, columns: &[usize]) -> String {
        let follows = |&a: &usize, &b: &usize| {
            let next = self.all[a].numbered().map(|(stem, number)| (stem, number.wrapping_add(1)));
            next.is_some() && next == self.all[b].numbered()
        };
        let name = |&at: &usize| quoted(&self.all[at].name);
        listed(columns.chunk_by(follows).map(|run| match run {
            [first, _, .., last] => format!("{} to {}", name(first), name(last)),
            _ => listed(run.iter().map(name)),
        }))
    }

    /// The layout in words. Files that belong together have the same.
    pub fn explain(&self, layout: &Layout) -> Vec<String> {
        let vector = layout.vector.columns();
        let noun = if vector.len() == 1 { "column" } else { "columns" };
        let key = layout.key.map(|key| format!("keys: column {}", self.describe(&[key])));
        key.into_iter().chain([format!("vectors: {noun} {}", self.describe(vector))]).collect()
    }

    /// A note on the columns that are not read, if there are any.
    pub fn unused(&self, layout: &Layout) -> Option<String> {
        let used: HashSet<&usize> = layout.key.iter().chain(layout.vector.columns()).collect();
        let unused: Vec<usize> = (0..self.all.len()).filter(|at| !used.contains(at)).collect();
        (!unused.is_empty()).then(|| format!("columns not read: {}", self.describe(&unused)))
    }
}
