use std::collections::BTreeMap;

use serde::Deserialize;
use shardvec_protocol::KeyKind;

use crate::support::*;

fn save(path: &str) -> String {
    fixture(&format!("../paddle/{path}"))
}

#[derive(Deserialize)]
struct Pulled {
    pulled: BTreeMap<String, Vec<f32>>,
}

#[test]
fn saves_give_what_the_live_server_returned() {
    let cases = [
        ("sparse_naive/mode0", "naive", 18),
        ("sparse_adagrad/mode0", "adagrad", 18),
        ("sparse_std_adagrad/mode0", "std_adagrad", 18),
        ("sparse_adam/mode0", "adam", 18),
        ("ctr_adagrad/mode0", "adagrad", 18),
        ("ctr_adagrad/mode2", "adagrad", 4),
    ];
    for (case, rule, rows) in cases {
        let table = read_path(
            &save(&format!("{case}/000")),
            &format!("--format paddle --paddle-rule {rule}"),
        )
        .table();
        assert_eq!((table.kind, table.dim, table.keys.len()), (KeyKind::U64, 4, rows), "{case}");
        let json = std::fs::read(save(&format!("{case}.json"))).unwrap();
        let Pulled { pulled } = serde_json::from_slice(&json).unwrap();
        for (key, vector) in table.keys.iter().zip(&table.vectors) {
            // A pull may put show and click in front.
            for (found, expected) in vector.iter().zip(pulled[key].last_chunk::<4>().unwrap()) {
                assert!((found - expected).abs() <= 1e-5 * expected.abs(), "{case}, id {key}");
            }
        }
    }
}

#[test]
fn the_rule_must_be_named_and_must_fit() {
    read_path(&save("sparse_adagrad/mode0/000"), "").fails(&["--paddle-rule"]);
    read_path(&save("sparse_adagrad/mode0/000/part-000-00000.gz"), "").fails(&["--paddle-rule"]);
    read_path(&save("sparse_adagrad/mode0/000"), "--paddle-rule adam")
        .fails(&["line 1", "12 fields"]);
}

#[test]
fn short_lines_alone_leave_the_width_open() {
    let line = "7 0 0 0 1 0 0.5 1 1 1 1\n";
    read("part-000-00000", line, "--paddle-rule shared_adam").fails(&["--dim"]);
    read("part-000-00000", line, "--paddle-rule shared_adam --dim 2").gives(&["7"], &[[0.5, 0.0]]);
    let both = format!("{line}8 0 0 0 1 0 1.5 1 1 1 1 2.5 9 9 9 9\n");
    read("part-000-00000", both, "--paddle-rule shared_adam")
        .gives(&["7", "8"], &[[0.5, 0.0], [1.5, 2.5]]);
}

#[test]
fn an_older_save_is_read_through_its_meta_file() {
    let folder = Folder::new();
    let meta = |count| format!("param=emb\nrow_names=Moment,Param\nrow_dims=1,2\ncount={count}\n");
    folder.put("emb.shard/emb.block0.txt", "7\t1\t0\t1\t9,0.5,1.5,\n8\t1\t0\t1\t9,2.5,3.5\n");
    folder.put("emb.shard/emb.block0.meta", meta(2));
    read_path(&folder.path("emb.shard"), "").gives(&["7", "8"], &[[0.5, 1.5], [2.5, 3.5]]);
    folder.put("emb.shard/emb.block0.meta", meta(3));
    read_path(&folder.path("emb.shard"), "").fails(&["3 rows", "there are 2"]);
}
