//! How much faster one shard is handled with 32 keys in hand than with one, for a handler that waits 10 ms.
//!
//! `cargo bench -p rsc-sdk --bench parallel_keys -- FILE.jsonl KEY_FIELD` starts its own coordinator and Redis.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rsc::api::Create;
use rsc::{Client, Record};
use rsc_testkit::{Coordinators, Redis};
use tokio_util::sync::CancellationToken;

const HANDLER: Duration = Duration::from_millis(10);
/// The serial rate does not depend on the keys, so a sample is enough.
const SERIAL_RECORDS: usize = 500;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1).filter(|arg| arg != "--bench"));
    let [file, field] = &args[..] else { bail!("give a JSONL file and the field that is its key") };
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;

    let redis = Redis::start().await?;
    let coordinators = Coordinators::start(1, &redis.url()).await?;
    let client =
        Client::builder(coordinators.url()).token(coordinators.token()).redis(redis.url()).connect().await?;
    client
        .admin()
        .create_stream("bench", Create { initial_shard_count: Some(1), ..Create::default() })
        .await?;
    let (producer, mut records) = (client.producer("bench").await?, 0);
    for line in text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty()) {
        records += 1;
        let object: serde_json::Value =
            serde_json::from_str(line).with_context(|| format!("record {records}"))?;
        let key = object.get(field).with_context(|| format!("record {records} has no field {field:?}"))?;
        drop(producer.enqueue(Record::new(line.to_owned()).with_key(key.to_string())).await?);
    }
    producer.close().await?;
    ensure!(records > 0, "{file} has no record");

    let serial = rate(&client, 1, records.min(SERIAL_RECORDS)).await?;
    let parallel = rate(&client, 32, records).await?;
    println!(
        "serial {serial:.0} records/s; 32 at once {parallel:.0} records/s; {:.1} times",
        parallel / serial
    );
    Ok(())
}

/// Records a second, from the first handler's start until `records` have returned.
async fn rate(client: &Client, parallelism: usize, records: usize) -> Result<f64> {
    let (group, stop) = (format!("at-once-{parallelism}"), CancellationToken::new());
    client.admin().create_group("bench", &group, Create::default()).await?;
    let spans = Arc::new(Mutex::new(Vec::new()));
    let shared = (spans.clone(), stop.clone());
    let consumer =
        client.consumer("bench", group).parallelism(parallelism).shutdown_on(stop.cancelled_owned());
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
    consumer.run(handler).await?;
    let spans = spans.lock().expect("no holder panics");
    Ok(records as f64 / (spans[records - 1].1 - spans[0].0).as_secs_f64())
}
