//! Random calls on the service and on a plain map must give the same answers.

use std::collections::HashMap;

use half::{bf16, f16};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use shardvec_protocol::{Lookup, json::decode_one};

use crate::encodings::{RAW, floats};
use crate::harness::{Server, block_on};

const PADDING: u64 = 5;
const INIT: f32 = 0.5;

struct Model {
    rng: SmallRng,
    dim: usize,
    dtype: &'static str,
    strings: bool,
    rows: HashMap<u64, Vec<f32>>,
}

impl Model {
    fn ids(&mut self, most: usize) -> Vec<u64> {
        let count = self.rng.random_range(0..=most);
        let mut id = || {
            self.rng
                .random_range(0..60u64)
                .wrapping_mul(*[1, 1 << 32, u64::MAX].choose(&mut self.rng).unwrap())
        };
        (0..count).map(|_| id()).collect()
    }

    fn key(&self, id: u64) -> Value {
        if self.strings {
            json!(format!("key {id} {}", "é".repeat(id as usize % 9)))
        } else {
            json!(id)
        }
    }

    fn keys(&self, ids: &[u64]) -> Value {
        ids.iter().map(|&id| self.key(id)).collect()
    }

    /// What the documented storage types make of a vector.
    fn stored(&self, vector: &[f32]) -> Vec<f32> {
        let low = vector.iter().copied().fold(f32::MAX, f32::min);
        let range = vector.iter().copied().fold(f32::MIN, f32::max) - low;
        let quantise = |value: f32, scale: f32| match scale {
            0.0 => low,
            _ => low + scale * ((value - low) / scale).round_ties_even(),
        };
        let store = |&value: &f32| match self.dtype {
            "f16" => f16::from_f32(value).to_f32(),
            "bf16" => bf16::from_f32(value).to_f32(),
            "int8" => quantise(value, range / 255.0),
            "int4" => quantise(value, range / 15.0),
            _ => value,
        };
        vector.iter().map(store).collect()
    }

    fn read(&self, id: u64, missing: &str) -> Option<Vec<f32>> {
        match (self.rows.get(&id), missing) {
            (Some(row), _) => Some(row.clone()),
            _ if id == PADDING || missing == "skip" => None,
            _ => Some(vec![if missing == "init" { INIT } else { 0.0 }; self.dim]),
        }
    }

    fn pool(&self, pool: &str, members: Vec<Vec<f32>>) -> Vec<f32> {
        let column = |at: usize| {
            let (mut values, count) =
                (members.iter().map(|row| row[at]), members.len().max(1) as f32);
            match pool {
                "sum" => values.sum(),
                "mean" => values.sum::<f32>() / count,
                "sqrtn" => values.sum::<f32>() / count.sqrt(),
                "max" => values.reduce(f32::max).unwrap_or(0.0),
                "first" => values.next().unwrap_or(0.0),
                _ => values.next_back().unwrap_or(0.0),
            }
        };
        (0..self.dim).map(column).collect()
    }

    fn upsert(&mut self, server: &Server) {
        let ids = self.ids(50);
        let values: Vec<f32> =
            (0..ids.len() * self.dim).map(|_| self.rng.random_range(-9.0..9.0)).collect();
        let vectors: Vec<&[f32]> = values.chunks(self.dim).collect();
        server.post("/v1/tables/t/upsert", json!({"ids": self.keys(&ids), "vectors": vectors}));
        for (id, vector) in ids.into_iter().zip(vectors).filter(|(id, _)| *id != PADDING) {
            self.rows.insert(id, self.stored(vector));
        }
    }

    fn delete(&mut self, server: &Server) {
        let ids = self.ids(20);
        let reply = server.post("/v1/tables/t/delete", json!({"ids": self.keys(&ids)}));
        assert_eq!(reply["rows"], ids.iter().filter_map(|id| self.rows.remove(id)).count());
    }

    fn lookup(&mut self, server: &Server) {
        let (ids, missing) =
            (self.ids(80), *["zeros", "init", "skip"].choose(&mut self.rng).unwrap());
        let mut request = json!({"ids": self.keys(&ids), "missing": missing});
        let mut rows: Vec<_> = ids.iter().map(|&id| self.read(id, missing)).collect();
        let pool = *["", "", "sum", "sum", "mean", "sqrtn", "max", "first", "last"]
            .choose(&mut self.rng)
            .unwrap();
        let mut offsets: Vec<usize> = (0..=ids.len()).collect();
        if !pool.is_empty() {
            offsets = (0..8)
                .map(|_| self.rng.random_range(0..=ids.len()))
                .chain([0, ids.len()])
                .collect();
            offsets.sort_unstable();
            (request["pool"], request["offsets"]) = (json!(pool), json!(offsets));
        }
        if pool == "sum" && self.rng.random() {
            let weights: Vec<f32> = ids.iter().map(|_| self.rng.random_range(-2.0..2.0)).collect();
            for (row, weight) in rows.iter_mut().zip(&weights) {
                row.iter_mut().flatten().for_each(|value| *value *= weight);
            }
            request["weights"] = json!(weights);
        }
        let bag = |ends: &[usize]| {
            self.pool(pool, rows[ends[0]..ends[1]].iter().flatten().cloned().collect())
        };
        let vectors: Vec<f32> = offsets.windows(2).flat_map(bag).collect();
        let absent =
            (0..).zip(&ids).filter(|(_, id)| **id != PADDING && !self.rows.contains_key(id));
        let absent: Vec<u64> = absent.map(|(at, _)| at).collect();

        let reply = server.post("/v1/tables/t/lookup", request.clone());
        assert_eq!(
            (floats(&reply["vectors"]), &reply["missing"]),
            (vectors.clone(), &json!(absent)),
            "{request}"
        );
        let typed: Lookup =
            decode_one("t", request.to_string().as_bytes(), &Default::default()).unwrap();
        let reply = block_on(server.client().lookup(&typed)).unwrap();
        assert_eq!((&*reply.vectors.to_f32(), reply.missing), (&vectors[..], absent), "{request}");
        if pool.is_empty() && !self.strings {
            let path = format!("/v1/tables/t/lookup?missing={missing}");
            let reply = server.send("POST", &path, RAW, bytemuck::cast_slice(&ids));
            assert_eq!(bytemuck::pod_collect_to_vec::<u8, f32>(&reply.body), vectors);
        }
    }
}

fn holds_to_the_model(shards: u64) {
    let mut server = Server::with(&["--shards", &shards.to_string(), "--checkpoint-after", "4KiB"]);
    for (case, dtype) in (0..).zip(["f32", "f16", "bf16", "int8", "int4"].repeat(2)) {
        let mut rng = SmallRng::seed_from_u64(shards * 100 + case);
        let dim = *[1, 2, 3, 7, 16, 31, 33, 70].choose(&mut rng).unwrap();
        let mut model = Model { rng, dim, dtype, strings: case % 2 == 1, rows: HashMap::new() };
        let keys = if model.strings { "string" } else { "u64" };
        let init = json!({"kind": "constant", "value": INIT});
        server.create("t", json!({"dim": dim, "dtype": dtype, "keys": keys, "padding_id": model.key(PADDING), "init": init}));
        for _ in 0..40 {
            match model.rng.random_range(0..40) {
                0 => server.restart(),
                1 => assert_eq!(
                    server.post("/v1/tables/t/clear", Value::Null)["rows"],
                    model.rows.drain().count()
                ),
                2..6 => model.delete(&server),
                6..18 => model.upsert(&server),
                _ => model.lookup(&server),
            }
        }
        assert_eq!(
            server.call("DELETE", "/v1/tables/t", Value::Null).ok()["rows"],
            model.rows.len()
        );
    }
}

#[test]
fn one_shard_holds_to_the_model() {
    holds_to_the_model(1);
}

#[test]
fn three_shards_hold_to_the_model() {
    holds_to_the_model(3);
}

#[test]
fn the_default_61_shards_hold_to_the_model() {
    holds_to_the_model(61);
}

#[test]
fn more_shards_than_rows_hold_to_the_model() {
    holds_to_the_model(251);
}
