//! A client that changes two tables at random, and knows everything that they may hold.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardvec_actors::Write;
use shardvec_protocol::admin::{Activate, LoadMode, Switched};
use shardvec_protocol::{Code, Delete, Lookup, Result, Upsert};

use super::service::Service;
use crate::versions::batch;

const KEYS: u64 = 64;
/// What an absent key reads as. Every write has a value of its own, above this.
const ABSENT: f32 = 0.0;

/// For each key, the values that it may have: more than one only after a write that got no answer.
type Rows = Vec<Vec<f32>>;

struct Table {
    name: String,
    live: u64,
    versions: BTreeMap<u64, Rows>,
}

/// A change to the catalog that got no answer. It happened wholly or not at all.
enum Doubt {
    Replace(usize, Rows),
    Activate([u64; 2]),
    Rollback,
    Clear(usize),
}

pub struct Writer {
    rng: SmallRng,
    dim: usize,
    tables: [Table; 2],
    doubt: Option<Doubt>,
    last_value: f32,
    pub acknowledged: u64,
}

fn filled(keys: u64, value: f32) -> Rows {
    (0..KEYS).map(|key| vec![if key < keys { value } else { ABSENT }]).collect()
}

impl Writer {
    pub fn new(service: &impl Service, dim: usize, seed: u64) -> Self {
        let tables = ["a", "b"].map(|letter| {
            let name = format!("{letter}{dim}");
            let live = service.import(&name, LoadMode::Create, batch(0..0, dim, 0.0)).unwrap();
            Table { name, live, versions: [(live, filled(0, ABSENT))].into() }
        });
        let rng = SmallRng::seed_from_u64(seed ^ (dim as u64) << 32);
        Self { rng, dim, tables, doubt: None, last_value: ABSENT, acknowledged: 0 }
    }

    /// Calls until the service fails, and returns the kind of call that it failed in.
    pub fn run(&mut self, service: &impl Service) -> &'static str {
        loop {
            self.last_value += 1.0;
            let table = self.rng.random_range(0..2);
            let (kind, outcome) = match self.rng.random_range(0..40) {
                0 => ("clear", self.clear(service, table)),
                1..3 => ("import", self.replace(service, table)),
                3..5 => ("switch", self.stage_and_activate(service)),
                5..8 => ("rollback", self.rollback(service, table)),
                _ => ("write", self.write(service, table)),
            };
            match outcome {
                Ok(()) => self.acknowledged += 1,
                // There may be nothing to roll back to.
                Err(error) if kind == "rollback" && error.code == Code::Conflict => {}
                Err(error) if error.code.status() == 503 => return kind,
                Err(error) => panic!("{kind}: {error}"),
            }
            self.doubt = None;
        }
    }

    fn write(&mut self, service: &impl Service, table: usize) -> Result<()> {
        let Table { name, live, versions } = &mut self.tables[table];
        let start = self.rng.random_range(0..KEYS);
        let keys = start..self.rng.random_range(start..=KEYS);
        let rows = batch(keys.clone(), self.dim, self.last_value);
        let (deletes, all_versions) = (self.rng.random_ratio(1, 5), self.rng.random_ratio(1, 4));
        let (value, outcome) = match deletes {
            true => (
                ABSENT,
                service.write(Write::Delete(Delete {
                    all_versions,
                    ..Delete::new(&*name, rows.keys)
                })),
            ),
            false => (
                self.last_value,
                service.write(Write::Upsert(Upsert::new(&*name, rows.keys, rows.vectors))),
            ),
        };
        for (_, rows) in
            versions.iter_mut().filter(|(version, _)| *version == live || (deletes && all_versions))
        {
            for possible in &mut rows[keys.start as usize..keys.end as usize] {
                possible.retain(|_| outcome.is_err());
                possible.push(value);
            }
        }
        outcome
    }

    fn clear(&mut self, service: &impl Service, table: usize) -> Result<()> {
        self.doubt = Some(Doubt::Clear(table));
        let table = &mut self.tables[table];
        service.clear(&table.name)?;
        table.versions.insert(table.live, filled(0, ABSENT));
        Ok(())
    }

    fn import(&mut self, service: &impl Service, table: usize, mode: LoadMode) -> Result<u64> {
        let keys = self.rng.random_range(1..=KEYS);
        let rows = filled(keys, self.last_value);
        self.doubt = (mode == LoadMode::Replace).then(|| Doubt::Replace(table, rows.clone()));
        let table = &mut self.tables[table];
        let version =
            service.import(&table.name, mode, batch(0..keys, self.dim, self.last_value))?;
        assert!(table.versions.insert(version, rows).is_none(), "version {version} was reused");
        Ok(version)
    }

    fn replace(&mut self, service: &impl Service, table: usize) -> Result<()> {
        self.tables[table].live = self.import(service, table, LoadMode::Replace)?;
        Ok(())
    }

    fn stage_and_activate(&mut self, service: &impl Service) -> Result<()> {
        let staged =
            [self.import(service, 0, LoadMode::Stage)?, self.import(service, 1, LoadMode::Stage)?];
        self.doubt = Some(Doubt::Activate(staged));
        let tables = self.tables.iter().map(|table| table.name.clone()).zip(staged).collect();
        service.activate(&Activate { tables }).map(|switched| self.adopt(&switched))
    }

    fn rollback(&mut self, service: &impl Service, table: usize) -> Result<()> {
        self.doubt = Some(Doubt::Rollback);
        let switched = service.rollback(&self.tables[table].name)?;
        self.adopt(&switched);
        self.doubt = None;
        self.check(service)
    }

    fn adopt(&mut self, switched: &Switched) {
        for table in &mut self.tables {
            table.live =
                switched.tables.get(&table.name).and_then(|it| it.to).unwrap_or(table.live);
        }
    }

    pub fn verify(&mut self, service: &impl Service) {
        self.check(service).unwrap();
    }

    /// Checks both tables against what was acknowledged, and learns what became of the rest.
    fn check(&mut self, service: &impl Service) -> Result<()> {
        let read = |table: &Table| {
            service.lookup(Lookup::new(&*table.name, (0..KEYS).collect::<Vec<_>>()))
        };
        let replies = [read(&self.tables[0])?, read(&self.tables[1])?];
        let seen = [replies[0].version, replies[1].version];
        match self.doubt.take() {
            Some(Doubt::Replace(table, rows))
                if !self.tables[table].versions.contains_key(&seen[table]) =>
            {
                self.tables[table].versions.insert(seen[table], rows);
                self.tables[table].live = seen[table];
            }
            Some(Doubt::Clear(table)) if replies[table].missing.len() == KEYS as usize => {
                self.tables[table].versions.insert(self.tables[table].live, filled(0, ABSENT));
            }
            Some(Doubt::Activate(staged)) if seen == staged => {
                [self.tables[0].live, self.tables[1].live] = seen
            }
            Some(Doubt::Rollback) => [self.tables[0].live, self.tables[1].live] = seen,
            _ => {}
        }

        for (Table { name, live, versions }, reply) in self.tables.iter_mut().zip(replies) {
            assert_eq!(reply.version, *live, "the live version of {name}");
            let (values, rows) = (reply.vectors.to_f32(), versions.get_mut(live).unwrap());
            for (key, (row, possible)) in values.chunks(self.dim).zip(rows).enumerate() {
                assert!(row.iter().all(|&value| value == row[0]), "{name}[{key}] is torn");
                assert!(
                    possible.contains(&row[0]),
                    "{name}[{key}] is {}; expected {possible:?}",
                    row[0]
                );
                *possible = vec![row[0]];
            }
        }
        Ok(())
    }
}
