use shardvec_formats::ReadOptions;
use shardvec_protocol::{Dtype, FloatType, KeyKind};

use crate::support::*;

#[test]
fn npy_gives_the_rows_that_numpy_shows() {
    for name in ["f32.npy", "fortran.npy", "big-endian-f64.npy", "version-2.npy", "f32.npy.gz"] {
        assert_eq!(read_fixture(name, "").gives(&ROW_NUMBERS, &VECTORS).dtype, FloatType::F32);
    }
    assert_eq!(read_fixture("f16.npy", "").gives(&ROW_NUMBERS, &VECTORS).dtype, FloatType::F16);
    read_fixture("int8.npy", "").gives(&["0", "1"], &[[1.0, -2.0], [127.0, -128.0]]);
}

#[test]
fn fortran_order_holds_across_many_blocks() {
    let rows = 300_000;
    let values: Vec<f32> = (0..2 * rows).map(|value| value as f32).collect();
    let file = npy("<f4", "True", &format!("{rows}, 2"), bytemuck::cast_slice(&values));
    let table = read("a.npy", file, "").table();
    assert!(
        table
            .vectors
            .iter()
            .eq(&(0..rows).map(|at| vec![at as f32, (rows + at) as f32]).collect::<Vec<_>>())
    );
}

#[test]
fn an_array_with_no_rows_keeps_its_width_and_type() {
    let table = read_fixture("no-rows.npy", "").table();
    assert_eq!((table.keys.len(), table.dim, table.dtype), (0, 3, FloatType::F16));
}

#[test]
fn a_value_that_f32_cannot_hold_is_an_error_or_a_counted_skip() {
    read_fixture("1e300.npy", "").fails(&[
        "1e300.npy: row 1",
        "1e300 is too large",
        "--skip-bad-rows",
    ]);
    let table =
        read_fixture("1e300.npy", "--skip-bad-rows").gives(&["0", "3"], &[[1.0, 2.0], [5.0, 6.0]]);
    assert_eq!(table.skipped.rows, 2);
    assert!(table.skipped.examples[1].contains("row 2 (counting from 0): the vector holds NaN"));
}

#[test]
fn a_value_too_large_for_the_storage_type_names_its_row() {
    let folder = Folder::new();
    let path =
        folder.put("a.npy", npy("<f4", "False", "2, 1", bytemuck::cast_slice(&[1.0f32, 1e5])));
    let options = ReadOptions { storage: Some(Dtype::F16), ..ReadOptions::default() };
    read_with(&path, &options).fails(&["row 1", "100000.0 is too large for f16"]);
    read("a.npy", npy("<f2", "False", "2, 1", &[0, 0, 0, 0xfc]), "").fails(&["row 1", "-inf"]);
}

#[test]
fn absurd_headers_are_refused_without_allocating() {
    read("a.npy", npy("<f4", "False", "1000000000000, 4", &[0; 16]), "")
        .fails(&["1000000000000 rows", "after 1"]);
    read("a.npy", npy("<f4", "True", "1000000000000, 4", &[0; 16]), "")
        .fails(&["1000000000000 rows"]);
    read("a.npy", npy("<f4", "False", "1, 1000000000000", &[]), "").fails(&["1 to 65536"]);
    read("a.npy", npy("<f4", "False", "1000000000000, 1000000000000", &[]), "")
        .fails(&["no file can hold"]);
    read("a.npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff{", "").fails(&["header claims"]);
    read("a.safetensors", b"\xff\xff\xff\xff\xff\xff\xff\x7f{}", "").fails(&["header claims"]);
}

#[test]
fn a_file_that_is_cut_anywhere_is_an_error() {
    let names = [
        "f32.npy",
        "f32.npy.gz",
        "ids.npz",
        "ids.safetensors",
        "word2vec.bin.gz",
        "spread.csv.gz",
        "u64.parquet",
    ];
    for name in names {
        let bytes = fixture_bytes(name);
        (0..bytes.len()).for_each(|length| read(name, &bytes[..length], "").fails(&[name]));
    }
    read("a.npy", [fixture_bytes("f32.npy"), fixture_bytes("f32.npy")].concat(), "")
        .fails(&["more data follows"]);
}

#[test]
fn arrays_that_are_not_tables_are_refused() {
    read_fixture("three-dimensions.npy", "").fails(&["[2, 2, 3]", "two dimensions"]);
    read_fixture("objects.npy", "").fails(&["Python objects", ".astype(str)"]);
    read_fixture("f32.npy", "--dim 4").fails(&["3 values each", "--dim is 4"]);
    read_fixture("f32.npy", "--tensor a").fails(&["--tensor does not apply"]);
}

#[test]
fn npz_pairs_vectors_with_their_keys() {
    read_fixture("ids.npz", "").gives(&IDS, &VECTORS);
    read_fixture("words-packed.npz", "").gives(&WORDS, &VECTORS);
    read_fixture("choices.npz", "").fails(&["--tensor", "\"items\" (f32 [4, 3])", "\"users\""]);
    read_fixture("choices.npz", "--tensor users").fails(&[
        "--key-column",
        "--no-keys",
        "\"labels\"",
    ]);
    read_fixture("choices.npz", "--tensor users --key-column labels").gives(&IDS, &VECTORS);
    read_fixture("choices.npz", "--tensor users --no-keys").gives(&ROW_NUMBERS, &VECTORS);
}

#[test]
fn a_flipped_bit_in_an_npz_is_caught() {
    let mut bytes = fixture_bytes("ids.npz");
    let at = memchr::memmem::find(&bytes, &6.5f32.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    read("a.npz", bytes, "").fails(&["checksum"]);
}

#[test]
fn safetensors_keep_their_float_type() {
    read_fixture("types.safetensors", "")
        .fails(&["--tensor", "\"bf16\"", "\"f16\"", "\"f32\"", "\"f64\""]);
    read_fixture("types.safetensors", "--tensor f8").fails(&["\"f8\" is not there", "\"f16\""]);
    let types = [
        ("f16", FloatType::F16),
        ("bf16", FloatType::Bf16),
        ("f32", FloatType::F32),
        ("f64", FloatType::F32),
    ];
    for (name, dtype) in types {
        let table = read_fixture("types.safetensors", &format!("--tensor {name}"));
        assert_eq!(table.gives(&ROW_NUMBERS, &VECTORS).dtype, dtype);
    }
    assert_eq!(read_fixture("ids.safetensors", "").gives(&IDS, &VECTORS).kind, KeyKind::I64);
}

#[test]
fn the_index_says_which_file_holds_a_tensor() {
    for path in ["model", "model/model.safetensors.index.json"] {
        let table = read_fixture(path, "--tensor embed.weight").gives(&ROW_NUMBERS, &VECTORS);
        assert_eq!(table.dtype, FloatType::Bf16);
        read_fixture(path, "").fails(&["\"embed.weight\"", "\"head.weight\""]);
    }
    let outside = r#"{"weight_map": {"a": "../a.safetensors"}}"#;
    read("model.safetensors.index.json", outside, "").fails(&["outside its folder"]);
}

#[test]
fn a_pickle_is_refused_with_the_line_that_converts_it() {
    read_fixture("pytorch_model.bin", "").fails(&["pickle", "torch.load(", "save_file("]);
    read_fixture("table.pkl", "").fails(&["pickle", "read_pickle(", "to_parquet("]);
}

#[test]
fn hugectr_needs_a_whole_row_for_each_key() {
    read_fixture("hugectr", "").gives(&IDS, &VECTORS);
    read_fixture("hugectr", "--dim 2").fails(&["32 bytes", "48"]);
    let folder = Folder::new();
    folder.put("key", fixture_bytes("hugectr/key"));
    folder.put("emb_vector", &fixture_bytes("hugectr/emb_vector")[..44]);
    read_path(&folder.path(""), "").fails(&["key takes 32 bytes", "emb_vector takes 44"]);
}
