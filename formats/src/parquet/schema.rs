//! What a file's top-level fields hold.

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};
use serde_json::Value;

use crate::columns::{Column, Columns, Shape};

/// Where a field's values are. The numbers are leaves: the columns that the file stores.
#[derive(Debug, Clone, Copy)]
pub enum Field {
    Plain(usize),
    List(usize),
    /// Dense, or sparse where a row has a size.
    Spark {
        size: usize,
        indices: usize,
        values: usize,
    },
    /// An index that pandas describes in the footer, and does not store.
    Range {
        start: i64,
        step: i64,
    },
    Unsupported,
}

impl Field {
    pub fn values(self) -> Option<usize> {
        match self {
            Self::Plain(values) | Self::List(values) | Self::Spark { values, .. } => Some(values),
            Self::Range { .. } | Self::Unsupported => None,
        }
    }
}

pub fn read(file: &FileMetaData) -> (Columns, Vec<Field>) {
    let schema = file.schema_descr();
    let leaves: Vec<usize> = (0..schema.num_columns()).collect();
    let same_field =
        |&a: &usize, &b: &usize| schema.get_column_root_idx(a) == schema.get_column_root_idx(b);
    let stored = leaves.chunk_by(same_field).map(|leaves| {
        let (shape, field) = classify(schema, leaves);
        (Column { name: schema.get_column_root(leaves[0]).name().to_owned(), shape }, field)
    });
    let (all, fields) = stored.chain(pandas_range(file)).unzip();
    (Columns { all, named: true }, fields)
}

fn classify(schema: &SchemaDescriptor, leaves: &[usize]) -> (Shape, Field) {
    let part = |name: &str| {
        let is_part = |&&leaf: &&usize| {
            schema.column(leaf).path().parts().get(1).is_some_and(|part| part == name)
        };
        leaves.iter().find(is_part).copied()
    };
    let is_list = |leaf: usize| {
        let column = schema.column(leaf);
        column.max_rep_level() == 1 && matches!(shape(&column), Shape::Integer | Shape::Float)
    };
    match (leaves, part("size"), part("indices"), part("values")) {
        (&[leaf], ..) if schema.column(leaf).max_rep_level() == 0 => {
            (shape(&schema.column(leaf)), Field::Plain(leaf))
        }
        (&[leaf], ..) if is_list(leaf) => (Shape::Vector, Field::List(leaf)),
        (_, Some(size), Some(indices), Some(values)) if is_list(indices) && is_list(values) => {
            (Shape::Vector, Field::Spark { size, indices, values })
        }
        _ => (Shape::Other, Field::Unsupported),
    }
}

pub fn shape(column: &ColumnDescriptor) -> Shape {
    use ConvertedType::{DATE, TIME_MICROS, TIME_MILLIS, TIMESTAMP_MICROS, TIMESTAMP_MILLIS};
    let logical = column.logical_type_ref();
    let is_time = matches!(
        logical,
        Some(LogicalType::Time(_) | LogicalType::Timestamp(_) | LogicalType::Unknown)
    ) || matches!(
        column.converted_type(),
        DATE | TIME_MICROS | TIME_MILLIS | TIMESTAMP_MICROS | TIMESTAMP_MILLIS
    );
    let is_decimal = column.converted_type() == ConvertedType::DECIMAL;
    match column.physical_type() {
        Type::INT32 | Type::INT64 if !is_time && (!is_decimal || column.type_scale() == 0) => {
            Shape::Integer
        }
        Type::FLOAT | Type::DOUBLE => Shape::Float,
        Type::BYTE_ARRAY if !is_decimal => Shape::Text,
        _ if is_half(column) => Shape::Float,
        _ if logical == Some(&LogicalType::Uuid) => Shape::Text,
        _ => Shape::Other,
    }
}

pub fn is_half(column: &ColumnDescriptor) -> bool {
    column.logical_type_ref() == Some(&LogicalType::Float16)
}

pub fn is_unsigned(column: &ColumnDescriptor) -> bool {
    matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64)
}

/// `set_index("id")` on consecutive ids leaves them nowhere else. The default index is left out.
fn pandas_range(file: &FileMetaData) -> Option<(Column, Field)> {
    let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == "pandas")?;
    let pandas: Value = serde_json::from_str(entry.value.as_ref()?).ok()?;
    let index = pandas.get("index_columns")?.get(0)?;
    let number = |name| index.get(name)?.as_i64();
    let (start, stop, step) = (number("start")?, number("stop")?, number("step")?);
    let name = index.get("name").and_then(Value::as_str);
    // A table that was filtered or split after it left pandas keeps a range that is not its own.
    let length = stop.checked_sub(start)?.unsigned_abs().div_ceil(step.unsigned_abs().max(1));
    let is_meant = (name.is_some() || (start, step) != (0, 1)) && length == file.num_rows() as u64;
    let column =
        Column { name: name.unwrap_or("__index_level_0__").to_owned(), shape: Shape::Integer };
    is_meant.then_some((column, Field::Range { start, step }))
}
