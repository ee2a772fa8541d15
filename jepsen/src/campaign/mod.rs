//! Makes runs, saves their files and judges them.

mod mix;
mod totals;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::mix::{Mix, Size};
use self::totals::Totals;
use crate::check::index::Index;
use crate::check::{Counts, Status, Verdict};
use crate::history::History;
use crate::options::Options;
use crate::{report, run};

pub(crate) const HISTORY: &str = "history.jsonl";

#[derive(clap::Args)]
pub(crate) struct Campaign {
    /// The time under faults of all runs together
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    total: Duration,
    /// Draw each run's format, Redis, replicas, server, clients and size from its seed. Go on whatever the verdict, and
    /// keep only the files of runs that did not hold
    #[arg(long, conflicts_with_all = ["format", "redis", "replicas", "min_replicas", "rate", "shards", "large"])]
    mix: bool,
    /// Another server to draw from, beside --redis-server. It may be given several times
    #[arg(long, value_name = "PROGRAM", requires = "mix")]
    other_server: Vec<String>,
    /// The sizes to draw from [default: every one]
    #[arg(
        long,
        value_name = "NAME,..",
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        requires = "mix"
    )]
    sizes: Vec<Size>,
    #[command(flatten)]
    each: Options,
}

/// Makes one run.
pub(crate) fn single(options: &Options, counts: &mut Counts) -> Result<Status> {
    let interrupt = prepare(options)?;
    Ok(run_and_judge(options, first_seed(options), &interrupt, counts)?.0)
}

impl Campaign {
    /// Makes runs until their times add up to the total. Returns the worst status.
    pub(crate) fn run(&self, counts: &mut Counts) -> Result<Status> {
        let interrupt = prepare(&self.each)?;
        let worst = if self.mix { self.mixed(&interrupt, counts) } else { self.alike(&interrupt, counts) }?;
        ensure!(worst == Status::Violated || !interrupt.is_cancelled(), "the campaign was interrupted");
        Ok(worst)
    }

    fn seeds(&self, interrupt: &CancellationToken) -> impl Iterator<Item = u64> {
        let runs = self.total.div_duration_f64(self.each.time.max(Duration::from_secs(1))).ceil() as u64;
        let first = first_seed(&self.each);
        (0..runs.max(1)).map(move |run| first.wrapping_add(run)).take_while(|_| !interrupt.is_cancelled())
    }

    fn alike(&self, interrupt: &CancellationToken, counts: &mut Counts) -> Result<Status> {
        let mut worst = Status::Held;
        for seed in self.seeds(interrupt) {
            worst = worst.max(run_and_judge(&self.each, seed, interrupt, counts)?.0);
            if worst == Status::Violated {
                break;
            }
        }
        Ok(worst)
    }

    fn mixed(&self, interrupt: &CancellationToken, counts: &mut Counts) -> Result<Status> {
        let (mix, mut totals) = (Mix::new(&self.each, &self.other_server, &self.sizes)?, Totals::new());
        for seed in self.seeds(interrupt) {
            let ((options, settings), mut own) = (mix.draw(seed), Counts::default());
            let (status, remark) = match run_and_judge(&options, seed, interrupt, &mut own) {
                Ok((Status::Held, directory)) => {
                    if let Err(error) = std::fs::remove_dir_all(&directory) {
                        eprintln!("cannot remove {}: {error}", directory.display());
                    }
                    (Status::Held, "its files are removed".into())
                }
                Ok((status, directory)) => (status, format!("its files are in {}", directory.display())),
                Err(error) if own.violations > 0 => (Status::Violated, format!("error: {error:#}")),
                Err(error) => (Status::Inconclusive, format!("error: {error:#}")),
            };
            let line = format!("seed {seed}, {}; {remark}", report::last_line(status, own));
            let line = format!("{line}\n  {}", options.command(seed));
            println!("{line}\n");
            totals.add(&settings, status, own, line);
            *counts += own;
        }
        print!("{totals}");
        Ok(totals.worst())
    }
}

fn first_seed(options: &Options) -> u64 {
    options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000))
}

fn prepare(Options { out, .. }: &Options) -> Result<CancellationToken> {
    std::fs::create_dir_all(out)
        .with_context(|| format!("cannot create {}; choose another --out", out.display()))?;
    on_interrupt()
}

/// Returns the run's status and its directory.
fn run_and_judge(
    options: &Options,
    seed: u64,
    interrupt: &CancellationToken,
    counts: &mut Counts,
) -> Result<(Status, PathBuf)> {
    let (history, logs) = run::record(options, seed, interrupt)?;
    let stamp = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S");
    let directory = options.out.join(format!("{stamp}-{}-seed-{seed}", std::process::id()));
    std::fs::create_dir_all(directory.join("logs"))
        .with_context(|| format!("cannot write in {}", options.out.display()))?;
    history.save(&directory.join(HISTORY))?;
    for (name, log) in logs {
        std::fs::write(directory.join(format!("logs/{name}.log")), log).context("cannot save the logs")?;
    }
    Ok((judge(&history, Some(&directory.join("report.html")), counts)?, directory))
}

pub(crate) fn judge(history: &History, page: Option<&Path>, counts: &mut Counts) -> Result<Status> {
    let index = Index::of(&history.events);
    let verdict = Verdict::of(history, &index);
    *counts += verdict.counts;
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
