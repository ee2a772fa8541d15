//! What a scenario is, and what it is given: sizes, interleaved rounds, and a cluster to run on.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures_util::future::LocalBoxFuture;
use rsc::StreamFormat;

use crate::environment::{Cleanup, Environment, Topology};
use crate::report::{Comparison, Measure, Report};

/// The hidden subcommand that runs a scenario's [`Scenario::child`].
pub(crate) const CHILD_COMMAND: &str = "child";

type Run = for<'a> fn(&'a Bench) -> LocalBoxFuture<'a, Result<Report>>;
type Child = fn(Vec<String>) -> LocalBoxFuture<'static, Result<()>>;

/// One thing to measure.
pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: Run,
    pub(crate) child: Option<Child>,
    pub(crate) allows_own_cluster: bool,
    pub(crate) takes_format: bool,
}

impl Scenario {
    pub(crate) const fn new(name: &'static str, about: &'static str, run: Run) -> Self {
        Self { name, about, run, child: None, allows_own_cluster: false, takes_format: false }
    }

    /// Allows the scenario on a user's own cluster. It must break nothing, and take the name of all that it stores from
    /// [`Environment::stream`] or [`Environment::key`].
    pub(crate) const fn on_own_cluster(self) -> Self {
        Self { allows_own_cluster: true, ..self }
    }

    /// Lets `--format` choose the format of its streams. Those of other scenarios are plain.
    pub(crate) const fn in_either_format(self) -> Self {
        Self { takes_format: true, ..self }
    }

    /// The `main` of the processes that it starts with [`Bench::child`].
    pub(crate) const fn child(self, child: Child) -> Self {
        Self { child: Some(child), ..self }
    }
}

/// The options that every scenario takes.
#[derive(Debug, Clone, clap::Args)]
pub(crate) struct Options {
    /// The format of our side's streams, in the scenarios that move records
    #[arg(long, default_value = "plain", ignore_case = true, value_parser = formats())]
    pub(crate) format: StreamFormat,
    /// For `storage`, `skewed-drain` and `balance`: a file with a JSON object on each line, in place of generated records
    #[arg(long, value_name = "FILE", requires = "key_field")]
    pub(crate) records: Option<PathBuf>,
    /// The field of those objects that is the key
    #[arg(long, value_name = "FIELD", requires = "records")]
    pub(crate) key_field: Option<String>,
    /// Multiply each scenario's size by this
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    pub(crate) scale: u16,
    /// Rounds of each side [default: the scenario's own]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(crate) rounds: Option<u16>,
    /// One very small round, which shows that a scenario works and measures nothing
    #[arg(long, conflicts_with = "scale")]
    pub(crate) tiny: bool,
    /// Load the cluster in RSC_URL and RSC_REDIS in place of a throwaway one. Streams and keys named rsc-bench-*
    /// are created there and removed afterwards
    #[arg(long)]
    pub(crate) own_cluster: bool,
}

fn formats() -> impl TypedValueParser<Value = StreamFormat> {
    PossibleValuesParser::new(["plain", "packed"]).map(|name| {
        if name.eq_ignore_ascii_case("packed") { StreamFormat::Packed } else { StreamFormat::Plain }
    })
}

/// One run of one scenario.
pub(crate) struct Bench {
    pub(crate) options: Options,
    scenario: &'static str,
    cleanup: Cleanup,
}

impl Bench {
    pub(crate) fn new(scenario: &Scenario, options: Options) -> Self {
        let format = if scenario.takes_format { options.format } else { StreamFormat::Plain };
        Self { options: Options { format, ..options }, scenario: scenario.name, cleanup: Cleanup::default() }
    }

    /// What depends on the format, such as a target.
    pub(crate) fn by_format<T>(&self, plain: T, packed: T) -> T {
        match self.options.format {
            StreamFormat::Plain => plain,
            StreamFormat::Packed => packed,
        }
    }

    /// The size of the job: `tiny` with `--tiny`, else `usual` times `--scale`.
    pub(crate) fn size(&self, tiny: usize, usual: usize) -> usize {
        self.pick(tiny, usual * usize::from(self.options.scale))
    }

    /// A setting that `--scale` leaves alone.
    pub(crate) fn pick<T>(&self, tiny: T, usual: T) -> T {
        if self.options.tiny { tiny } else { usual }
    }

    /// How many rounds to run: `usual`, unless `--rounds` or `--tiny` says otherwise.
    pub(crate) fn rounds(&self, usual: usize) -> usize {
        self.options.rounds.map_or(self.pick(1, usual), usize::from)
    }

    /// Starts coordinators and Redis, or connects to the user's own.
    pub(crate) async fn env(&self, topology: Topology) -> Result<Environment> {
        let mut env = match self.options.own_cluster {
            true => Environment::own(&self.cleanup).await?,
            false => Environment::start(topology).await?,
        };
        env.format = self.options.format;
        Ok(env)
    }

    /// Runs the two sides in turn, `usual` times unless `--rounds` or `--tiny` says otherwise. They take turns to
    /// go first, so that neither a drift of the machine nor what one leaves behind favours a side.
    pub(crate) async fn interleave<A, B>(
        &self,
        usual: usize,
        mut ours: impl AsyncFnMut() -> Result<A>,
        mut baseline: impl AsyncFnMut() -> Result<B>,
    ) -> Result<Vec<(A, B)>> {
        let mut rounds = Vec::new();
        for round in 0..self.rounds(usual) {
            let early = if round % 2 == 1 { Some(baseline().await.context("the baseline")?) } else { None };
            let ours = ours().await.context("our side")?;
            let baseline = match early {
                Some(figure) => figure,
                None => baseline().await.context("the baseline")?,
            };
            rounds.push((ours, baseline));
        }
        Ok(rounds)
    }

    /// [`interleave`](Self::interleave) for sides that give one figure each.
    pub(crate) async fn compare(
        &self,
        measure: Measure,
        usual_rounds: usize,
        ours: impl AsyncFnMut() -> Result<f64>,
        baseline: impl AsyncFnMut() -> Result<f64>,
    ) -> Result<Comparison> {
        measure.of(self.interleave(usual_rounds, ours, baseline).await?)
    }

    /// A command for this scenario's child, in which `Client::from_env` reaches `env`. Arguments added to it are passed
    /// on. Start it in a `Sandbox`, so that it cannot outlive us.
    pub(crate) fn child(&self, env: &Environment) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([CHILD_COMMAND, self.scenario]).envs(env.variables());
        Ok(command)
    }

    /// Removes what the scenario stored in the user's own cluster.
    pub(crate) async fn clean_up(&self) -> Result<()> {
        self.cleanup.remove().await
    }
}
