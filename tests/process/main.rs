//! Tests of the whole program, as its users call it. They share one binary to keep builds short.

mod bench;
mod dense;
mod durability;
mod files;
mod follow;
mod groups;
mod harness;
mod life_cycle;
mod lookups;
mod snapshots;
mod training;
