//! The `shardvec` command: the server, and clients for it.

mod activate;
mod bench;
mod export;
mod get;
mod import;
mod remote;
mod rollback;
mod tables;
mod versions;

use std::process::ExitCode;

use clap::Parser;

/// A fast, durable embedding service.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
enum Command {
    Import(import::Import),
    Export(export::Export),
    Get(get::Get),
    Tables(tables::Tables),
    Versions(versions::Versions),
    Activate(activate::Activate),
    Rollback(rollback::Rollback),
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Import(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Get(command) => remote::block_on(command.run()),
        Command::Tables(command) => remote::block_on(command.run()),
        Command::Versions(command) => remote::block_on(command.run()),
        Command::Activate(command) => remote::block_on(command.run()),
        Command::Rollback(command) => remote::block_on(command.run()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
