//! What it costs the other keys when one key in a hundred fails at every attempt, through a reshard.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rsc::api::Change;
use rsc_testkit::retry;
use tokio::time::sleep_until;

use super::members::Members;
use super::work::{self, Ledger, Work};
use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::report::{Measure, Report, quantile};

const SHARDS: u32 = 4;
const MEMBERS: usize = 4;
const PARALLELISM: usize = 8;
/// The time between two records of the steady flow.
const GAP: Duration = Duration::from_millis(1);
const ROUNDS: usize = 3;

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, keys) = (bench.env(Topology::default()).await?, bench.pick(100, 1000));
    let (failing, generate) = (keys / 100, |records| Work::generate(records, |number| number % keys));

    let work = generate(bench.size(200, 6000));
    let rate = async |failing| backlog(&env, &work, failing).await;
    let rates = bench.interleave(ROUNDS, async || rate(failing).await, async || rate(0).await).await?;

    let work = generate(bench.size(200, 3000));
    let times = async |failing| steady(&env, &work, failing).await;
    let times = bench.interleave(ROUNDS, async || times(failing).await, async || times(0).await).await?;

    let (what, against) = ("The other keys while 1 % fail, through a reshard", "no failure");
    let time = |name, share| {
        (Measure::cost(format!("{what}: {name}"), "ms", against), move |times: &Vec<f64>| {
            quantile(times.iter().copied(), share)
        })
    };
    let ((p99, at_p99), (slowest, at_slowest)) = (time("p99", 0.99), time("slowest", 1.0));
    Ok(Report::new(Measure::rate(what, "records/s", against).target(0.9).of(rates)?)
        .and(p99.target(0.5).by(&times, at_p99)?)
        .and(slowest.by(&times, at_slowest)?))
}

/// Doubles the shards, and waits until producers can send to them.
async fn reshard(env: &Environment, stream: &str) -> Result<()> {
    let admin = env.client.admin();
    admin.scale(stream, 2 * SHARDS, Change::default()).await?;
    retry("the new shards", || async {
        let count = admin.stream(stream).await?.shard_count;
        ensure!(count == 2 * SHARDS, "it has {count}");
        Ok(())
    })
    .await
}

/// The other keys' records a second, in a backlog that has a reshard in its middle.
async fn backlog(env: &Environment, work: &Arc<Work>, failing: usize) -> Result<f64> {
    let mut members = Members::new(env, SHARDS, MEMBERS, &Ledger::new(work, failing)).await?;
    let (before, after) = work.records.split_at(work.records.len() / 2);
    let producer = env.client.producer(&members.stream).await?;
    work::send(&producer, before).await?;
    reshard(env, &members.stream).await?;
    work::send(&producer, after).await?;
    producer.close().await?;

    let start = Instant::now();
    members.join(MEMBERS, PARALLELISM);
    let done = members.finish().await?;
    Ok(done.len() as f64 / (done.last().context("nothing was handled")?.1 - start).as_secs_f64())
}

/// The milliseconds from when each record of the other keys was due to be sent until it was handled.
async fn steady(env: &Environment, work: &Arc<Work>, failing: usize) -> Result<Vec<f64>> {
    let mut members = Members::new(env, SHARDS, MEMBERS, &Ledger::new(work, failing)).await?;
    members.join(MEMBERS, PARALLELISM);
    members.until_assigned().await?;
    let (producer, start) = (env.client.producer(&members.stream).await?, Instant::now());
    let due = |number: usize| start + GAP * number as u32;
    let sends = async {
        for (number, record) in work.records.iter().enumerate() {
            sleep_until(due(number).into()).await;
            drop(producer.enqueue(record.clone()).await?);
        }
        Ok(producer.flush().await?)
    };
    let halfway = async {
        sleep_until(due(work.records.len() / 2).into()).await;
        reshard(env, &members.stream).await
    };
    tokio::try_join!(sends, halfway)?;
    producer.close().await?;
    let done = members.finish().await?;
    Ok(done.into_iter().map(|(number, at)| (at - due(number)).as_secs_f64() * 1e3).collect())
}
