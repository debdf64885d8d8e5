use shardvec_protocol::{FloatType, KeyKind};

use crate::support::*;

#[test]
fn every_usual_codec_is_read() {
    for codec in ["snappy", "gzip", "zstd", "lz4", "brotli", "none"] {
        read_fixture(&format!("{codec}.parquet"), "").gives(&IDS, &VECTORS);
    }
}

#[test]
fn every_layout_of_vectors_is_read() {
    for name in ["pandas-doubles.parquet", "spread.parquet", "spark-ml.parquet"] {
        read_fixture(name, "").gives(&IDS, &VECTORS);
    }
    assert_eq!(read_fixture("fixed-f16.parquet", "").gives(&WORDS, &VECTORS).dtype, FloatType::F16);
}

#[test]
fn keys_keep_their_type_and_may_be_a_pandas_index() {
    let table = read_fixture("u64.parquet", "").table();
    assert_eq!((table.kind, &*table.keys[1]), (KeyKind::U64, "18446744073709551615"));
    read_fixture("pandas-index.parquet", "").gives(&WORDS, &VECTORS);
    read_fixture("range.parquet", "").gives(&["10", "11", "12", "13"], &VECTORS);
}

#[test]
fn choices_are_listed_with_their_flag() {
    read_fixture("choices.parquet", "").fails(&["--vector-columns", "\"a\", \"b\""]);
    read_fixture("choices.parquet", "--vector-columns b")
        .fails(&["--key-column", "\"user_id\", \"item_id\""]);
    read_fixture("choices.parquet", "--vector-columns b --key-column user_id")
        .gives(&IDS, &VECTORS);
}

#[test]
fn a_spark_folder_passes_over_markers_and_empty_parts() {
    read_fixture("spark", "").gives(&IDS, &VECTORS);
}

#[test]
fn a_folder_that_is_not_one_table_is_refused() {
    let folder = Folder::new();
    folder.put("day=1/a.parquet", fixture_bytes("snappy.parquet"));
    folder.put("day=2/a.parquet", fixture_bytes("fixed-f16.parquet"));
    read_path(&folder.path(""), "").fails(&["day=2/a.parquet has", "string keys"]);
    folder.put("_delta_log/0.json", "{}");
    read_path(&folder.path(""), "").fails(&["Delta"]);
}

#[test]
fn nulls_and_short_vectors_are_errors_or_counted_skips() {
    read_fixture("bad.parquet", "").fails(&["bad.parquet: row 1", "the vector is null"]);
    let table = read_fixture("bad.parquet", "--skip-bad-rows")
        .gives(&["0", "6"], &[[1.0, 2.0], [7.0, 8.0]]);
    let causes: Vec<&str> =
        table.skipped.examples.iter().filter_map(|text| text.rsplit(": ").next()).collect();
    let expected = [
        "the vector is null",
        "the vector has a null element",
        "the vector has 1 values; expected 2",
        "the vector has 0 values; expected 2",
        "the key is null",
    ];
    assert_eq!(causes, expected);

    read_fixture("spread-bad.parquet", "").fails(&["row 1", "column \"e0\" is null"]);
    let table = read_fixture("spread-bad.parquet", "--skip-bad-rows").gives(&["1"], &[[1.0, 2.0]]);
    assert!(table.skipped.examples[1].contains("too large for f32"));
}

#[test]
fn a_column_for_each_dimension_holds_across_windows() {
    use parquet::data_type::FloatType as Float;
    use parquet::file::writer::SerializedFileWriter;

    let rows = 300_000;
    let schema = "message table { required float x; required float y; }";
    let schema = parquet::schema::parser::parse_message_type(schema).unwrap();
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for sign in [1.0, -1.0] {
        let values: Vec<f32> = (0..rows).map(|at| sign * at as f32).collect();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Float>().write_batch(&values, None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let table = read("a.parquet", writer.into_inner().unwrap(), "").table();
    assert!(table.vectors.into_iter().eq((0..rows).map(|at| vec![at as f32, -(at as f32)])));
}
