//! The simulator's command line.

use std::io::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use rsc_sim::{Campaign, Promise};

/// Runs the coordinator's and the SDK's real decisions under seeded faults, and checks the promises.
///
/// Exits with 1 if a promise was broken, and with 2 if a campaign of 2,000 seeds or more missed a fault or a path.
#[derive(Parser)]
struct Options {
    /// How many seeds to run
    #[arg(long, default_value = "5000")]
    seeds: NonZeroU64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many threads to use [default: one for each core]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Stop once a seed has broken this promise
    #[arg(long, value_name = "PROMISE")]
    until: Option<Promise>,
    /// Run one seed, and print all that happens in it
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "from", "jobs", "until"])]
    replay: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (report, code) = match options.replay {
        Some(seed) => replay(seed),
        None => campaign(&options),
    };
    // A trace is often piped into a pager that quits early.
    let _ = writeln!(std::io::stdout(), "{report}");
    code.into()
}

fn replay(seed: u64) -> (String, u8) {
    let run = rsc_sim::run(seed, true);
    let verdict = run.violation.as_ref().map_or("keeps every promise".into(), ToString::to_string);
    (format!("{}seed {seed} {verdict}", run.trace.unwrap_or_default()), run.violation.is_some().into())
}

fn campaign(options: &Options) -> (String, u8) {
    let jobs = options.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let started = Instant::now();
    let campaign =
        Campaign::run(options.from..options.from.saturating_add(options.seeds.get()), jobs, options.until);
    let code = match () {
        () if !campaign.failures.is_empty() => 1,
        () if !campaign.gaps().is_empty() => 2,
        () => 0,
    };
    (format!("{campaign}, in {:.1?} on {jobs} threads", started.elapsed()), code)
}
