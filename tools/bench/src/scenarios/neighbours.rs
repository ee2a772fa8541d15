//! What streams at the stated limits cost Redis while they do nothing, and what that does to a stream beside them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rsc::Record;
use rsc::api::{Create, GroupState};
use rsc_event_store::EventStore;
use rsc_protocol::limits::{GROUP_SHARDS, GROUPS, RECORD_BYTES, SHARDS};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::latency;
use crate::bench::{Bench, Scenario};
use crate::flow::{self, Load, sdk};
use crate::report::{Comparison, Measure, Report, quantile};
use crate::site::{Needs, Site};

pub(super) const SCENARIO: Scenario = Scenario::new(
    "neighbours",
    "Redis's CPU, and another stream's latency, beside idle streams at the limits",
    |bench| Box::pin(run(bench)),
);

/// An unoptimised client is too slow to start more.
const MEMBERS: usize = if cfg!(debug_assertions) { 4 } else { 16 };
/// In percent of a core.
const CPU_TARGET: f64 = 10.0;
/// Long enough for an idle reader to reach its slowest sweep, and for every shard to be trimmed once.
const SETTLE: Duration = Duration::from_secs(35);

async fn run(bench: &Bench) -> Result<Report> {
    let mut found = Findings { bench, quiet: Site::start(Needs::default()).await?, rows: Vec::new() };
    let widest = bench.pick(8, SHARDS as usize);

    let site = Site::start(Needs::default()).await?;
    large_records(&site, bench.pick(20_000, RECORD_BYTES - 100)).await?;
    found.beside("unread 8 MiB records and 20 groups", site, Duration::ZERO).await?;

    let (site, groups) = (Site::start(Needs::default()).await?, bench.pick(8, GROUPS));
    let shards = bench.pick(4, GROUP_SHARDS / GROUPS);
    create(&site, &site.stream(), shards, 0..groups, 100).await?;
    found.beside(&format!("{groups} groups on {shards} shards"), site, Duration::ZERO).await?;

    let (site, wide_groups) = (Site::start(Needs::default()).await?, bench.pick(4, GROUP_SHARDS / widest));
    create(&site, &site.stream(), widest, 0..wide_groups, 16).await?;
    found.beside(&format!("{wide_groups} groups on {widest} shards"), site, Duration::ZERO).await?;

    let (site, members) = (Site::start(Needs::default()).await?, bench.size(1, MEMBERS));
    let consumers = idle_members(&site, widest / 4, members).await?;
    let what = format!("{members} groups that each read {} shards", widest / 4);
    found.beside(&what, site, bench.pick(Duration::ZERO, SETTLE)).await?;
    drop(consumers);

    let (site, mut stores) = (Site::start(Needs::default()).await?, Vec::new());
    for _ in 0..bench.size(1, 100) {
        let name = site.stream();
        site.client
            .admin()
            .create_category(&name, Create { allow_no_aof: Some(true), ..Create::default() })
            .await?;
        stores.push(EventStore::open(&site.client, &name).await?);
    }
    found
        .beside(&format!("{} open categories", stores.len()), site, bench.pick(Duration::ZERO, SETTLE))
        .await?;
    drop(stores);

    let site = Site::start(Needs::default()).await?;
    let names = Vec::from_iter((0..bench.size(2, 6)).map(|_| site.stream()));
    for name in &names {
        create(&site, name, widest, 0..1, 1).await?;
    }
    let what = format!("{} shards", names.len() * widest);
    let site = found.beside(&what, site, bench.pick(Duration::ZERO, SETTLE)).await?;
    let repair = send_after_flush(&site, &names[names.len() - 1]).await?;
    drop(site);

    let (site, mut halves) = (&found.quiet, Vec::new());
    let name = site.stream();
    for half in [0..groups / 2, groups / 2..groups] {
        let before = site.plain.cpu().await?;
        create(site, &name, flow::SHARDS, half, 1).await?;
        halves.push((site.plain.cpu().await? - before).as_secs_f64());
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

struct Findings<'a> {
    bench: &'a Bench,
    /// Has nothing but the stream whose latency is measured.
    quiet: Site,
    /// What was idle, Redis's percent of a core, and the neighbour's p99.
    rows: Vec<(String, f64, Comparison)>,
}

impl Findings<'_> {
    async fn beside(&mut self, what: &str, site: Site, settle: Duration) -> Result<Site> {
        let (bench, span) = (self.bench, Duration::from_millis(self.bench.pick(50, 10_000)));
        // Twice the time between two audits, for what is left of the setup to end.
        sleep(settle + span * 2 / 5).await;
        let (start, before) = (Instant::now(), site.plain.cpu().await?);
        sleep(span).await;
        let cpu = (site.plain.cpu().await? - before).div_duration_f64(start.elapsed()) * 100.0;

        eprintln!("  {what}: {cpu:.1} % of a core");

        // A round spans two audits. Its first records open connections, and are not counted.
        let (warm_up, load) = (bench.pick(0, 200), Load::new(bench.pick(20, 4200), 100));
        let p99 = async |site: &Site| {
            let round = latency::through_sdk(&sdk::Stream::create(site, flow::SHARDS).await?, &load).await?;
            Ok(quantile(round.times[warm_up..].iter().copied(), 0.99))
        };
        let measure =
            Measure::cost(format!("Send to handler beside {what}, p99"), "ms", "a Redis of its own");
        let latency =
            bench.compare(measure.target(0.5), 3, async || p99(&site).await, async || p99(&self.quiet).await);
        let latency = latency.await?;
        self.quiet.clear().await?;
        self.rows.push((what.to_owned(), cpu, latency));
        Ok(site)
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
    site: &Site,
    name: &str,
    shards: usize,
    groups: std::ops::Range<usize>,
    at_once: usize,
) -> Result<()> {
    let creates = stream::iter(groups).map(|group| async move {
        let options = Create { initial_shard_count: Some(shards as u32), ..Create::default() };
        site.client.admin().create_group(name, &format!("group-{group}"), options).await.map(drop)
    });
    Ok(creates.buffer_unordered(at_once).try_collect().await?)
}

/// One shard with five large records. Half its groups have read none, and half the first.
async fn large_records(site: &Site, bytes: usize) -> Result<()> {
    let name = site.stream();
    create(site, &name, 1, 0..10, 1).await?;
    let producer = site.client.producer(&name).await?;
    for number in 0..5 {
        producer.send_record(Record::new(vec![number; bytes])).await?;
        for group in (10..20).filter(|_| number == 0) {
            let options = Create { start_from: Some(rsc_protocol::StartFrom::Latest), ..Create::default() };
            site.client.admin().create_group(&name, &format!("group-{group}"), options).await?;
        }
    }
    Ok(())
}

/// One member in each of so many groups, once all have their shards. They stop when the result is dropped.
async fn idle_members(site: &Site, shards: usize, groups: usize) -> Result<JoinSet<rsc::Result<()>>> {
    let (name, mut consumers) = (site.stream(), JoinSet::new());
    create(site, &name, shards, 0..groups, 1).await?;
    for group in (0..groups).map(|group| format!("group-{group}")) {
        consumers.spawn(site.connect().await?.consumer(&name, &group).run(|_| async { anyhow::Ok(()) }));
        let is_stable = async || {
            let state = site.client.admin().group(&name, &group).await?.state;
            ensure!(state == GroupState::Stable, "it is {state:?}");
            Ok(())
        };
        rsc_testkit::retry("a stable group", is_stable).await?;
    }
    Ok(consumers)
}

async fn send_after_flush(site: &Site, name: &str) -> Result<Duration> {
    let producer = site.client.producer(name).await?;
    redis::cmd("FLUSHALL").exec_async(&mut site.plain.connection(0).await?).await?;
    let start = Instant::now();
    producer.send_record(Record::new("after").with_key("key")).await?;
    Ok(start.elapsed())
}
