//! What a `reduce` computes.

use serde_json::{Value, json};
use shardvec_client::protocol::groups::{Arrival, Data, Op, Reduce};
use shardvec_client::protocol::{Code, Strings};

use super::{agreed, all_ranks, leave, reduce, seat};
use crate::harness::{Server, block_on};
use crate::training::{typed, with};

#[test]
fn four_ranks_in_every_order_give_the_bits_of_rank_order() {
    let server = Server::start();
    let terms = [[1e8f32, 0.1], [3.0, 1e-9], [-1e8, 0.7], [0.3, -0.8]];
    let sum = |order: [usize; 4]| {
        [0, 1].map(|at| order.iter().fold(0.0, |sum, &rank| sum + terms[rank][at]))
    };
    let orders = (0..256).map(|code| [0, 2, 4, 6].map(|shift| code >> shift & 3));
    let orders: Vec<_> = orders.filter(|order| (0..4).all(|rank| order.contains(&rank))).collect();
    assert!(orders.len() == 24 && orders.iter().any(|&order| sum(order) != sum([0, 1, 2, 3])));

    let mut step = 0;
    for order in orders {
        for sparse in [false, true] {
            step += 1;
            let bodies = order.map(|rank| match sparse {
                true => with(seat(step, rank, 4), json!({"ids": [9], "vectors": [terms[rank]]})),
                false => with(seat(step, rank, 4), json!({"values": terms[rank]})),
            });
            bodies[..3].iter().for_each(|body| leave(&server, body));
            let reply = agreed(bodies.into_iter().rev().map(|it| reduce(&server, it)).collect());
            let result = if sparse { &reply["vectors"][0] } else { &reply["values"] };
            assert_eq!(typed::<[f32; 2]>(result), sum([0, 1, 2, 3]), "{order:?}");
        }
    }
}

#[test]
fn each_type_sums_in_its_own_arithmetic() {
    let server = Server::start();
    let big = (1i64 << 53) + 1;
    let cases = [
        ("f32", "sum", json!([[0.1], [0.2], [0]]), json!([0.3])),
        ("f64", "sum", json!([[0.1], [0.2], [1e-300]]), json!([0.30000000000000004])),
        ("i32", "sum", json!([[i32::MAX], [5], [-6]]), json!([i32::MAX - 1])),
        ("i64", "sum", json!([[big], [big], [1]]), json!([2 * big + 1])),
        ("f32", "mean", json!([[1, -3], [2, 0], [6, 0]]), json!([3.0, -1.0])),
        ("i32", "mean", json!([[1], [2], [2]]), json!([5.0 / 3.0])),
        ("f32", "sum", json!([[], [], []]), json!([])),
    ];
    for (step, (dtype, op, lists, expected)) in (0..).zip(cases) {
        let own = [0, 1, 2].map(|rank| json!({"values": lists[rank]}));
        let reply = agreed(all_ranks(&server, step, json!({"dtype": dtype, "op": op}), &own));
        assert_eq!(reply, json!({"step": step, "values": expected}), "{dtype} {op}");
    }
}

#[test]
fn a_sum_past_its_type_is_an_error_for_every_rank() {
    let server = Server::start();
    let cases = [
        ("i32", json!(i32::MAX)),
        ("i64", json!(i64::MIN)),
        ("f32", json!(3e38)),
        ("f64", json!(1e308)),
    ];
    for (step, (dtype, value)) in (0..).zip(cases) {
        let own = vec![json!({"values": [1, value]}); 2];
        for reply in all_ranks(&server, step, json!({"dtype": dtype}), &own) {
            reply.refused(400, "value_out_of_range", &["values[1]", dtype]);
        }
    }
    let own = vec![json!({"ids": [4], "vectors": [[0, 3e38]]}); 2];
    for reply in all_ranks(&server, 4, json!({}), &own) {
        reply.refused(400, "value_out_of_range", &["column 1 of key 4"]);
    }
}

#[test]
fn rows_merge_as_in_paddle_with_ids_ascending() {
    let server = Server::start();
    let paddle: Value =
        serde_json::from_str(include_str!("../../fixtures/paddle-operators.json")).unwrap();
    let (input, out) = (&paddle["merge_add"][1]["input"], &paddle["merge_add"][1]["out"]);
    let own = [
        json!({"ids": [], "vectors": []}),
        json!({"ids": input["rows"], "vectors": input["values"]}),
    ];
    let reply = agreed(all_ranks(&server, 0, json!({}), &own));
    assert_eq!((&reply["ids"], &reply["vectors"]), (&out["rows"], &out["values"]));
    let nothing = agreed(all_ranks(&server, 1, json!({}), &[own[0].clone(), own[0].clone()]));
    assert_eq!(nothing, json!({"step": 1, "ids": [], "vectors": []}));
}

#[test]
fn ids_are_ordered_and_printed_by_their_kind() {
    let server = Server::start();
    let cases = [
        (json!({}), json!([["10"], [-1]]), json!([-1, 10])),
        (json!({"keys": "u64"}), json!([[10], [-1]]), json!([10, u64::MAX])),
        (json!({"keys": "i64"}), json!([["10"], ["9"]]), json!([9, 10])),
        (json!({}), json!([["b"], ["007"]]), json!(["007", "b"])),
    ];
    for (step, (keys, ids, expected)) in (0..).zip(cases) {
        let own = [0, 1].map(|rank| json!({"ids": ids[rank], "vectors": [[3]], "op": "mean"}));
        let reply = agreed(all_ranks(&server, step, keys, &own));
        assert_eq!((&reply["ids"], &reply["vectors"]), (&expected, &json!([[1.5], [1.5]])));
    }
}

#[test]
fn ranks_may_mix_json_and_frames() {
    let server = Server::start();
    let client = server.client();
    let words = |words: &[&str]| Strings::from_iter(words);
    block_on(async {
        leave(&server, &with(seat(0, 0, 2), json!({"values": [1, 2], "dtype": "i64"})));
        let ours = Reduce::new(Data::flat(vec![10i64, 20]));
        let reply = client.reduce("g", &Arrival::new(0, 1, 2), &ours).await.unwrap();
        assert_eq!(reply.data, Some(Data::flat(vec![11i64, 22])));
        let again = with(seat(0, 1, 2), json!({"values": [10, 20], "dtype": "i64"}));
        assert_eq!(reduce(&server, again).ok()["values"], json!([11, 22]));

        let theirs = json!({"ids": ["b"], "vectors": [[1, 2]], "dtype": "f64", "op": "mean"});
        leave(&server, &with(seat(1, 0, 2), theirs));
        let data = Data::rows(words(&["b", "a"]), 2, vec![3f64, 4.0, 5.0, 6.0]);
        let ours = Reduce { op: Op::Mean, ..Reduce::new(data) };
        let reply = client.reduce("g", &Arrival::new(1, 1, 2), &ours).await.unwrap();
        assert_eq!(
            reply.data,
            Some(Data::rows(words(&["a", "b"]), 2, vec![2.5f64, 3.0, 2.0, 3.0]))
        );

        client.barrier("g", &Arrival::new(2, 0, 1)).await.unwrap();
        let late = client.barrier("g", &Arrival::new(1, 0, 1)).await.unwrap_err();
        assert_eq!(late.code(), Some(Code::Conflict));
    });
}

#[test]
fn a_bad_contribution_is_refused_and_does_not_count() {
    let server = Server::with(&["--max-ids", "3"]);
    let flat = with(seat(0, 0, 1), json!({"values": [1]}));
    let rows = with(seat(0, 0, 1), json!({"ids": [1, 2], "vectors": [[1], [2]]}));
    for (body, change, name) in [
        (&flat, json!({"rank": 1}), "`rank` is 1"),
        (&flat, json!({"size": 0}), "`size` is 0"),
        (&flat, json!({"size": 1_000_000}), "16384"),
        (&flat, json!({"step": -1}), "step"),
        (&flat, json!({"run": ""}), "`run`"),
        (&flat, json!({"timeout_ms": u64::MAX}), "timeout_ms"),
        (&flat, json!({"op": "max"}), "max"),
        (&flat, json!({"colour": 1}), "colour"),
        (&flat, json!({"values": null}), "either `values`"),
        (&flat, json!({"values": [1.5], "dtype": "i32"}), "1.5"),
        (&flat, json!({"values": [1i64 << 31], "dtype": "i32"}), "2147483648"),
        (&flat, json!({"values": [1e39]}), "values"),
        (&flat, json!({"lr": 1}), "`apply`"),
        (&flat, json!({"apply": "w", "dtype": "i32"}), "gradients"),
        (&rows, json!({"values": [1]}), "either `values`"),
        (&rows, json!({"vectors": [[1]]}), "1 rows; expected 2"),
        (&rows, json!({"vectors": [[1], [2, 3]]}), "vectors[1]"),
        (&rows, json!({"ids": [[1, 2]]}), "nested"),
        (&rows, json!({"apply": "dense/w"}), "dense/w"),
    ] {
        reduce(&server, with(body.clone(), change)).refused(400, "bad_request", &[name]);
    }
    reduce(&server, with(rows, json!({"ids": [1, 2, 3, 4]}))).refused(413, "too_large", &["ids"]);
    let barrier = server.call("POST", "/v1/groups/g/barrier", flat.clone());
    barrier.refused(400, "bad_request", &["`values`"]);

    let not_finite = Reduce::new(Data::flat(vec![0.0, f32::NAN]));
    let part = Arrival::new(0, 0, 1).to_part(Some(&not_finite));
    let frame = shardvec_client::protocol::frame::encode(vec![part]).concat();
    let send = |kind| server.send("POST", "/v1/groups/g/reduce", &[("content-type", kind)], &frame);
    send("application/x-shardvec").refused(400, "value_out_of_range", &["values[1]", "NaN"]);
    send("application/octet-stream").refused(400, "bad_request", &["JSON or a frame"]);
    assert_eq!(reduce(&server, flat).ok()["values"], json!([1.0]));
}
