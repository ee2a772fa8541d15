//! Checks the promises of Redis Stream Coordinator on real processes under faults.
//!
//! A run records a history (`run`, in a `world` of `workloads` and `faults`), and the history alone is then
//! judged (`check`) and drawn (`report`). A `campaign` makes one run or many. See `docs/internals/chaos.md`.

mod campaign;
mod check;
mod client;
mod faults;
mod history;
mod input;
mod limits;
mod load;
mod options;
mod report;
mod run;
mod schedule;
mod workloads;
mod world;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::campaign::{Campaign, HISTORY, judge};
use crate::check::{Counts, Status};
use crate::history::History;
use crate::options::Options;

#[global_allocator]
static ALLOCATOR: rsc_coordinator::Allocator = rsc_coordinator::Allocator;

/// Checks the promises of Redis Stream Coordinator on real processes under faults.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 if every promise held, 1 on a violation, 2 if nothing was proved."
)]
enum Command {
    /// Starts a cluster, Redis and clients, strikes them with faults, and checks what happened
    Run(Options),
    /// Makes runs with consecutive seeds: alike until the first violation, or with --mix all different
    Campaign(Campaign),
    /// Checks a saved history again
    Check {
        /// A run's history.jsonl, or its directory
        history: PathBuf,
        /// Also write the report to this file
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
    },
    #[command(hide = true)]
    Coordinator(Box<rsc_coordinator::Cli>),
    #[command(hide = true)]
    Client { config: String },
}

fn main() -> ExitCode {
    let mut counts = Counts::default();
    let status = match Command::parse() {
        Command::Coordinator(cli) => return rsc_coordinator::run(*cli),
        Command::Client { config } => {
            let ended = client::run(&config).inspect_err(|error| eprintln!("error: {error:#}"));
            return if ended.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        }
        Command::Run(options) => campaign::single(&options, &mut counts),
        Command::Campaign(campaign) => campaign.run(&mut counts),
        Command::Check { history, report } => {
            let file = if history.is_dir() { history.join(HISTORY) } else { history };
            History::load(&file).and_then(|history| judge(&history, report.as_deref(), &mut counts))
        }
    };
    let status = status.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        if counts.violations > 0 { Status::Violated } else { Status::Inconclusive }
    });
    println!("{}", report::last_line(status, counts));
    status.exit_code().into()
}
