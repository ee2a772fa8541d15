//! Imports 20,000 flights, enriches them and totals them, while the import and the stage are killed and both streams are
//! resharded. Then it checks every total.
//!
//! Start `rscctl dev`, export the variables that it prints, then run `cargo run --example pipeline`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rsc::api::{Change, Create};
use rsc::{Client, GroupOrder, Message, Record, Sequence, StreamFormat};
use serde_json::{Value, json};
use tokio::sync::watch;

const FLIGHTS: u64 = 20_000;

/// The input's line with this number.
fn flight(line: u64) -> Value {
    let mut rng = fastrand::Rng::with_seed(line);
    json!({ "origin": format!("airport-{}", rng.u8(..220)), "miles": rng.u64(80..2800) })
}

/// Sends the whole input. A run that follows a killed one skips what that has stored.
async fn import(client: Client, flights: String, progress: watch::Sender<u64>) -> Result<()> {
    let import = client.producer(flights).named("import").whole_input().await?;
    for line in 1..=FLIGHTS {
        let flight = flight(line);
        let origin = flight["origin"].as_str().context("no origin")?.to_owned();
        import.enqueue(line, Record::new(flight.to_string()).with_key(origin)).await?;
        progress.send_replace(line);
    }
    import.close().await?;
    println!("imported {FLIGHTS} flights, of which {} were stored before", import.skipped());
    Ok(())
}

/// A stage. Its handler is not deterministic, and need not be.
async fn enrich(
    client: Client,
    flights: String,
    enriched: String,
    progress: watch::Sender<u64>,
) -> Result<()> {
    let stage = client.consumer(flights, "enrich").output(&enriched);
    let handler = move |message: &Message| {
        let mut flight: Value = message.json()?;
        flight["kilometres"] = json!(flight["miles"].as_u64().context("no miles")? * 8 / 5);
        flight["ticket"] = json!(fastrand::u32(..));
        message.emit(&enriched, message.key().context("no key")?, flight.to_string())?;
        progress.send_modify(|calls| *calls += 1);
        anyhow::Ok(())
    };
    Ok(stage.run(move |message| std::future::ready(handler(&message))).await?)
}

/// Adds up each airport's kilometres. The `postgres` example does the same in a database.
async fn total(client: &Client, enriched: &str) -> Result<BTreeMap<String, u64>> {
    let totals = Arc::new(Mutex::new(BTreeMap::<String, (u64, Option<Sequence>)>::new()));
    let ((count, mut counted), written) = (watch::channel(0), totals.clone());
    let handler = move |message: &Message| {
        let (flight, mut totals) = (message.json::<Value>()?, written.lock().expect("no handler panics"));
        let (total, last) = totals.entry(flight["origin"].as_str().context("no origin")?.into()).or_default();
        // A handler can still get a record twice, so it skips what is not above the last sequence.
        if Some(message.sequence()) > *last {
            *total += flight["kilometres"].as_u64().context("no kilometres")?;
            *last = Some(message.sequence());
            count.send_modify(|count| *count += 1);
        }
        anyhow::Ok(())
    };
    let is_done = async move { counted.wait_for(|&count| count >= FLIGHTS).await.is_ok() };
    let consumer = client.consumer(enriched, "totals").shutdown_on(is_done);
    consumer.run(move |message| std::future::ready(handler(&message))).await?;
    let totals = std::mem::take(&mut *totals.lock().expect("no handler panics"));
    Ok(totals.into_iter().map(|(airport, (total, _))| (airport, total)).collect())
}

/// Runs `work` as a process of its own would run, and stops it dead once it reports this much progress.
async fn kill_after<F>(
    progress: u64,
    work: impl FnOnce(Client, watch::Sender<u64>) -> F + Send + 'static,
) -> Result<()>
where
    F: Future<Output = Result<()>> + Send,
{
    let (runtime, (report, mut reported)) = (tokio::runtime::Runtime::new()?, watch::channel(0));
    let task = runtime.spawn(async { work(Client::from_env().await?, report).await });
    let has_ended = reported.wait_for(|&reported| reported >= progress).await.is_err();
    let outcome = if has_ended { task.await? } else { Ok(()) };
    runtime.shutdown_background();
    outcome
}

async fn run(client: &Client, flights: &str, enriched: &str) -> Result<()> {
    let admin = client.admin();
    let input = flights.to_owned();
    kill_after(FLIGHTS / 2, |client, progress| import(client, input, progress)).await?;
    admin.scale(flights, 5, Change::default()).await?;
    import(client.clone(), flights.into(), watch::Sender::default()).await?;

    for shards in [2, 6] {
        let (input, output) = (flights.to_owned(), enriched.to_owned());
        kill_after(FLIGHTS / 4, |client, progress| enrich(client, input, output, progress)).await?;
        admin.scale(enriched, shards, Change::default()).await?;
        println!("killed the stage, and resharded its output to {shards}");
    }
    let stage = enrich(client.clone(), flights.into(), enriched.into(), watch::Sender::default());
    let totals = tokio::select! {
        totals = total(client, enriched) => totals?,
        stopped = stage => return stopped,
    };

    let mut expected = BTreeMap::new();
    for flight in (1..=FLIGHTS).map(flight) {
        let airport = flight["origin"].as_str().context("no origin")?.to_owned();
        *expected.entry(airport).or_default() += flight["miles"].as_u64().context("no miles")? * 8 / 5;
    }
    ensure!(totals == expected, "some totals are wrong");
    println!("the totals of all {} airports are exact", totals.len());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let id = fastrand::u32(..);
    let [flights, enriched] = ["flights", "enriched"].map(|name| format!("example-{name}-{id:08x}"));
    let (format, order) = (Some(StreamFormat::Packed), Some(GroupOrder::Key));
    let member_lease_ms = Some(3000);
    let create = Create { initial_shard_count: Some(3), format, order, member_lease_ms, ..Create::default() };
    client.admin().create_group(&flights, "enrich", create.clone()).await?;
    client.admin().create_group(&enriched, "totals", create).await?;
    let result = run(&client, &flights, &enriched).await;
    for stream in [flights, enriched] {
        client.admin().delete_stream(&stream, Change { force: Some(true), ..Change::default() }).await?;
    }
    result
}
