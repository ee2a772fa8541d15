//! The SDK's peak memory under backpressure, each time in a new process.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rsc::api::Create;
use rsc::{Client, Record};
use rsc_testkit::Sandbox;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::bench::Bench;
use crate::environment::{Environment, Topology, with_shards};
use crate::report::{Measure, Report};
use crate::usage;

const MEDIUM: usize = 16 << 10;
const LARGE: usize = 1 << 20;
/// Tiny records that come before each run of large ones, so that the reader expects more of them.
const TINY_RUN: usize = 3000;
const LARGE_RUN: usize = 300;
/// How long a handler stalls, and how long a producer must wait for room to count as blocked.
const STALL: Duration = Duration::from_millis(300);

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, large) = (bench.env(Topology::default()).await?, bench.size(4, LARGE_RUN));
    let run =
        |index| std::iter::repeat_n(10, if index % LARGE_RUN == 0 { TINY_RUN } else { 0 }).chain([LARGE]);
    let mixed = async || consumer(bench, &env, (0..large).flat_map(run)).await;
    let even = async || consumer(bench, &env, std::iter::repeat_n(MEDIUM, large * LARGE / MEDIUM)).await;
    let what = format!("Consumer's peak behind {large} MiB, tiny and 1 MiB records");
    let mut report =
        Report::new(bench.compare(Measure::cost(what, "MB", "16 KiB records"), 3, mixed, even).await?);

    for (name, bytes) in [("100 B", 100), ("16 KiB", MEDIUM)] {
        let stream = env.create_stream("g", Create { max_len: Some(100), ..Create::default() }).await?;
        let peak = peak(bench, &env, ["produce", &stream, &bytes.to_string()]).await?;
        report = report.figure(format!("Producer's peak behind a full stream, {name}"), peak, "MB");
    }
    Ok(report.figure("A client that only connects", peak(bench, &env, ["connect", "", "0"]).await?, "MB"))
}

/// The peak of a consumer that handles records of these sizes from one shard.
async fn consumer(bench: &Bench, env: &Environment, sizes: impl Iterator<Item = usize>) -> Result<f64> {
    let stream = env.create_stream("g", with_shards(1)).await?;
    let (zeros, mut records) = (bytes::Bytes::from(vec![0; LARGE]), 0);
    let producer = env.client.producer(&stream).await?;
    for size in sizes {
        drop(producer.enqueue(Record::new(zeros.slice(..size))).await?);
        records += 1;
    }
    producer.close().await?;
    let peak = peak(bench, env, ["consume", &stream, &records.to_string()]).await?;
    env.clear().await?;
    Ok(peak)
}

async fn peak(bench: &Bench, env: &Environment, args: [&str; 3]) -> Result<f64> {
    let mut command = bench.child(env)?;
    command.args(args);
    let child = Sandbox::new()?.spawn("child", command)?;
    while child.is_running() {
        sleep(STALL / 10).await;
    }
    let log = child.log_tail();
    // The SDK also warns of the records that the child leaves unsent.
    log.lines().find_map(|line| line.parse().ok()).with_context(|| format!("the child failed: {log}"))
}

pub(crate) async fn child(args: Vec<String>) -> Result<()> {
    let [role, stream, number] = &args[..] else { bail!("expected a role, a stream and a number") };
    let (client, number) = (Client::from_env().await?, number.parse()?);
    match role.as_str() {
        "produce" => send_until_blocked(&client, stream, number).await?,
        "consume" => handle_slowly(&client, stream, number).await?,
        _ => {}
    }
    println!("{}", usage::peak_megabytes(std::process::id())?);
    Ok(())
}

async fn send_until_blocked(client: &Client, stream: &str, bytes: usize) -> Result<()> {
    const RECORDS: usize = 200_000;
    let producer = client.producer(stream).await?;
    for number in 0..RECORDS {
        let record = Record::new(vec![b'x'; bytes]).with_key(format!("customer-{}", number % 1000));
        match timeout(STALL, producer.enqueue(record)).await {
            Ok(pending) => drop(pending?),
            Err(_) => return Ok(()),
        }
    }
    bail!("the producer took {RECORDS} records and never pushed back")
}

/// Stalls at the first record that is not tiny, so that the reader fills all the room that it has.
async fn handle_slowly(client: &Client, stream: &str, records: usize) -> Result<()> {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    static STALLED: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
    let stop = CancellationToken::new();
    let consumer = client.consumer(stream, "g").shutdown_on(stop.clone().cancelled_owned());
    let running = consumer.run(move |message| {
        if HANDLED.fetch_add(1, Ordering::Relaxed) + 1 == records {
            stop.cancel();
        }
        async move {
            if message.payload().len() >= MEDIUM {
                STALLED.get_or_init(|| sleep(STALL)).await;
            }
            anyhow::Ok(())
        }
    });
    timeout(Duration::from_secs(600), running).await.context("records are missing")??;
    ensure!(HANDLED.load(Ordering::Relaxed) == records, "records were repeated");
    Ok(())
}
