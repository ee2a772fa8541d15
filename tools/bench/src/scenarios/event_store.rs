//! The event store: concurrent appends beside plain `XADD`, and loads as an aggregate's history grows.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rsc_event_store::{Event, Expected, Snapshot};

use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::flow::{Load, Payload};
use crate::report::{Measure, Report, median};

const WRITERS: usize = 64;
const EVENTS_PER_AGGREGATE: usize = 10;
const TAIL: usize = 10;

pub(crate) async fn append(bench: &Bench) -> Result<Report> {
    let (env, each) = (bench.env(Topology::default()).await?, bench.size(2, 1500));
    // The writers take the records in turn.
    let load = Load::new(WRITERS * each, Payload::Json);
    let ours = async || {
        let store = env.create_category().await?;
        let writer = |writer| {
            let (store, load) = (store.clone(), load.clone());
            async move {
                for number in 0..each {
                    let id = format!("{writer}-{}", number / EVENTS_PER_AGGREGATE);
                    let expected = Expected::Exact((number % EVENTS_PER_AGGREGATE) as u64);
                    let payload = load.payload(number * WRITERS + writer).clone();
                    store.append(&id, expected, &[Event::new("Measured", payload)]).await?;
                }
                Ok(store.flush().await?)
            }
        };
        let measured = run_writers(&env, each, writer).await?;
        let feed = env.client.admin().stream_shards(store.name().as_str()).await?.shards;
        let relayed: u64 = feed.iter().filter_map(|shard| shard.length).sum();
        ensure!(relayed == (WRITERS * each) as u64, "the feed has {relayed} of {} commits", WRITERS * each);
        Ok(measured)
    };
    let baseline = async || {
        let key = env.key();
        let connection = env.redis.connection_for(&key).await?;
        let writer = |writer| {
            let (key, mut connection, load) = (key.clone(), connection.clone(), load.clone());
            async move {
                for number in 0..each {
                    let mut add = redis::cmd("XADD");
                    add.arg(&key)
                        .arg("*")
                        .arg("payload")
                        .arg(&load.payload(number * WRITERS + writer)[..])
                        .exec_async(&mut connection)
                        .await?;
                }
                Ok(())
            }
        };
        run_writers(&env, each, writer).await
    };

    let rounds = bench.interleave(5, ours, baseline).await?;
    let rate = Measure::rate(
        "Appends by 64 writers, relay included",
        "appends/s",
        env.redis.baseline("plain `XADD`"),
    )
    .target(0.6);
    let of = |figure: fn(&Round) -> f64| median(rounds.iter().map(|(ours, _)| figure(ours)));
    Ok(Report::new(rate.by(&rounds, |round| round.rate)?)
        .figure("Redis's processor time for an append", of(|it| it.redis_micros), "µs")
        .figure("Redis's memory for a 100-byte event, with its feed record", of(|it| it.redis_bytes), "B"))
}

/// Writes a second, and what each cost Redis.
struct Round {
    rate: f64,
    redis_micros: f64,
    redis_bytes: f64,
}

/// Runs the writers, each as a task that waits for one write before it makes the next.
async fn run_writers<F>(env: &Environment, each: usize, writer: impl Fn(usize) -> F) -> Result<Round>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let memory = async || env.redis.sum("memory", "used_memory").await;
    let (cpu, bytes, start) = (env.redis.cpu().await?, memory().await?, Instant::now());
    try_join_all((0..WRITERS).map(|number| tokio::spawn(writer(number))))
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    let writes = (WRITERS * each) as f64;
    Ok(Round {
        rate: writes / start.elapsed().as_secs_f64(),
        redis_micros: (env.redis.cpu().await? - cpu).as_secs_f64() * 1e6 / writes,
        redis_bytes: (memory().await? - bytes) / writes,
    })
}

pub(crate) async fn load(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    let (store, short, loads) = (env.create_category().await?, bench.size(100, 10_000), bench.pick(5, 2000));
    let load = Load::new(100, Payload::Json);
    let hundred =
        || Vec::from_iter((0..100).map(|number| Event::new("Measured", load.payload(number).clone())));
    for (id, events) in [("short", short), ("long", 10 * short)] {
        for _ in 0..events / 100 {
            store.append(id, Expected::Any, &hundred()).await?;
        }
        let snapshot =
            Snapshot { version: (events - TAIL) as u64, schema_version: 1, payload: vec![0; 1000].into() };
        store.save_snapshot(id, &snapshot).await?;
    }
    store.flush().await?;

    let micros = async |id| {
        let mut times = Vec::new();
        for _ in 0..loads {
            let start = Instant::now();
            let loaded = store.load(id).await?;
            times.push(start.elapsed().as_secs_f64() * 1e6);
            ensure!(loaded.snapshot.is_some() && loaded.events.len() == TAIL, "the load is wrong");
        }
        Ok(median(times))
    };
    let what = format!("Loading a snapshot and {TAIL} events, of {} in all", 10 * short);
    let measure = Measure::cost(what, "µs", "a tenth of the history").target(0.9);
    Ok(Report::new(
        bench.compare(measure, 5, async || micros("long").await, async || micros("short").await).await?,
    ))
}
