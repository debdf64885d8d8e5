use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use encoding_rs::Encoding;
use shardvec_protocol::{Dtype, KeyKind};
use strum::VariantNames;

use crate::error::{Result, bail, ensure, error};
use crate::{Format, PaddleRule};

/// How to read a file. Whatever is left unset is inferred, if only one reading makes sense.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Reading the file", about = None, long_about = None)]
pub struct ReadOptions {
    /// The format, if the file's name and first bytes do not tell.
    #[arg(long)]
    pub format: Option<Format>,
    /// The tensor or array that holds the vectors (safetensors, .npz).
    #[arg(long, value_name = "NAME")]
    pub tensor: Option<String>,
    /// A file with one key for each row: .npy, lines of text, or a table with a header.
    #[arg(long, value_name = "FILE")]
    pub keys: Option<String>,
    /// The column, field or tensor that holds the keys.
    #[arg(long, value_name = "NAME")]
    pub key_column: Option<String>,
    /// Give the rows the ids 0, 1, 2 and so on.
    #[arg(long, conflicts_with_all = ["keys", "key_column"])]
    pub no_keys: bool,
    /// Read the keys as this type; one that does not fit is a bad row.
    #[arg(long, value_name = "TYPE", value_parser = choice::<KeyKind>())]
    pub key_type: Option<KeyKind>,
    /// The columns or fields that hold the vector: names, ranges (e0..e63) or prefixes (emb_*).
    #[arg(long, value_name = "NAMES", value_delimiter = ',', alias = "vector-column")]
    pub vector_columns: Vec<String>,
    /// The width of the vectors, where the file leaves it open. Otherwise it is checked.
    #[arg(long, value_name = "N")]
    pub dim: Option<usize>,
    /// Whether a CSV or TSV file has a header.
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub header: Option<bool>,
    /// The character between the cells of a CSV file, or `tab`.
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub delimiter: Option<u8>,
    /// The decimal mark of a CSV or TSV file.
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Decimal>,
    /// Quotes in a CSV or TSV file are plain characters.
    #[arg(long)]
    pub no_quotes: bool,
    /// The encoding of text without a byte-order mark, such as windows-1252 [default: utf-8].
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub encoding: Option<&'static Encoding>,
    /// The optimizer that a Paddle save was trained with.
    #[arg(long, value_name = "RULE")]
    pub paddle_rule: Option<PaddleRule>,
    /// Count and leave out rows that cannot be read, instead of stopping at the first.
    #[arg(long)]
    pub skip_bad_rows: bool,
    /// The key kind of the table that the rows are for. Keys that fit it take it.
    #[arg(skip)]
    pub table_keys: Option<KeyKind>,
    /// The type that the rows will be stored in. A value too large for it is a bad row.
    #[arg(skip)]
    pub storage: Option<Dtype>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n.-+".contains(&byte) => Ok(byte),
        _ => {
            bail!("expected `tab`, or one ASCII character that is no quote and no part of a number")
        }
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding> {
    let encoding = Encoding::for_label_no_replacement(label.as_bytes());
    encoding.ok_or_else(|| error!("expected an encoding such as windows-1252, gbk or utf-16le"))
}

/// Parses one of a protocol type's names, and lists them in the help.
pub fn choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + std::str::FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}

impl ReadOptions {
    /// Whether the keys are to come from the same file as the vectors.
    pub(crate) fn wants_own_keys(&self) -> bool {
        self.keys.is_none() && !self.no_keys
    }

    /// Refuses an option that this format would ignore.
    pub(crate) fn check(&self, format: Format) -> Result<()> {
        use Format::*;
        let tensors = matches!(format, Npz | Safetensors);
        let cells = matches!(format, Csv | Tsv);
        let columns = cells || matches!(format, Parquet | Jsonl);
        let text = cells || matches!(format, Jsonl | Word2vec | Glove | Paddle);
        let keys_apart = self.keys.is_some();
        let flags = [
            ("--tensor", self.tensor.is_some(), tensors),
            ("--key-column", self.key_column.is_some(), tensors || columns || keys_apart),
            ("--vector-columns", !self.vector_columns.is_empty(), columns),
            ("--header", self.header.is_some(), cells),
            ("--delimiter", self.delimiter.is_some(), cells),
            ("--decimal", self.decimal.is_some(), cells),
            ("--no-quotes", self.no_quotes, cells),
            ("--encoding", self.encoding.is_some(), text || keys_apart),
            ("--paddle-rule", self.paddle_rule.is_some(), format == Paddle),
        ];
        for (flag, given, applies) in flags {
            ensure!(applies || !given, "{flag} does not apply to the {format} format");
        }
        Ok(())
    }
}
