//! What an import or a dry run prints when it is over.

use std::fmt::Write;

use indicatif::HumanCount;
use serde::Serialize;
use shardvec_formats::{Reader, Skipped};
use shardvec_protocol::admin::{ImportReport, VersionState};
use shardvec_protocol::{Batch, Dtype, Key, KeyKind};

use super::progress::Progress;

const PREVIEW_ROWS: usize = 5;
const PREVIEW_VALUES: usize = 8;

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    outcome: Outcome,
    #[serde(flatten)]
    reading: Reading,
    seconds: f64,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Imported(ImportReport),
    Previewed(Preview),
}

/// How the file was understood.
#[derive(Serialize)]
pub struct Reading {
    format: String,
    pub keys: KeyKind,
    pub notes: Vec<String>,
    skipped: Skipped,
}

#[derive(Serialize)]
pub struct Preview {
    table: String,
    /// Repeated keys are counted each time: telling them apart would take memory for every key.
    pub rows: u64,
    dim: usize,
    dtype: Dtype,
    first_rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    id: Key,
    vector: Vec<f32>,
}

impl Reading {
    pub fn of(reader: &Reader) -> Self {
        Self {
            format: reader.format().to_string(),
            keys: reader.key_kind(),
            notes: reader.notes().to_vec(),
            skipped: reader.skipped().clone(),
        }
    }
}

impl Preview {
    pub fn new(table: &str, dim: usize) -> Self {
        Self {
            table: table.to_owned(),
            rows: 0,
            dim,
            dtype: Dtype::default(),
            first_rows: Vec::new(),
        }
    }

    pub fn add(&mut self, batch: &Batch, dtype: Option<Dtype>) {
        self.rows += batch.keys.len() as u64;
        self.dtype = dtype.unwrap_or(batch.vectors.dtype().into());
        for at in 0..batch.keys.len().min(PREVIEW_ROWS - self.first_rows.len()) {
            let vector = batch.vectors.slice(at..at + 1).to_f32().into_owned();
            self.first_rows.push(Row { id: batch.keys.key(at, batch.kind), vector });
        }
    }
}

impl Summary {
    pub fn new(outcome: Outcome, reading: Reading, progress: &Progress) -> Self {
        Self { outcome, reading, seconds: progress.seconds() }
    }

    pub fn describe(&self) -> String {
        let Reading { format, keys, notes, skipped } = &self.reading;
        let rows = |rows: u64, dim: usize, dtype: Dtype| {
            format!("{} of width {dim} ({dtype}, {keys} keys)", counted(rows, "row"))
        };
        let mut details = vec![format!("format: {format}")];
        details.extend(notes.iter().cloned());
        let mut text = match &self.outcome {
            Outcome::Imported(report) => {
                let ImportReport { table, version, state, max_error, rms_error, dtype, .. } =
                    report;
                if report.duplicates > 0 {
                    details.push("of rows with the same key, the last was kept".into());
                }
                if *max_error > 0.0 {
                    details.push(format!("error from storing as {dtype}: at most {max_error:.3e}, rms {rms_error:.3e}"));
                }
                if *state == VersionState::Staged {
                    details.push(format!("to make it live: shardvec activate {table}={version}"));
                }
                format!(
                    "{table}: imported {}, {}, in {:.2} s; version {version} is {state}",
                    rows(report.rows, report.dim, *dtype),
                    counted(report.duplicates, "duplicate"),
                    self.seconds
                )
            }
            Outcome::Previewed(preview) => {
                details.extend(preview.first_rows.iter().map(Row::describe));
                let rows = rows(preview.rows, preview.dim, preview.dtype);
                format!("{}: would import {rows}; nothing was sent", preview.table)
            }
        };
        if skipped.rows > 0 {
            let more =
                if skipped.rows > skipped.examples.len() as u64 { ", starting with" } else { "" };
            details.push(format!("skipped {}{more}:", counted(skipped.rows, "bad row")));
            details.extend(skipped.examples.iter().map(|example| format!("  {example}")));
        }
        details.iter().for_each(|line| _ = write!(text, "\n  {line}"));
        text
    }
}

impl Row {
    fn describe(&self) -> String {
        let values: Vec<String> =
            self.vector.iter().take(PREVIEW_VALUES).map(|value| format!("{value:?}")).collect();
        let more = if self.vector.len() > PREVIEW_VALUES { ", ..." } else { "" };
        format!("{} = [{}{more}]", self.id, values.join(", "))
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
