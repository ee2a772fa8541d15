//! Checks the promises of Redis Stream Coordinator on real processes under faults.
//!
//! A run records a history (`run`, in a `world` of `workloads` and `faults`), and the history alone is then
//! judged (`check`) and drawn (`report`). See `docs/internals/chaos.md`.

mod check;
mod client;
mod faults;
mod history;
mod input;
mod limits;
mod options;
mod report;
mod run;
mod schedule;
mod workloads;
mod world;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::check::index::Index;
use crate::check::{Counts, Status, Verdict};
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
    /// Makes runs with consecutive seeds, and stops at the first violation
    Campaign {
        /// The time under faults of all runs together
        #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
        total: Duration,
        #[command(flatten)]
        each: Options,
    },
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
        Command::Run(options) => campaign(&options, Duration::ZERO, &mut counts),
        Command::Campaign { total, each } => campaign(&each, total, &mut counts),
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

const HISTORY: &str = "history.jsonl";

/// Makes one run, and more until their times add up to `total`. Returns the worst status.
fn campaign(options: &Options, total: Duration, counts: &mut Counts) -> Result<Status> {
    let interrupt = on_interrupt()?;
    let out = &options.out;
    std::fs::create_dir_all(out)
        .with_context(|| format!("cannot create {}; choose another --out", out.display()))?;
    let mut seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let (mut worst, mut left) = (Status::Held, total);
    loop {
        let (history, logs) = run::record(options, seed, &interrupt)?;
        let stamp = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S");
        let directory = out.join(format!("{stamp}-{}-seed-{seed}", std::process::id()));
        std::fs::create_dir_all(directory.join("logs"))
            .with_context(|| format!("cannot write in {}", out.display()))?;
        history.save(&directory.join(HISTORY))?;
        for (name, log) in logs {
            std::fs::write(directory.join(format!("logs/{name}.log")), log)
                .context("cannot save the logs")?;
        }
        worst = worst.max(judge(&history, Some(&directory.join("report.html")), counts)?);

        left = left.saturating_sub(options.time.max(Duration::from_secs(1)));
        if left.is_zero() || worst == Status::Violated {
            return Ok(worst);
        }
        anyhow::ensure!(!interrupt.is_cancelled(), "the campaign was interrupted");
        seed = seed.wrapping_add(1);
    }
}

fn judge(history: &History, page: Option<&Path>, counts: &mut Counts) -> Result<Status> {
    let index = Index::of(&history.events);
    let verdict = Verdict::of(history, &index);
    counts.records += verdict.counts.records;
    counts.faults += verdict.counts.faults;
    counts.violations += verdict.counts.violations;
    print!("{}", report::text(history, &index, &verdict));
    if let Some(page) = page {
        let html = report::html(history, &index, &verdict);
        std::fs::write(page, html).with_context(|| format!("cannot write {}", page.display()))?;
        println!("report: {}", page.display());
    }
    Ok(verdict.status())
}

/// A token that Ctrl-C, SIGTERM or the loss of the terminal cancels.
fn on_interrupt() -> Result<CancellationToken> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let interrupt = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signal, interrupt) = (runtime.block_on(async { signal(kind) })?, interrupt.clone());
        runtime.spawn(async move {
            signal.recv().await;
            interrupt.cancel();
        });
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(interrupt)
}
