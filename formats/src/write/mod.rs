//! Writers. A file appears under its name only when it is whole.

mod arrays;
mod lines;
mod output;
mod parquet;

use shardvec_protocol::{Batch, FloatType, KeyKind};

use self::output::Output;
use crate::Format;
use crate::arrays::npy;
use crate::error::{Result, Within, bail, ensure, error};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct WriteOptions {
    /// The format, instead of the one that the path's extension names.
    #[arg(long, value_parser = writable())]
    pub format: Option<Format>,
    /// Where the keys of a .npy export go [default: NAME.keys.npy beside NAME.npy].
    #[arg(long, value_name = "FILE")]
    pub keys: Option<String>,
}

const WRITABLE: [&str; 8] =
    ["npy", "safetensors", "parquet", "csv", "tsv", "jsonl", "word2vec", "word2vec-binary"];

fn writable() -> impl clap::builder::TypedValueParser<Value = Format> {
    use clap::builder::TypedValueParser;
    clap::builder::PossibleValuesParser::new(WRITABLE)
        .try_map(|name| clap::ValueEnum::from_str(&name, false))
}

/// What all of a file's batches have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Schema {
    pub kind: KeyKind,
    pub dim: usize,
    pub dtype: FloatType,
}

impl Schema {
    pub fn of(batch: &Batch) -> Self {
        Self { kind: batch.kind, dim: batch.vectors.dim(), dtype: batch.vectors.dtype() }
    }
}

trait Encoder: Send {
    fn write(&mut self, batch: &Batch) -> Result<()>;

    /// The finished files, in the order in which they are to appear.
    fn finish(self: Box<Self>, rows: u64) -> Result<Vec<Output>>;
}

/// An export under way. Dropped before [`Writer::finish`], it leaves nothing behind.
pub struct Writer {
    path: String,
    format: Format,
    schema: Schema,
    encoder: Box<dyn Encoder>,
    rows: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Written {
    pub rows: u64,
    pub bytes: u64,
    pub files: Vec<String>,
}

impl Writer {
    /// `expected_rows` may be wrong, which costs a copy of the file in some formats.
    pub fn create(
        path: &str,
        options: &WriteOptions,
        schema: Schema,
        expected_rows: u64,
    ) -> Result<Self> {
        let format = options.format.or_else(|| Format::of_name(path));
        let unknown = || error!("{path}: name the format with --format: {}", WRITABLE.join(", "));
        let format =
            format.filter(|format| WRITABLE.contains(&&*format.to_string())).ok_or_else(unknown)?;
        let encoder = encoder(path, format, options, schema, expected_rows).within(path)?;
        Ok(Self { path: path.to_owned(), format, schema, encoder, rows: 0 })
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let (found, expected) = (Schema::of(batch), self.schema);
        ensure!(found == expected, "{}: a batch has {found:?}; expected {expected:?}", self.path);
        self.rows += batch.keys.len() as u64;
        self.encoder.write(batch).within(&self.path)
    }

    /// Returns once the files are in place and on disk.
    pub fn finish(self) -> Result<Written> {
        let outputs = self.encoder.finish(self.rows).within(&self.path)?;
        let files = outputs.iter().rev().map(|output| output.path.clone()).collect();
        Ok(Written { rows: self.rows, bytes: output::publish(outputs).within(&self.path)?, files })
    }
}

fn encoder(
    path: &str,
    format: Format,
    options: &WriteOptions,
    schema: Schema,
    expected_rows: u64,
) -> Result<Box<dyn Encoder>> {
    ensure!(
        format == Format::Npy || options.keys.is_none(),
        "--keys does not apply to the {format} format"
    );
    let (output, gzip) = (Output::create(path)?, path.to_lowercase().ends_with(".gz"));
    Ok(match format {
        Format::Npy | Format::Safetensors | Format::Parquet if gzip => {
            bail!("the {format} format is not written with gzip")
        }
        Format::Npy => {
            let keys = options.keys.clone().unwrap_or_else(|| npy::keys_path(path));
            ensure!(keys.ends_with(".npy") && keys != path, "--keys must name another .npy file");
            Box::new(arrays::Npy::new(output, Output::create(&keys).within(&keys)?, schema)?)
        }
        Format::Safetensors => Box::new(arrays::Safetensors::new(output, schema, expected_rows)?),
        Format::Parquet => Box::new(parquet::Parquet::new(output, schema)?),
        _ => Box::new(lines::Lines::new(output, format, gzip, schema.dim, expected_rows)?),
    })
}
