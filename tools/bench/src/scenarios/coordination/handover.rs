//! How long a shard stands still when a member joins or leaves gracefully, against version 1 members.
//!
//! One member holds every shard, a second takes half of them, and leaves again. A pause is the time between two
//! records of a shard at the handlers, so it includes the time between them at the producer.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rsc_testkit::{retry, version_1};
use tokio::time::sleep;

use super::traffic::{self, Arrival, Inbox, MIN_PERIOD, PAUSE_MS, Running};
use super::{GROUP, millis, three_nodes, until_stable};
use crate::bench::Bench;
use crate::environment::{Environment, with_shards};
use crate::report::{Measure, Report, median, quantile};

const SHARDS: u32 = 8;
const CALM: Duration = Duration::from_millis(100);

/// The pauses around one join and one leave, in milliseconds.
struct Cycle {
    moved: Vec<f64>,
    /// The longest of a shard that stayed.
    stayed: f64,
    /// The longest of any shard before the join.
    calm: f64,
}

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, heartbeat) = (three_nodes(bench).await?, Duration::from_millis(bench.pick(100, 3000)));
    let clients = [env.connect().await?, env.connect().await?];
    let ours = async || {
        let mut cycles = Vec::new();
        for _ in 0..bench.size(1, 10) {
            let join = |inbox: &Inbox, stream: &str, member: usize| Ok(inbox.join(&clients[member], stream));
            cycles.push(cycle(&env, MIN_PERIOD, CALM, join).await?);
        }
        env.clear().await?;
        Ok(cycles)
    };
    // These mostly wait, so they run at once, with the joins spread evenly over a heartbeat interval.
    let baseline = async || {
        let groups = bench.pick(1, 6);
        let join =
            |inbox: &Inbox, stream: &str, member| join_version_1(&env, heartbeat, inbox, stream, member);
        let calm = |group| CALM + heartbeat * group / groups;
        let cycles =
            try_join_all((0..groups).map(|group| cycle(&env, 5 * MIN_PERIOD, calm(group), join))).await?;
        env.clear().await?;
        Ok(cycles)
    };
    let rounds = bench.interleave(3, ours, baseline).await?;

    let p99 = |cycles: &[Cycle]| quantile(cycles.iter().flat_map(|cycle| cycle.moved.clone()), 0.99);
    let moved = Measure::cost("Pause of a moved shard at a join or leave, p99", "ms", "version 1 members");
    let stayed =
        Measure::cost("Longest gap in a shard that stays, median of the joins", "ms", "before the join");
    let medians = |cycles: &[Cycle]| {
        (median(cycles.iter().map(|cycle| cycle.stayed)), median(cycles.iter().map(|cycle| cycle.calm)))
    };
    let longest = quantile(rounds.iter().flat_map(|(ours, _)| ours).map(|cycle| cycle.stayed), 1.0);
    Ok(Report::new(moved.target(50.0).of(rounds.iter().map(|(ours, old)| (p99(ours), p99(old))))?)
        .and(stayed.of(rounds.iter().map(|(ours, _)| medians(ours)))?)
        .figure("Longest gap in a shard that stays, of all joins", longest, "ms")
        .at_most(PAUSE_MS))
}

fn join_version_1(
    env: &Environment,
    heartbeat: Duration,
    inbox: &Inbox,
    stream: &str,
    member: usize,
) -> Result<Running<()>> {
    let (nodes, inbox, id) = (env.coordinators()?, inbox.clone(), format!("member-{member}"));
    let client = version_1::Client::new(&nodes.node(1).url(), env.redis_url()?, stream, GROUP)?;
    let consumer = client.token(nodes.token()).heartbeat(heartbeat).consumer(&id, version_1::Style::Python);
    // A record that is not noted is missed at the end.
    let running = consumer.run(move |entry| {
        _ = inbox.note(&id, entry.payload.as_bytes());
        std::future::ready(())
    });
    Ok(Running::start(async move |stop| {
        stop.cancelled().await;
        running.stop().await
    }))
}

async fn cycle(
    env: &Environment,
    period: Duration,
    calm: Duration,
    join: impl Fn(&Inbox, &str, usize) -> Result<Running<()>>,
) -> Result<Cycle> {
    let (stream, inbox) = (env.create_stream(GROUP, with_shards(SHARDS)).await?, Inbox::default());
    let first_member = join(&inbox, &stream, 0)?;
    until_stable(env, &stream, GROUP, 1).await?;
    let producer = traffic::produce(&env.client, &stream, SHARDS, period).await?;
    until_first_member_reads(&inbox, SHARDS).await?;

    let began = Instant::now();
    sleep(calm).await;
    let joined = Instant::now();
    let second_member = join(&inbox, &stream, 1)?;
    until_first_member_reads(&inbox, SHARDS / 2).await?;
    second_member.finish().await?;
    until_first_member_reads(&inbox, SHARDS).await?;
    let ended = Instant::now();

    let arrivals = inbox.all(producer.finish().await?.len(), SHARDS).await?;
    first_member.finish().await?;
    let moved = Vec::from_iter(steps(&arrivals, joined..ended).filter(|(a, b)| a.member != b.member));
    ensure!(moved.len() == SHARDS as usize, "{} shards moved, and half should have, twice", moved.len());
    let stays = |it: &Arrival| moved.iter().all(|(gone, _)| shard_of(gone) != shard_of(it));
    let pause = |(before, after): (&Arrival, &Arrival)| millis(after.at - before.at);
    Ok(Cycle {
        stayed: quantile(steps(&arrivals, joined..ended).filter(|step| stays(step.0)).map(pause), 1.0),
        calm: quantile(steps(&arrivals, began..joined).map(pause), 1.0),
        moved: moved.into_iter().map(pause).collect(),
    })
}

fn shard_of(arrival: &Arrival) -> usize {
    arrival.number % SHARDS as usize
}

/// Each two records that follow each other in a shard, and whose time apart reaches into `window`.
fn steps(by_number: &[Arrival], window: Range<Instant>) -> impl Iterator<Item = (&Arrival, &Arrival)> {
    let pairs = by_number.iter().zip(by_number.iter().skip(SHARDS as usize));
    pairs.filter(move |(before, after)| before.at < window.end && after.at > window.start)
}

/// Waits until the latest records of exactly this many shards went to the first member, and the others' to the second.
async fn until_first_member_reads(inbox: &Inbox, shards: u32) -> Result<()> {
    retry("the shards to move", || async {
        let arrivals = inbox.arrivals();
        let latest = |shard| arrivals.iter().rfind(|it| shard_of(it) == shard);
        let latest = Vec::from_iter((0..SHARDS as usize).filter_map(latest));
        let own = latest.iter().filter(|it| it.member == arrivals[0].member).count();
        ensure!((latest.len(), own) == (SHARDS as usize, shards as usize), "it reads {own}");
        Ok(())
    })
    .await
}
