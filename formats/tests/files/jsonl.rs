use shardvec_protocol::KeyKind;

use crate::support::*;

#[test]
fn what_pandas_writes_is_read() {
    read_fixture("words.jsonl", "").gives(&WORDS, &VECTORS);
    read_fixture("spread.jsonl", "").gives(&IDS, &VECTORS);
    read("a.jsonl", "[1, 2]\r\n\r\n[3, 4]", "").gives(&["0", "1"], &[[1.0, 2.0], [3.0, 4.0]]);
}

#[test]
fn a_quoted_key_is_a_string() {
    let kind = |keys: [&str; 2]| {
        let text = keys.map(|key| format!("{{\"v\": [1], \"id\": {key}}}\n")).concat();
        read("a.jsonl", text, "").gives(&["7", "8"], &[[1.0]; 2]).kind
    };
    assert_eq!(kind(["7", "8"]), KeyKind::I64);
    assert_eq!(kind(["7", "\"8\""]), KeyKind::String);
    assert_eq!(kind(["\"\\u0037\"", "\"8\""]), KeyKind::String);
}

#[test]
fn a_bad_line_is_named() {
    let cases = [
        (r#"{"id": 3, "v": null}"#, "\"v\" is missing or null"),
        (r#"{"v": [1, 2]}"#, "\"id\" is missing"),
        (r#"{"id": 3, "v": [1, null]}"#, "\"null\" is not a finite number"),
        (r#"{"id": 3, "v": [1, NaN]}"#, "NaN"),
        (r#"{"id": 3, "v": [1]}"#, "1 values; expected 2"),
        (r#"{"id": 3, "id": 4, "v": [1, 2]}"#, "occurs twice"),
        (r#"{"id": 3, "v": [1, 2"#, "not a JSON object"),
    ];
    for (line, message) in cases {
        let text = format!("{{\"id\": 1, \"v\": [1, 2]}}\n{line}\n{{\"id\": 2, \"v\": [3, 4]}}\n");
        read("a.jsonl", &text, "").fails(&["a.jsonl: line 2", message]);
        read("a.jsonl", &text, "--skip-bad-rows").gives(&["1", "2"], &[[1.0, 2.0], [3.0, 4.0]]);
    }
}

#[test]
fn a_whole_json_document_is_refused_with_the_remedy() {
    read("a.json", "[\n {\"id\": 1, \"v\": [1]}\n]", "").fails(&["a row to a line"]);
}

#[test]
fn a_list_elsewhere_on_the_line_is_not_the_vector() {
    let text = r#"{"id": "v", "note": "[9, 9]", "v": [1, 2]}
{"meta": {"v": [9, 9]}, "id": "b", "v": [[3, 4]]}"#;
    read("a.jsonl", text, "--vector-columns v").gives(&["v", "b"], &[[1.0, 2.0], [3.0, 4.0]]);
}
