//! Tests of the whole program, as its users call it. They share one binary to keep builds short.

mod bench;
mod durability;
mod files;
mod harness;
mod lookups;
