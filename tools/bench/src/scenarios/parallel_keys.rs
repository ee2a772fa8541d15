//! How much faster one shard is handled with 32 keys in hand than with one, for a handler that waits 10 ms.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use rsc::Record;
use rsc::api::Create;
use tokio_util::sync::CancellationToken;

use crate::bench::{Bench, Scenario};
use crate::report::{Measure, Report};
use crate::site::{Needs, Site};

pub(super) const SCENARIO: Scenario =
    Scenario::new("parallel-keys", "One shard and a slow handler, 32 keys at once", |bench| {
        Box::pin(run(bench))
    })
    .harmless();

const HANDLER: Duration = Duration::from_millis(10);
const KEYS: f64 = 1000.0;

async fn run(bench: &Bench) -> Result<Report> {
    let site = bench.site(Needs::default()).await?;
    let (stream, records) = (site.stream(), bench.size(40, 3000));
    let one_shard = Create { initial_shard_count: Some(1), ..Create::default() };
    site.client.admin().create_stream(&stream, one_shard).await?;
    let (producer, mut random) = (site.client.producer(&stream).await?, fastrand::Rng::with_seed(1));
    for _ in 0..records {
        // Skewed as real keys are: the busiest has 3 % of the records.
        let key = (random.f64().powi(2) * KEYS) as u32;
        drop(producer.enqueue(Record::new("work").with_key(key.to_string())).await?);
    }
    producer.close().await?;

    let measure =
        Measure::rate("A 10 ms handler on one shard, 32 keys at once", "records/s", "one at a time");
    // The serial rate does not depend on the keys, so a sample is enough.
    let serial = async || rate(&site, &stream, 1, bench.pick(4, 100)).await;
    Ok(Report::new(
        bench.compare(measure, 3, async || rate(&site, &stream, 32, records).await, serial).await?,
    ))
}

/// Records a second, from the first handler's start until `records` have returned.
async fn rate(site: &Site, stream: &str, parallelism: usize, records: usize) -> Result<f64> {
    let (group, stop) = (site.stream(), CancellationToken::new());
    site.client.admin().create_group(stream, &group, Create::default()).await?;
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
    let consumer = site.client.consumer(stream, group).parallelism(parallelism);
    consumer.shutdown_on(stop.cancelled_owned()).run(handler).await?;
    let spans = spans.lock().expect("no holder panics");
    Ok(records as f64 / (spans[records - 1].1 - spans[0].0).as_secs_f64())
}
