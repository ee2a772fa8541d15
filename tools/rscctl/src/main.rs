//! The command line of Redis Stream Coordinator.
//!
//! Results go to standard output. Progress, warnings and errors go to standard error.

mod apply;
mod args;
mod category;
mod cluster;
mod connection;
mod consume;
mod demo;
mod dev;
mod display;
mod dlq;
mod doctor;
mod group;
mod hints;
mod input;
mod limits;
mod login;
mod outputs;
mod private_file;
mod produce;
mod record_json;
mod reshard;
mod settings;
mod signals;
mod sink;
mod stdio;
mod stream;
mod terminal;
mod time;
mod token_store;
mod toolkit;
mod top;
mod user;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::connection::Connection;
use crate::hints::hint_for;
use crate::terminal::{Format, OutputClosed};

#[global_allocator]
static ALLOCATOR: rsc_coordinator::Allocator = rsc_coordinator::Allocator;

/// `apply --check` found a difference. 1 is a failure, and 2 a wrong argument.
const EXIT_DRIFT: u8 = 3;
/// What a shell reports for a program that SIGPIPE ended.
const EXIT_OUTPUT_CLOSED: u8 = 141;

/// Sharded Redis streams with ordered keys, safe handover and live resharding
#[derive(Parser)]
#[command(
    version,
    after_help = "New here? `rscctl demo` shows it all, and `rscctl dev` starts a cluster to play with.\n\
                  Commands sign in with RSC_TOKEN, else RSC_USERNAME and RSC_PASSWORD, else what `rscctl login` stored."
)]
struct Cli {
    #[command(flatten, next_help_heading = "Global options")]
    connection: Connection,
    /// Print JSON for programs
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Entry,
}

#[derive(Subcommand)]
enum Entry {
    #[command(flatten)]
    Client(Command),
    /// Run a coordinator node, so that `demo` and `dev` need no second program
    #[command(name = demo::COORDINATOR_COMMAND, hide = true)]
    Coordinator {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<std::ffi::OsString>,
    },
}

#[derive(Subcommand)]
enum Command {
    /// Send records through a throwaway cluster while breaking it, then check the promises
    Demo(demo::Args),
    /// Run a throwaway cluster and Redis until Ctrl-C
    Dev(dev::Args),
    /// Sign in, and store the token for later commands
    Login(login::Args),
    /// Add, list, change and remove users
    #[command(subcommand)]
    User(user::Command),
    /// Create, inspect, change, reshard and delete streams
    #[command(subcommand)]
    Stream(stream::Command),
    /// Create, inspect, change, move, pause and delete consumer groups
    #[command(subcommand)]
    Group(group::Command),
    /// List, show, redrive and purge dead letters
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// Bring streams and groups to what a TOML file declares
    Apply(apply::Args),
    /// Watch streams and groups live, worst first
    Top(top::Args),
    /// Send the lines, JSON objects or CSV rows of a file or of standard input as records
    Produce(produce::Args),
    /// Print a group's records as JSON lines, or give them to a command or an HTTP endpoint
    Consume(Box<consume::Args>),
    /// Create, append to, read, export and import the event store's categories
    #[command(subcommand)]
    Category(category::Command),
    /// Publish and tail the toolkit's events
    #[command(subcommand)]
    Events(toolkit::events::Command),
    /// Show the toolkit's replicated structures
    #[command(subcommand)]
    Structure(toolkit::structure::Command),
    /// Show entries of the toolkit's caches
    #[command(subcommand)]
    Cache(toolkit::cache::Command),
    /// Inspect, change and back up the coordinator cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Check Redis, the coordinators and every stream, and say what to do about each finding
    Doctor,
    /// Print a script that completes commands and flags in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let command = match cli.command {
        Entry::Client(command) => command,
        Entry::Coordinator { args } => {
            let command_line = std::iter::once("rsc-coordinator".into()).chain(args);
            return rsc_coordinator::run(rsc_coordinator::Cli::parse_from(command_line));
        }
    };
    match run(command, &cli.connection, if cli.json { Format::Json } else { Format::Text }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<OutputClosed>() => ExitCode::from(EXIT_OUTPUT_CLOSED),
        Err(error) if error.is::<apply::Drift>() => ExitCode::from(EXIT_DRIFT),
        Err(error) => {
            terminal::note(format!("error: {error:#}"));
            if let Some(step) = hint_for(&error) {
                terminal::note(format!("hint: {step}"));
            }
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let level = match command {
        // The demo and `top` report faults themselves, and `consume` a failed write.
        Command::Demo(_) | Command::Top(_) => "off",
        Command::Dev(_) => "rsc_coordinator::testing=error",
        _ => "warn,rsc::consumer::shard_reader=off",
    };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("RSC_LOG").unwrap_or_else(|_| level.into()))
        .with_writer(stdio::stderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false)
        .init();

    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args, format).await,
            Command::Dev(args) => dev::run(args, format).await,
            Command::Login(args) => login::run(args, connection, format).await,
            Command::User(command) => user::run(command, connection, format).await,
            Command::Stream(command) => stream::run(command, connection, format).await,
            Command::Dlq(command) => dlq::run(command, connection, format).await,
            Command::Group(command) => group::run(command, connection, format).await,
            Command::Produce(args) => produce::run(args, connection, format).await,
            Command::Consume(args) => consume::run(*args, connection).await,
            Command::Apply(args) => apply::run(args, connection, format).await,
            Command::Top(args) => top::run(args, connection, format).await,
            Command::Completions { shell } => completions(shell),
            Command::Category(command) => category::run(command, connection, format).await,
            Command::Events(command) => toolkit::events::run(command, connection, format).await,
            Command::Structure(command) => toolkit::structure::run(command, connection, format).await,
            Command::Cache(command) => toolkit::cache::run(command, connection, format).await,
            Command::Doctor => doctor::run(connection, format).await,
            Command::Cluster(command) => cluster::run(command, connection, format).await,
        }
    });
    // A write to a stalled pipe may never return, and must not keep the process alive.
    runtime.shutdown_background();
    result
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generators would offer a hidden command too, and panic on a closed pipe.
    let whole = Cli::command();
    let public = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("rscctl").args(whole.get_arguments()).subcommands(public);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "rscctl", &mut script);
    stdio::stdout().write_all(&script).map_err(terminal::output_error)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
