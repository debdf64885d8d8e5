//! Nothing acknowledged is lost, whenever the process or the power dies.
//! `scripts/crash-test` runs many more rounds of these.

mod service;
mod writer;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use service::Service;
use shardvec_storage::disk::{Fault, SimulatedDisk};
use writer::Writer;

use crate::disk_faults::Simulated;
use crate::harness::{Server, eventually};

struct Trial {
    rng: SmallRng,
    writers: Vec<Writer>,
    /// How many crashes came during each kind of work.
    interrupted: BTreeMap<&'static str, u32>,
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().expect("a whole number"))
}

impl Trial {
    fn new(service: &impl Service) -> Self {
        let seed = setting("SHARDVEC_TEST_SEED").unwrap_or(1);
        let writers = [1, 8, 512].map(|dim| Writer::new(service, dim, seed)).into();
        Self { rng: SmallRng::seed_from_u64(seed), writers, interrupted: BTreeMap::new() }
    }

    /// Writes until `crash` has brought the service down.
    fn write(&mut self, service: &impl Service, crash: impl FnOnce(&mut SmallRng)) {
        std::thread::scope(|scope| {
            let writers = self.writers.iter_mut().map(|writer| scope.spawn(|| writer.run(service)));
            let writers: Vec<_> = writers.collect();
            crash(&mut self.rng);
            for writer in writers {
                *self.interrupted.entry(writer.join().unwrap()).or_default() += 1;
            }
        });
    }

    fn note_segments(&mut self, names: impl Iterator<Item = String>) {
        *self.interrupted.entry("checkpoint").or_default() += u32::from(is_checkpointing(names));
    }

    fn verify(&mut self, service: &impl Service) {
        self.writers.iter_mut().for_each(|writer| writer.verify(service));
    }

    fn report(&self, crashes: u64, kind: &str) {
        let acknowledged: u64 = self.writers.iter().map(|writer| writer.acknowledged).sum();
        assert!(acknowledged > 0);
        println!(
            "{crashes} {kind}: {acknowledged} acknowledged calls, none lost; cut short: {:?}",
            self.interrupted
        );
    }
}

/// A checkpoint starts a segment first, and removes the one before it last.
fn is_checkpointing(names: impl Iterator<Item = String>) -> bool {
    names.filter(|name| name.ends_with(".log")).count() > 1
}

#[test]
fn kills_lose_nothing_acknowledged() {
    let mut server = Server::with(&["--checkpoint-after", "64KiB"]);
    let data = server.path("data");
    let names = || {
        std::fs::read_dir(&data).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap())
    };
    let (mut trial, rounds) = (Trial::new(&server), setting("SHARDVEC_TEST_CRASHES").unwrap_or(12));
    for _ in 0..rounds {
        trial.write(&server, |rng| {
            // Or else one kill after another could keep any checkpoint from ever finishing.
            eventually("no checkpoint is half done", || (!is_checkpointing(names())).then_some(()));
            let mut latest = 150_000;
            if rng.random_ratio(1, 3) {
                eventually("a checkpoint begins", || is_checkpointing(names()).then_some(()));
                latest = 3000;
            }
            std::thread::sleep(Duration::from_micros(rng.random_range(0..latest)));
            server.signal(rustix::process::Signal::KILL);
        });
        server.wait();
        trial.note_segments(names());
        server.restart();
        trial.verify(&server);
    }
    trial.report(rounds, "kills");
}

#[test]
fn power_cuts_lose_nothing_acknowledged() {
    let mut it = Simulated::boot(SimulatedDisk::default());
    let (mut trial, rounds) = (Trial::new(&it), setting("SHARDVEC_TEST_CRASHES").unwrap_or(60));
    for _ in 0..rounds {
        it.disk.inject(Fault::PowerOffAfter(trial.rng.random_range(0..200)));
        trial.write(&it, |rng| {
            while !it.disk.is_off() {
                std::thread::sleep(Duration::from_micros(rng.random_range(0..20_000)));
                let _fails_once_off = it.node.checkpoint();
            }
        });
        trial.note_segments(it.disk.files().into_keys());
        it.lose_power(trial.rng.random());
        trial.verify(&it);
        // Few of the others get to finish, and recovery should start from whole ones too.
        if trial.rng.random() {
            it.node.checkpoint().unwrap();
        }
    }
    trial.report(rounds, "power cuts");
}
