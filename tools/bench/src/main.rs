//! Measures Redis Stream Coordinator side by side with plain Redis and its peers.
//!
//! Results go to standard output, and progress and errors to standard error. A missed target is a result: only a
//! scenario that could not be measured fails the program.
//!
//! It installs no allocator, so the clients of every side have the one that a user's program has by default.

mod bench;
mod direct_redis;
mod environment;
mod flow;
mod output;
mod page;
mod plot;
mod report;
mod scenarios;
mod usage;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::bench::{Bench, Options, Scenario};

const EVERY: &str = "all";

/// Measures Redis Stream Coordinator side by side with plain Redis and its peers. A ratio above 1 means that it
/// is better than the baseline
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(disable_help_subcommand = true, arg_required_else_help = true)]
struct Cli {
    /// What to measure. Each starts what it needs
    #[arg(required = true, value_name = "SCENARIO", ignore_case = true, value_parser = names())]
    scenarios: Vec<String>,
    #[command(flatten)]
    options: Options,
    /// Print one line of JSON for each scenario
    #[arg(long)]
    json: bool,
    /// Also draw the comparisons that have a target, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Also write the results as Markdown tables. In a file that exists, they replace the same scenarios' rows
    /// between the lines `<!-- results -->` and `<!-- /results -->`
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    #[command(subcommand)]
    role: Option<Role>,
}

/// The processes that scenarios start, so that this program needs no second one.
#[derive(Subcommand)]
enum Role {
    #[command(name = environment::COORDINATOR_COMMAND, hide = true)]
    Coordinator {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    #[command(name = bench::CHILD_COMMAND, hide = true)]
    Child {
        scenario: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
}

fn names() -> PossibleValuesParser {
    let each = scenarios::ALL.iter().map(|scenario| PossibleValue::new(scenario.name).help(scenario.about));
    PossibleValuesParser::new(each.chain([PossibleValue::new(EVERY).help("Every scenario above")]))
}

fn main() -> ExitCode {
    let mut cli = Cli::parse();
    let outcome = match cli.role.take() {
        Some(Role::Coordinator { args }) => {
            let command_line = std::iter::once("rsc-coordinator".into()).chain(args);
            return rsc_coordinator::run(rsc_coordinator::Cli::parse_from(command_line));
        }
        Some(Role::Child { scenario, args }) => block_on(async {
            let child = scenarios::ALL.iter().find(|it| it.name == scenario).and_then(|it| it.child);
            child.context("the scenario has no child")?(args).await
        }),
        None => block_on(run(cli)),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

fn chosen(cli: &Cli) -> Result<Vec<&'static Scenario>> {
    let named = |name: &str| cli.scenarios.iter().any(|given| given.eq_ignore_ascii_case(name));
    let mut chosen = Vec::new();
    for scenario in scenarios::ALL {
        let (name, allowed) = (scenario.name, scenario.allows_own_cluster || !cli.options.own_cluster);
        ensure!(
            allowed || !named(name),
            "`{name}` runs only on a throwaway cluster; leave out --own-cluster"
        );
        if named(name) || (named(EVERY) && allowed) {
            chosen.push(scenario);
        }
    }
    Ok(chosen)
}

/// What tells a run's results from those of the same scenario in the other format.
fn run_name(scenario: &str, packed: bool) -> String {
    format!("{scenario}{}", if packed { " --format packed" } else { "" })
}

fn write(file: &Path, text: String) -> Result<()> {
    std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

async fn run(cli: Cli) -> Result<()> {
    let chosen = chosen(&cli)?;
    // Loading the coordinator's allocator turns huge pages off, and the peers that we start would inherit that.
    nix::sys::prctl::set_thp_disable(false)?;
    // Now, and not only after minutes of measuring.
    cli.markdown.as_deref().map(page::read).transpose()?;
    if cfg!(debug_assertions) && !cli.options.tiny {
        eprintln!("warning: this build is not optimised, so its figures say little; build with --release");
    }
    if environment::coordinator_beside().is_none() && !cli.options.own_cluster && !cli.options.tiny {
        eprintln!(
            "note: no rsc-coordinator is beside this program, so coordinators run without their allocator"
        );
    }
    let runs = scenarios::ALL.iter().flat_map(|it| [false, true].map(|packed| run_name(it.name, packed)));
    let runs = Vec::from_iter(runs);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut reports, mut failed) = (Vec::new(), Vec::new());
    for scenario in chosen {
        let bench = Bench::new(scenario, cli.options.clone());
        let name = run_name(scenario.name, bench.by_format(false, true));
        eprintln!("{name}: {}", scenario.about);
        let outcome = tokio::select! {
            outcome = (scenario.run)(&bench) => Some(outcome),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
        };
        if let Some(Err(error)) = &outcome {
            eprintln!("error: {}: {error:#}", scenario.name);
            failed.push(scenario.name);
        }
        bench.clean_up().await?;
        if let Ok(report) = outcome.context("interrupted")? {
            let shown = if cli.json {
                format!("{}\n", output::json(scenario.name, bench.options.format, &report))
            } else {
                output::text(&report)
            };
            std::io::stdout().write_all(shown.as_bytes()).context("cannot write to standard output")?;
            if let Some(file) = &cli.markdown {
                write(file, page::with_results(file, &runs, &name, &report)?)?;
            }
            reports.push((scenario.name, report));
        }
    }
    if let Some(file) = &cli.plot {
        write(file, plot::svg(&reports))?;
    }
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    Ok(())
}
