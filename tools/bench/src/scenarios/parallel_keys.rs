//! How much faster one shard is handled with 32 keys in progress than with one, for a handler that waits 10 ms.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use rsc::Record;
use rsc::api::Create;
use tokio_util::sync::CancellationToken;

use crate::bench::Bench;
use crate::environment::{Environment, Topology, with_shards};
use crate::report::{Measure, Report};

const HANDLER: Duration = Duration::from_millis(10);
const KEYS: f64 = 1000.0;

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    let (stream, records) = (env.stream(), bench.size(40, 3000));
    env.client.admin().create_stream(&stream, with_shards(1)).await?;
    let (producer, mut random) = (env.client.producer(&stream).await?, fastrand::Rng::with_seed(1));
    for _ in 0..records {
        // Skewed as real keys are: the busiest has 3 % of the records.
        let key = (random.f64().powi(2) * KEYS) as u32;
        drop(producer.enqueue(Record::new("work").with_key(key.to_string())).await?);
    }
    producer.close().await?;

    let measure =
        Measure::rate("A 10 ms handler on one shard, 32 keys at once", "records/s", "one at a time");
    // The serial rate does not depend on the keys, so a sample is enough.
    let serial = async || rate(&env, &stream, 1, bench.pick(4, 100)).await;
    Ok(Report::new(bench.compare(measure, 3, async || rate(&env, &stream, 32, records).await, serial).await?))
}

/// Records a second, from the first handler's start until `records` have returned.
async fn rate(env: &Environment, stream: &str, parallelism: usize, records: usize) -> Result<f64> {
    let (group, stop) = (env.stream(), CancellationToken::new());
    env.client.admin().create_group(stream, &group, Create::default()).await?;
    let spans = Arc::new(Mutex::new(Vec::new()));
    let shared = (spans.clone(), stop.clone());
    let handler = move |_| {
        let (spans, stop) = shared.clone();
        async move {
            let start = Instant::now();
            tokio::time::sleep(HANDLER).await;
            let mut spans = spans.lock().expect("no holder panics");
            spans.push((start, Instant::now()));
            if spans.len() == records {
                stop.cancel();
            }
            anyhow::Ok(())
        }
    };
    let consumer = env.client.consumer(stream, group).parallelism(parallelism);
    consumer.shutdown_on(stop.cancelled_owned()).run(handler).await?;
    let spans = spans.lock().expect("no holder panics");
    Ok(records as f64 / (spans[records - 1].1 - spans[0].0).as_secs_f64())
}
