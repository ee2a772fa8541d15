//! The time from `kill -9` of the leader to the next acknowledged write, against etcd, while records flow.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use rsc_testkit::retry;
use tokio::time::{interval, sleep};

use super::etcd::Etcd;
use super::traffic::{self, FINEST, Inbox, PAUSE_MS, longest_wait};
use super::{GROUP, Switch, millis, new_stream, three_nodes, until_stable, with_shards};
use crate::bench::{Bench, Scenario};
use crate::report::{Measure, Report, quantile};
use crate::site::Site;

pub(crate) const SCENARIO: Scenario =
    Scenario::new("failover", "From the leader's death to the next write, against etcd", |bench| {
        Box::pin(run(bench))
    });

const SHARDS: u32 = 4;
/// The calm before each kill, about as long as a failover. Up to a heartbeat of either side is added at random.
const CALM_MS: std::ops::Range<u64> = 600..700;
/// A follower of etcd drops a put that it passed to a dead leader, and says so only after 7 s. So the client
/// starts a further put this often, and takes the first that succeeds.
const ETCD_RETRY: Duration = Duration::from_millis(10);
const ETCD_PATIENCE: Duration = Duration::from_secs(60);

struct Round {
    next_write: f64,
    wait_in_failover: f64,
    wait_in_calm: f64,
    /// From the kill until the member has had a heartbeat answered by the new leader.
    wait_until_settled: f64,
}

async fn run(bench: &Bench) -> Result<Report> {
    let (site, etcd) = tokio::try_join!(three_nodes(bench), Etcd::start())?;
    let settle = Duration::from_millis(bench.pick(100, 3500));
    let rounds =
        bench.interleave(7, async || ours(&site, settle).await, async || baseline(&etcd).await).await?;
    let write =
        Measure::cost("Leader killed, to the next write", "ms", "etcd on its defaults").target(1.0 / 0.6);
    let records =
        Measure::cost("Slowest record from send to handler meanwhile", "ms", "just before the kill");
    let longest = quantile(rounds.iter().map(|(ours, _)| ours.wait_until_settled), 1.0);
    Ok(Report::new(write.of(rounds.iter().map(|(ours, etcd)| (ours.next_write, *etcd)))?)
        .and(records.of(rounds.iter().map(|(ours, _)| (ours.wait_in_failover, ours.wait_in_calm)))?)
        .figure("Slowest record of all failovers and the heartbeat after each", longest, "ms")
        .at_most(PAUSE_MS))
}

async fn calm() {
    sleep(Duration::from_millis(fastrand::u64(CALM_MS))).await;
}

async fn ours(site: &Site, settle: Duration) -> Result<Round> {
    // A client that has yet to see a node fail, as at a first failover.
    let (client, inbox) = (site.connect().await?, Inbox::default());
    let mut switch = Switch { admin: client.admin(), ..Switch::new(site).await? };
    let stream = new_stream(site, with_shards(SHARDS)).await?;
    let member = inbox.join(&client, &stream);
    until_stable(site, &stream, GROUP, 1).await?;
    let producer = traffic::produce(&client, &stream, SHARDS, FINEST).await?;
    let leader = site.coordinators()?.leader().await?;
    switch.flip().await?;

    let began = Instant::now();
    calm().await;
    let killed = Instant::now();
    leader.kill();
    switch.flip().await?;
    let written = Instant::now();
    sleep(settle).await;

    let sent = producer.finish().await?;
    let arrivals = inbox.all(sent.len(), SHARDS).await?;
    member.finish().await?;
    leader.restart().await?;
    retry("the node to be back", || leader.ensure_ready()).await?;
    site.clear().await?;
    let wait = |window| longest_wait(&sent, window, arrivals.iter().map(|arrival| arrival.at));
    Ok(Round {
        next_write: millis(written - killed),
        wait_in_failover: wait(killed..written),
        wait_in_calm: wait(began..killed),
        wait_until_settled: wait(killed..written + settle),
    })
}

async fn baseline(etcd: &Etcd) -> Result<f64> {
    let channels = try_join_all(etcd.nodes.iter().map(|node| node.channel())).await?;
    calm().await;
    let before = etcd.settled().await?;
    let (leader, mut survivors) = (&etcd.nodes[before.leader].process, channels);
    survivors.remove(before.leader);

    let killed = Instant::now();
    leader.kill();
    let (mut puts, mut ticks, mut turn) = (FuturesUnordered::new(), interval(ETCD_RETRY), 0);
    loop {
        ensure!(killed.elapsed() < ETCD_PATIENCE, "etcd took no put for {ETCD_PATIENCE:?}");
        tokio::select! {
            Some(put) = puts.next() => if let Ok(()) = put { break },
            _ = ticks.tick() => {
                turn += 1;
                puts.push(survivors[turn % survivors.len()].put(0));
            }
        }
    }
    let next_write = millis(killed.elapsed());
    drop(puts);

    leader.respawn()?;
    let after = etcd.settled().await?;
    ensure!(after.term > before.term && after.revision > before.revision, "no new leader stored the put");
    Ok(next_write)
}
