//! How soon an autoscaled stream has the shards that it needs after its write rate rises.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rsc::api::Create;
use rsc::{Autoscale, Message};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::coordination::{three_nodes, until_stable};
use super::steady::send_steadily;
use crate::bench::Bench;
use crate::environment::{Environment, with_shards};
use crate::flow::{Load, Payload};
use crate::report::{Measure, Report, quantile};

const GROUP: &str = "bench";
/// Records a second for one shard.
const TARGET_RATE: u32 = 200;
/// The shards that the rise needs.
const NEEDED: u32 = 8;
const PROMISED: Duration = Duration::from_secs(10);
const GIVE_UP: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, count) = (three_nodes(bench).await?, bench.rounds(5));
    let mut rounds = Vec::new();
    for number in 0..count {
        // The leader looks every 2 s, so the rises are spread over that time.
        let calm = Duration::from_secs_f64(bench.pick(0.0, 4.0) + 2.0 * number as f64 / count as f64);
        rounds.push(round(&env, calm).await?);
        env.clear().await?;
    }
    let what = format!("From a rise of the write rate until 1 shard has become {NEEDED} or more");
    let times = || rounds.iter().map(|(time, _)| time.as_secs_f64());
    let measure = Measure::cost(what, "s", "the documented limit").target(1.0);
    Ok(Report::new(measure.of(times().map(|time| (time, PROMISED.as_secs_f64())))?)
        .figure("The slowest round", quantile(times(), 1.0), "s")
        .at_most(PROMISED.as_secs_f64())
        .figure(
            "The most reshards for one rise",
            quantile(rounds.iter().map(|it| it.1 as f64), 1.0),
            "reshards",
        ))
}

/// The time until producers are routed to enough shards, and the reshards that it took.
async fn round(env: &Environment, calm: Duration) -> Result<(Duration, usize)> {
    let autoscale = Some(Autoscale::Between { min: 1, max: 4 * NEEDED });
    let options = Create { autoscale, target_rate: Some(TARGET_RATE.into()), ..with_shards(1) };
    let (admin, stream) = (env.client.admin(), env.create_stream(GROUP, options).await?);
    let stop = CancellationToken::new();
    let consumer = env.connect().await?.consumer(&stream, GROUP).shutdown_on(stop.clone().cancelled_owned());
    let member = tokio::spawn(consumer.run(|_: Message| async { anyhow::Ok(()) }));
    until_stable(env, &stream, GROUP, 1).await?;

    let (producer, load) = (env.client.producer(&stream).await?, Load::new(1000, Payload::Json));
    let mut records =
        (0..load.records).cycle().map(|number| load.record(number).with_key(number.to_string()));
    send_steadily(&producer, &mut records, TARGET_RATE / 2, sleep(calm)).await?;
    let rose = Instant::now();
    let grown = async {
        while admin.stream(&stream).await?.shard_count < NEEDED {
            ensure!(rose.elapsed() < GIVE_UP, "the stream did not grow to {NEEDED} shards");
            sleep(POLL).await;
        }
        Ok(rose.elapsed())
    };
    let time = send_steadily(&producer, &mut records, NEEDED * TARGET_RATE, grown).await?.1?;
    stop.cancel();
    member.await??;
    Ok((time, admin.migrations(&stream).await?.migrations.len()))
}
