//! How fast many members drain a backlog in one shard. One member is at work, and then all the others join at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rsc_testkit::retry;

use super::members::Members;
use super::work::{self, Ledger, Work};
use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::report::{Measure, Report, quantile};
use crate::scenarios::steady::skewed_records;

const EVEN_KEYS: usize = 2000;
/// The records that a member has in a backlog of even keys. They take it 5 s.
const RECORDS_EACH: usize = 450;
/// An unoptimised build gets this many times fewer. Every member reads the whole shard, which then takes longer than handlers do.
const FEWER: usize = if cfg!(debug_assertions) { 4 } else { 1 };
/// The time over which a rate must be within a tenth of full speed.
const WINDOW: Duration = Duration::from_millis(250);

pub(crate) async fn even(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    let (mut comparisons, mut ramps) = (Vec::new(), Vec::new());
    for (members, target) in [(bench.pick(3, 32), 25.0), (bench.pick(2, 8), 7.0)] {
        let work =
            Work::generate(members * bench.size(30, RECORDS_EACH / FEWER), |number| number % EVEN_KEYS);
        let rounds = bench.interleave(
            2,
            async || drain(&env, &work, members).await,
            async || alone(bench, &env).await,
        );
        let rounds = rounds.await?;
        let measure = |what| {
            Measure::rate(
                format!("A backlog in one shard, {members} members{what}"),
                "records/s",
                "one member",
            )
        };
        comparisons
            .push(measure("").target(target).of(rounds.iter().map(|(it, one)| (it.full_speed(), *one)))?);
        comparisons.push(
            measure(", from the join to the end").of(rounds.iter().map(|(it, one)| (it.mean(), *one)))?,
        );
        ramps.push((
            members,
            quantile(rounds.iter().map(|(it, _)| it.time_to_full_speed().as_secs_f64()), 1.0),
        ));
    }
    let mut report = Report { comparisons, figures: Vec::new() };
    for (members, ramp) in ramps {
        report =
            report.figure(format!("From the join to full speed, {members} members"), ramp, "s").at_most(2.0);
    }
    Ok(report)
}

pub(crate) async fn skewed(bench: &Bench) -> Result<Report> {
    let (records, name) = skewed_records(bench, bench.size(90, 20_000 / FEWER))?;
    let work = Work::of(records.into_iter());
    let (env, members) = (bench.env(Topology::default()).await?, bench.pick(3, 32));
    let busiest = work.by_key.iter().map(Vec::len).max().context("there is no record")?;
    let most_at_once = (work.records.len() as f64 / busiest as f64).min(members as f64);
    let what =
        format!("A backlog of {} records of {name} in one shard, {members} members", work.records.len());
    let measure = Measure::rate(what, "records/s", "what the busiest key allows").target(0.8);
    let ours = async || Ok(drain(&env, &work, members).await?.mean());
    let bound = async || Ok(most_at_once * alone(bench, &env).await?);
    Ok(Report::new(bench.compare(measure, 1, ours, bound).await?))
}

/// The records a second of one member. They do not depend on the keys, so a sample is enough.
async fn alone(bench: &Bench, env: &Environment) -> Result<f64> {
    Ok(drain(env, &Work::generate(bench.pick(10, 100), |number| number), 1).await?.full_speed())
}

async fn drain(env: &Environment, work: &Arc<Work>, count: usize) -> Result<Drain> {
    let ledger = Ledger::new(work, 0);
    let mut members = Members::new(env, 1, count, &ledger).await?;
    work::send(&env.client.producer(&members.stream).await?, &work.records).await?;
    let mut joined = Instant::now();
    members.join(1, 1);
    retry("the first member", || async { (ledger.count() > 0).then_some(()).context("it handles nothing") })
        .await?;
    // On a busy machine a tiny backlog can be gone by now.
    if count > 1 && ledger.count() < work.records.len() / 2 {
        joined = Instant::now();
    }
    members.join(count - 1, 1);
    let done = members.finish().await?;
    Ok(Drain(done.iter().filter_map(|(_, at)| at.checked_duration_since(joined)).collect()))
}

/// How long after the join each record succeeded, in order.
struct Drain(Vec<Duration>);

impl Drain {
    /// Records a second from the join to the end.
    fn mean(&self) -> f64 {
        self.0.len() as f64 / self.0.last().map_or(f64::NAN, Duration::as_secs_f64)
    }

    /// Records a second while the backlog goes from 40 % to 80 % done. That leaves out the start, and the end, when members run
    /// out of keys.
    fn full_speed(&self) -> f64 {
        let (from, to) = (self.0.len() * 2 / 5, self.0.len() * 4 / 5);
        (to - from) as f64 / (self.0[to] - self.0[from]).as_secs_f64()
    }

    /// The end of the first [`WINDOW`] that has nine tenths of full speed, or else of the drain.
    fn time_to_full_speed(&self) -> Duration {
        let needed = (0.9 * self.full_speed() * WINDOW.as_secs_f64()).ceil() as usize;
        let first = self.0.iter().zip(self.0.iter().skip(needed)).find(|&(&from, &to)| to - from <= WINDOW);
        first.map(|(_, to)| to).or(self.0.last()).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_start_lowers_the_mean_and_delays_full_speed() {
        let (slow, fast) = ((1..=100).map(|count| 10 * count), 1001..=1900);
        let drain = Drain(slow.chain(fast).map(Duration::from_millis).collect());
        assert_eq!((drain.full_speed().round(), drain.mean().round()), (1000.0, 526.0));
        assert!((1200..=1250).contains(&drain.time_to_full_speed().as_millis()));
    }
}
