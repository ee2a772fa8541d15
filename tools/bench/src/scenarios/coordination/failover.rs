//! The time from `kill -9` of the leader to the next acknowledged write, against etcd, while records flow.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use rsc_testkit::retry;
use tokio::time::{interval, sleep};

use super::etcd::Etcd;
use super::traffic::{self, Inbox, MIN_PERIOD, PAUSE_MS, longest_wait};
use super::{GROUP, PauseToggle, millis, three_nodes, until_stable};
use crate::bench::Bench;
use crate::environment::{Environment, with_shards};
use crate::report::{Measure, Report, quantile};

const SHARDS: u32 = 4;
/// The pause before each kill, about as long as a failover. The random part covers one heartbeat interval of either
/// system.
const CALM_MS: std::ops::Range<u64> = 600..700;
/// A follower of etcd drops a put that it passed to a dead leader, and says so only after 7 s. So the client
/// starts a further put this often, and takes the first that succeeds.
const ETCD_RETRY: Duration = Duration::from_millis(10);
const ETCD_TIMEOUT: Duration = Duration::from_secs(60);

struct Round {
    next_write: f64,
    wait_in_failover: f64,
    wait_in_calm: f64,
    /// From the kill until the round's end.
    wait_until_settled: f64,
}

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, matched, default) =
        tokio::try_join!(three_nodes(bench), Etcd::start_with_our_timers(), Etcd::start())?;
    // Only the first round waits for the member's next heartbeat, which takes longer than all the rest of it.
    let mut settle = Duration::from_millis(bench.pick(100, 3500));
    let our_round = async || ours(&env, std::mem::take(&mut settle)).await;
    let both = async || Ok([baseline(&matched).await?, baseline(&default).await?]);
    let rounds = bench.interleave(5, our_round, both).await?;
    let write = |index: usize, against: String, target: Option<f64>| {
        let measure = Measure::cost("Leader killed, to the next write", "ms", against).target(target);
        measure.of(rounds.iter().map(|(ours, etcd)| (ours.next_write, etcd[index])))
    };
    let records =
        Measure::cost("Slowest record from send to handler meanwhile", "ms", "just before the kill");
    let longest = quantile(rounds.iter().map(|(ours, _)| ours.wait_until_settled), 1.0);
    Ok(Report::new(write(0, format!("{} with our election timers", matched.name), Some(2.0))?)
        .and(write(1, format!("{} on its defaults", default.name), Some(1.0 / 0.6))?)
        .and(records.of(rounds.iter().map(|(ours, _)| (ours.wait_in_failover, ours.wait_in_calm)))?)
        .figure("Slowest record of all failovers and the heartbeat after the first", longest, "ms")
        .at_most(PAUSE_MS))
}

async fn calm() {
    sleep(Duration::from_millis(fastrand::u64(CALM_MS))).await;
}

async fn ours(env: &Environment, settle: Duration) -> Result<Round> {
    // A client that has yet to see a node fail, as at a first failover.
    let (client, inbox) = (env.connect().await?, Inbox::default());
    let mut toggle = PauseToggle { admin: client.admin(), ..PauseToggle::new(env).await? };
    let stream = env.create_stream(GROUP, with_shards(SHARDS)).await?;
    let member = inbox.join(&client, &stream);
    until_stable(env, &stream, GROUP, 1).await?;
    let producer = traffic::produce(&client, &stream, SHARDS, MIN_PERIOD).await?;
    let leader = env.coordinators()?.leader().await?;
    toggle.toggle().await?;

    let began = Instant::now();
    calm().await;
    let killed = Instant::now();
    leader.kill();
    toggle.toggle().await?;
    let written = Instant::now();
    sleep(settle).await;

    let sent = producer.finish().await?;
    let arrivals = inbox.all(sent.len(), SHARDS).await?;
    member.finish().await?;
    leader.restart().await?;
    retry("the node to be back", || leader.ensure_ready()).await?;
    env.clear().await?;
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
        ensure!(killed.elapsed() < ETCD_TIMEOUT, "etcd took no put for {ETCD_TIMEOUT:?}");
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
