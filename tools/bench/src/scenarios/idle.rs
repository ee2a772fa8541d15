//! What a consumer of many shards costs while nothing is sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::flow::{Side, redis_streams, sdk};
use crate::report::{Measure, Report, median};
use crate::usage;

/// Redis's and our own milliseconds of processor time a second, and Redis's connections.
type Cost = [f64; 3];

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, shards) = (bench.env(Topology::default()).await?, bench.size(4, 256));
    // A reader polls after about 1 s and 9 s, and from then on every 30 s.
    let span = Duration::from_millis(bench.pick(100, 10_000));
    // Our stream exists throughout, so the coordinator's checks of it count on both sides.
    let (ours, theirs) =
        (sdk::Stream::create(&env, shards).await?, redis_streams::Streams::create(&env, shards).await?);
    let unread = watch(&env, span).await?;
    let start = span / 20;
    let rounds = bench.interleave(
        3,
        async || idle(&env, &ours, start, span).await,
        async || idle(&env, &theirs, start, span).await,
    );
    let rounds = rounds.await?;
    let settled = idle(&env, &ours, start + span, 3 * span).await?;
    let compare = |what: &str, index: usize| {
        let measure = Measure::cost(
            format!("{shards} idle shards: {what}"),
            "ms/s",
            env.redis.baseline("a blocked `XREADGROUP` each"),
        );
        measure.by(&rounds, |round| round[index])
    };
    let connections = median(rounds.iter().map(|(ours, _)| ours[2] - unread[2]));
    Ok(Report::new(compare("server CPU", 0)?)
        .and(compare("client CPU", 1)?)
        .figure(format!("{shards} idle shards: server CPU once settled"), settled[0], "ms/s")
        .figure(format!("{shards} idle shards: client CPU once settled"), settled[1], "ms/s")
        .figure(format!("{shards} idle shards: server CPU with no consumer"), unread[0], "ms/s")
        .figure(
            format!("{shards} idle shards: connections that the consumer adds"),
            connections,
            "connections",
        ))
}

async fn idle(env: &Environment, side: &impl Side, start: Duration, span: Duration) -> Result<Cost> {
    let mut consuming = side.consume(Arc::new(())).await?;
    sleep(start).await;
    let cost = consuming.during(watch(env, span)).await?;
    consuming.finish().await?;
    Ok(cost)
}

async fn watch(env: &Environment, span: Duration) -> Result<Cost> {
    let cpu = async || anyhow::Ok([env.redis.cpu().await?, usage::cpu(std::process::id())?]);
    let (start, before) = (Instant::now(), cpu().await?);
    sleep(span).await;
    let (after, time) = (cpu().await?, start.elapsed());
    let share = |index: usize| after[index].saturating_sub(before[index]).div_duration_f64(time) * 1e3;
    Ok([share(0), share(1), env.redis.sum("clients", "connected_clients").await?])
}
