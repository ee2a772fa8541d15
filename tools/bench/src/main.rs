//! Measures Redis Stream Coordinator side by side with plain Redis and its peers.
//!
//! Results go to standard output, and progress and errors to standard error. A missed target is a result: only a
//! scenario that could not be measured fails the program.

mod bench;
mod direct_redis;
mod environment;
mod flow;
mod output;
mod plot;
mod report;
mod scenarios;
mod usage;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::bench::{Bench, Options, Scenario};

#[global_allocator]
static ALLOCATOR: rsc_coordinator::Allocator = rsc_coordinator::Allocator;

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
    /// Also write the results as Markdown tables. In a file that exists, they replace what lies between the lines
    /// `<!-- results -->` and `<!-- /results -->`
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

/// The text of a Markdown file before and after its results.
fn around_results(file: &Path) -> Result<(String, String)> {
    const MARKS: (&str, &str) = ("<!-- results -->", "<!-- /results -->");
    let text = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => format!("{}{}\n", MARKS.0, MARKS.1),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    let parts = text.split_once(MARKS.0).and_then(|(head, rest)| Some((head, rest.split_once(MARKS.1)?.1)));
    let (head, tail) = parts.with_context(|| {
        format!("{} has no `{}` and `{}` to put the results between", file.display(), MARKS.0, MARKS.1)
    })?;
    Ok((format!("{head}{}", MARKS.0), format!("{}{tail}", MARKS.1)))
}

async fn run(cli: Cli) -> Result<()> {
    let chosen = chosen(&cli)?;
    // The coordinator's allocator has turned huge pages off, and the peers that we start would inherit that.
    nix::sys::prctl::set_thp_disable(false)?;
    // Now, and not only after minutes of measuring.
    cli.markdown.as_deref().map(around_results).transpose()?;
    if cfg!(debug_assertions) && !cli.options.tiny {
        eprintln!(
            "warning: this build is not optimised, so its figures say little; build with --profile dist"
        );
    }
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut reports, mut failed) = (Vec::new(), Vec::new());
    for scenario in chosen {
        eprintln!("{}: {}", scenario.name, scenario.about);
        let bench = Bench::new(scenario, cli.options.clone());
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
                format!("{}\n", output::json(scenario.name, &report))
            } else {
                output::text(&report)
            };
            std::io::stdout().write_all(shown.as_bytes()).context("cannot write to standard output")?;
            reports.push((scenario.name, report));
        }
    }
    let write = |file: &Path, text: String| {
        std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
    };
    if let Some(file) = &cli.markdown {
        let (head, tail) = around_results(file)?;
        write(file, format!("{head}\n\n{}\n{tail}", output::markdown(&reports)))?;
    }
    if let Some(file) = &cli.plot {
        write(file, plot::svg(&reports))?;
    }
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    Ok(())
}
