//! The program's commands. Only they own the process: its runtime, signals, logging and exit code.

mod health;
mod logging;
mod restore;
mod serve;

use std::process::ExitCode;

pub use self::health::Health;
pub use self::restore::Restore;
use crate::config::Serve;
use crate::limits;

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
        rsc_redis::log::write(format!("error: {error:#}\n").as_bytes());
    }
    rsc_redis::log::flush(limits::EXIT_TIMEOUT);
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
