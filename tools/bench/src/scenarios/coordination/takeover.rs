//! How soon a killed consumer's shards are read again, against a frozen one's, which wait for its lease.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rsc::Client;
use rsc::api::Create;
use rsc_testkit::{Process, Sandbox, retry};
use tokio::time::sleep;

use super::traffic::{self, Inbox};
use super::{GROUP, millis, three_nodes, until_stable};
use crate::bench::Bench;
use crate::environment::{Environment, with_shards};
use crate::report::{Measure, Report};

const SHARDS: u32 = 4;
const BETWEEN_RECORDS: Duration = Duration::from_millis(10);
/// Time for the victim's next heartbeat to be held.
const SETTLE: Duration = Duration::from_millis(200);

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, rounds) = (three_nodes(bench).await?, bench.rounds(5));
    // The coordinator takes deaths within a second of each other for a proxy's restart, so the kills run one after
    // another. The frozen consumers' leases run out meanwhile, all at once.
    let killed = async {
        let mut times = Vec::new();
        for _ in 0..rounds {
            times.push(takeover(bench, &env, Process::kill).await?);
        }
        anyhow::Ok(times)
    };
    let frozen = try_join_all((0..rounds).map(|_| takeover(bench, &env, Process::freeze)));
    let (killed, frozen) = tokio::try_join!(killed, frozen)?;
    let measure = Measure::cost("Takeover after `kill -9` of a consumer", "ms", "waiting for its lease");
    Ok(Report::new(measure.target(8.0).of(killed.into_iter().zip(frozen))?))
}

pub(crate) async fn victim(args: Vec<String>) -> Result<()> {
    let consumer = Client::from_env().await?.consumer(args.first().context("no stream was named")?, GROUP);
    Ok(consumer.run(|_| async { anyhow::Ok(()) }).await?)
}

/// Milliseconds from the fault until the survivor has handled a record of every shard.
async fn takeover(bench: &Bench, env: &Environment, fault: fn(&Process)) -> Result<f64> {
    let options = Create { member_lease_ms: bench.pick(Some(2000), None), ..with_shards(SHARDS) };
    let (stream, inbox) = (env.create_stream(GROUP, options).await?, Inbox::default());
    let survivor = inbox.join(&env.client, &stream);
    let mut command = bench.child(env)?;
    command.arg(&stream);
    let victim = Sandbox::new()?.spawn("victim", command)?;
    until_stable(env, &stream, GROUP, 2).await.with_context(|| victim.log_tail())?;
    let producer = traffic::produce(&env.client, &stream, SHARDS, BETWEEN_RECORDS).await?;
    sleep(SETTLE).await;

    let injected = Instant::now();
    fault(&victim);
    let resumed = retry("the survivor to read every shard", || async {
        let arrivals = inbox.arrivals();
        let first =
            |shard| arrivals.iter().find(|it| it.at > injected && it.number % SHARDS as usize == shard);
        let firsts = Vec::from_iter((0..SHARDS as usize).filter_map(first).map(|arrival| arrival.at));
        ensure!(firsts.len() == SHARDS as usize, "it reads {}", firsts.len());
        Ok(firsts.into_iter().fold(injected, Ord::max))
    })
    .await?;
    let sent = producer.finish().await?;
    // The victim may have handled records that were sent before the fault took effect.
    let due = sent.partition_point(|sent| sent.at < injected + SETTLE)..sent.len();
    retry("the survivor to read the backlog", || async {
        let came = BTreeSet::from_iter(inbox.arrivals().iter().map(|arrival| arrival.number));
        due.clone().find(|number| !came.contains(number)).map_or(Ok(()), |it| Err(format!("{it} is missing")))
    })
    .await?;
    survivor.finish().await?;
    Ok(millis(resumed - injected))
}
