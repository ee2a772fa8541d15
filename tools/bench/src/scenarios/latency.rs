//! The time from a send to its handler, at a steady rate.
//!
//! A record's time counts from when the schedule wanted it sent, and no send waits for the one before. So a stall
//! counts against every record that it holds up.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rsc_testkit::retry;
use tokio::runtime::Handle;

use crate::bench::Bench;
use crate::environment::Topology;
use crate::flow::{Load, Payload, SHARDS, Side, Sink, redis_streams, sdk};
use crate::report::{Measure, Report, quantile};

const AGAINST: &str = "`XADD` to a blocked `XREADGROUP`";
const GAP: Duration = Duration::from_millis(1);

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    // The first records open connections and load scripts, and are not counted.
    let warm_up = bench.pick(0, 200);
    let load = Load::new(warm_up + bench.size(50, 1500), Payload::Json);
    let ours = async || {
        let round = through_sdk(&sdk::Stream::create(&env, SHARDS).await?, &load).await?;
        env.clear().await.map(|()| round)
    };
    let baseline = async || {
        let streams = redis_streams::Streams::create(&env, SHARDS).await?;
        let round = round(&streams, &load, |number| streams.send(&load, number)).await?;
        env.clear().await.map(|()| round)
    };
    let rounds = bench.interleave(5, ours, baseline).await?;
    let against = env.redis.baseline(AGAINST);
    let at = |share| move |round: &Round| quantile(round.times[warm_up..].iter().copied(), share);
    let cpu = Measure::cost("Send to handler, unbatched: server CPU", "µs/record", &against);
    let measure = |what| Measure::cost(what, "ms", &against);
    Ok(Report::new(measure("Send to handler, p99").target(0.8).by(&rounds, at(0.99))?)
        .and(measure("Send to handler, median").by(&rounds, at(0.5))?)
        .and(cpu.by(&rounds, |round| round.server_cpu)?))
}

/// When each record was first handled.
struct Handled(Vec<OnceLock<Instant>>, Load);

impl Sink for Handled {
    fn take(&self, payload: &[u8]) {
        if let Some(time) = self.1.number_in(payload).and_then(|number| self.0.get(number)) {
            time.get_or_init(Instant::now);
        }
    }
}

pub(super) struct Round {
    /// Each record's, in milliseconds.
    pub(super) times: Vec<f64>,
    /// In microseconds for each record.
    server_cpu: f64,
}

/// Sends `load` to a stream that has never had a record.
pub(super) async fn through_sdk(stream: &sdk::Stream<'_>, load: &Load) -> Result<Round> {
    between(stream, stream, load).await
}

/// Sends `load` to `input`, and handles it from `output`.
pub(super) async fn between(input: &sdk::Stream<'_>, output: &sdk::Stream<'_>, load: &Load) -> Result<Round> {
    let send = |number| {
        let (producer, record) = (input.producer.clone(), load.record(number));
        async move { Ok(producer.send_record(record).await.map(drop)?) }
    };
    round(output, load, send).await
}

async fn round<F>(side: &impl Side, load: &Load, send: impl Fn(usize) -> F) -> Result<Round>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let records = load.records;
    let handled = Arc::new(Handled(vec![OnceLock::new(); records], load.clone()));
    let mut consuming = side.consume(handled.clone()).await?;
    let (sends, runtime) = (Vec::from_iter((0..records).map(send)), Handle::current());
    let before = side.server_cpu().await?;
    // A thread keeps the schedule: the runtime's timers are up to 1 ms late, which would hide the difference.
    let pacer = tokio::task::spawn_blocking(move || {
        let start = Instant::now();
        let on_time = |(number, send)| {
            let due = start + GAP * number;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            (due, runtime.spawn(send))
        };
        Vec::from_iter((1..).zip(sends).map(on_time))
    });
    let times = consuming.during(async {
        let mut times = Vec::new();
        for ((due, sent), handled) in pacer.await?.into_iter().zip(&handled.0) {
            sent.await??;
            let at = retry("a record", || async { handled.get().context("it was not handled") }).await?;
            times.push((*at - due).as_secs_f64() * 1e3);
        }
        Ok(times)
    });
    let times = times.await?;
    let server_cpu = side.server_cpu().await?.saturating_sub(before).as_secs_f64() * 1e6 / records as f64;
    consuming.finish().await?;
    Ok(Round { times, server_cpu })
}
