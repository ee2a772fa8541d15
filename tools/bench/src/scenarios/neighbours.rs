//! What streams at the stated limits cost Redis while they do nothing, and what that does to a stream beside them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rsc::Record;
use rsc::api::{Create, GroupState};
use rsc_protocol::limits::{GROUP_SHARDS, GROUPS, RECORD_BYTES, SHARDS};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::latency;
use crate::bench::Bench;
use crate::environment::{Environment, Topology, with_shards};
use crate::flow::{self, Load, Payload, sdk};
use crate::report::{Comparison, Measure, Report, quantile};

/// An unoptimised client is too slow to start more.
const MEMBERS: usize = if cfg!(debug_assertions) { 4 } else { 16 };
/// In percent of a core.
const CPU_TARGET: f64 = 10.0;
/// Long enough for an idle reader to reach its slowest sweep, and for every shard to be trimmed once.
const SETTLE: Duration = Duration::from_secs(35);

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let mut found = Cases { bench, quiet: Environment::start(Topology::default()).await?, rows: Vec::new() };
    let widest = bench.pick(8, SHARDS as usize);

    let env = Environment::start(Topology::default()).await?;
    large_records(&env, bench.pick(20_000, RECORD_BYTES - 100)).await?;
    found.beside("unread 8 MiB records and 20 groups", env, Duration::ZERO).await?;

    let (env, groups) = (Environment::start(Topology::default()).await?, bench.pick(8, GROUPS));
    let shards = bench.pick(4, GROUP_SHARDS / GROUPS);
    create(&env, &env.stream(), shards, 0..groups, 100).await?;
    found.beside(&format!("{groups} groups on {shards} shards"), env, Duration::ZERO).await?;

    let (env, wide_groups) =
        (Environment::start(Topology::default()).await?, bench.pick(4, GROUP_SHARDS / widest));
    create(&env, &env.stream(), widest, 0..wide_groups, 16).await?;
    found.beside(&format!("{wide_groups} groups on {widest} shards"), env, Duration::ZERO).await?;

    let (env, members) = (Environment::start(Topology::default()).await?, bench.size(1, MEMBERS));
    let consumers = idle_members(&env, widest / 4, members).await?;
    let what = format!("{members} groups that each read {} shards", widest / 4);
    found.beside(&what, env, bench.pick(Duration::ZERO, SETTLE)).await?;
    drop(consumers);

    let (env, mut stores) = (Environment::start(Topology::default()).await?, Vec::new());
    for _ in 0..bench.size(1, 100) {
        stores.push(env.create_category().await?);
    }
    found
        .beside(&format!("{} open categories", stores.len()), env, bench.pick(Duration::ZERO, SETTLE))
        .await?;
    drop(stores);

    let env = Environment::start(Topology::default()).await?;
    let names = Vec::from_iter((0..bench.size(2, 6)).map(|_| env.stream()));
    for name in &names {
        create(&env, name, widest, 0..1, 1).await?;
    }
    let what = format!("{} shards", names.len() * widest);
    let env = found.beside(&what, env, bench.pick(Duration::ZERO, SETTLE)).await?;
    let repair = send_after_flush(&env, &names[names.len() - 1]).await?;
    drop(env);

    let (env, mut halves) = (&found.quiet, Vec::new());
    let name = env.stream();
    for half in [0..groups / 2, groups / 2..groups] {
        let before = env.redis.cpu().await?;
        create(env, &name, flow::SHARDS, half, 1).await?;
        halves.push((env.redis.cpu().await? - before).as_secs_f64());
    }

    Ok(found
        .report()?
        .figure(
            format!("Redis's CPU to create the second half of {groups} groups"),
            halves[1] / halves[0],
            "× the first",
        )
        .figure(format!("A send after `FLUSHALL`, among {what}"), repair.as_secs_f64(), "s")
        .at_most(5.0))
}

struct Cases<'a> {
    bench: &'a Bench,
    /// Has nothing but the stream whose latency is measured.
    quiet: Environment,
    /// What was idle, Redis's percent of a core, and the neighbour's p99.
    rows: Vec<(String, f64, Comparison)>,
}

impl Cases<'_> {
    async fn beside(&mut self, what: &str, env: Environment, settle: Duration) -> Result<Environment> {
        let (bench, span) = (self.bench, Duration::from_millis(self.bench.pick(50, 10_000)));
        // Twice the time between two audits, for what is left of the setup to end.
        sleep(settle + span * 2 / 5).await;
        let (start, before) = (Instant::now(), env.redis.cpu().await?);
        sleep(span).await;
        let cpu = (env.redis.cpu().await? - before).div_duration_f64(start.elapsed()) * 100.0;

        eprintln!("  {what}: {cpu:.1} % of a core");

        // A round spans two audits. Its first records open connections, and are not counted.
        let (warm_up, load) = (bench.pick(0, 200), Load::new(bench.pick(20, 4200), Payload::Json));
        let p99 = async |env: &Environment| {
            let round = latency::through_sdk(&sdk::Stream::create(env, flow::SHARDS).await?, &load).await?;
            Ok(quantile(round.times[warm_up..].iter().copied(), 0.99))
        };
        let measure =
            Measure::cost(format!("Send to handler beside {what}, p99"), "ms", "a Redis of its own");
        let latency =
            bench.compare(measure.target(0.5), 3, async || p99(&env).await, async || p99(&self.quiet).await);
        let latency = latency.await?;
        self.quiet.clear().await?;
        self.rows.push((what.to_owned(), cpu, latency));
        Ok(env)
    }

    /// The headline is the case in which the neighbour fares worst.
    fn report(&self) -> Result<Report> {
        let mut latencies = Vec::from_iter(self.rows.iter().map(|(.., latency)| latency.clone()));
        latencies.sort_by(|a, b| a.ratio.total_cmp(&b.ratio));
        let mut latencies = latencies.into_iter();
        let headline = Report::new(latencies.next().context("nothing was measured")?);
        let mut report = latencies.fold(headline, Report::and);
        for (what, cpu, _) in &self.rows {
            report =
                report.figure(format!("Redis's CPU with {what}"), *cpu, "% of a core").at_most(CPU_TARGET);
        }
        Ok(report)
    }
}

/// Creates these groups, so many at once, and with the first their stream.
async fn create(
    env: &Environment,
    name: &str,
    shards: usize,
    groups: std::ops::Range<usize>,
    at_once: usize,
) -> Result<()> {
    let creates = stream::iter(groups).map(|group| async move {
        let options = with_shards(shards as u32);
        env.client.admin().create_group(name, &format!("group-{group}"), options).await.map(drop)
    });
    Ok(creates.buffer_unordered(at_once).try_collect().await?)
}

/// One shard with five large records. Half its groups have read none, and half the first.
async fn large_records(env: &Environment, bytes: usize) -> Result<()> {
    let name = env.stream();
    create(env, &name, 1, 0..10, 1).await?;
    let producer = env.client.producer(&name).await?;
    for number in 0..5 {
        producer.send_record(Record::new(vec![number; bytes])).await?;
        for group in (10..20).filter(|_| number == 0) {
            let options = Create { start_from: Some(rsc_protocol::StartFrom::Latest), ..Create::default() };
            env.client.admin().create_group(&name, &format!("group-{group}"), options).await?;
        }
    }
    Ok(())
}

/// One member in each of so many groups, once all have their shards. They stop when the result is dropped.
async fn idle_members(env: &Environment, shards: usize, groups: usize) -> Result<JoinSet<rsc::Result<()>>> {
    let (name, mut consumers) = (env.stream(), JoinSet::new());
    create(env, &name, shards, 0..groups, 1).await?;
    for group in (0..groups).map(|group| format!("group-{group}")) {
        consumers.spawn(env.connect().await?.consumer(&name, &group).run(|_| async { anyhow::Ok(()) }));
        let is_stable = async || {
            let state = env.client.admin().group(&name, &group).await?.state;
            ensure!(state == GroupState::Stable, "it is {state:?}");
            Ok(())
        };
        rsc_testkit::retry("a stable group", is_stable).await?;
    }
    Ok(consumers)
}

async fn send_after_flush(env: &Environment, name: &str) -> Result<Duration> {
    let producer = env.client.producer(name).await?;
    redis::cmd("FLUSHALL").exec_async(&mut env.redis.connection(0).await?).await?;
    let start = Instant::now();
    producer.send_record(Record::new("after").with_key("key")).await?;
    Ok(start.elapsed())
}
