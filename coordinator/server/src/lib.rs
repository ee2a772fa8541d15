//! The coordinator node of Redis Stream Coordinator.
//!
//! This crate is a shell. `rsc-core` makes every decision, `rsc-consensus` replicates them and `rsc-shard`
//! carries them out in Redis; here they get a clock, HTTP and users. To embed a node, parse a [`Cli`] and
//! [`run`] it.

// The futures of the routes nest deeper than the compiler lays out by default.
#![recursion_limit = "256"]

mod access;
mod allocator;
mod app;
mod backup;
mod bounds;
mod budget;
mod config;
mod first_start;
mod health;
mod http;
mod leader;
mod logs;
mod monitor;
mod port;
mod probe;
mod rate;
mod replica;
mod restore;
mod serve;
mod server;
mod stored;
mod sync;

use std::process::ExitCode;

pub use allocator::Allocator;
pub use config::Serve;
pub use health::Health;
pub use restore::Restore;

/// Shards Redis streams, and assigns the shards to consumers.
#[derive(Clone, clap::Parser)]
#[command(name = "rsc-coordinator", version)]
pub struct Cli {
    /// What to do.
    #[command(subcommand)]
    pub command: Command,
}

/// What the program can do.
#[derive(Clone, clap::Subcommand)]
pub enum Command {
    /// Runs a node until SIGTERM or Ctrl-C.
    Serve(Serve),
    /// Makes the first node of a new cluster from a backup, after a majority has lost its data.
    Restore(Restore),
    /// Exits with 0 if the node that has these settings answers. For health checks.
    Health(Health),
}

/// Runs a command to its end, and prints why if it fails.
///
/// It takes over the process's signals and logging and makes its own runtime, so call it from outside one.
pub fn run(cli: Cli) -> ExitCode {
    let result = match cli.command {
        Command::Serve(arguments) => arguments.resolve().map_err(anyhow::Error::from).and_then(serve::serve),
        Command::Restore(arguments) => arguments.run(),
        Command::Health(arguments) => arguments.run(),
    };
    if let Err(error) = &result {
        rsc_shard::log::write(format!("error: {error:#}\n").as_bytes());
    }
    rsc_shard::log::flush(bounds::LAST_LINES);
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
