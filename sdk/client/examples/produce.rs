//! Sends 10,000 records under 100 keys while the stream doubles its shards, and checks every receipt.
//!
//! Start `rscctl dev`, export the variables that it prints, then run `cargo run --example produce`.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use rsc::api::{Change, Create};
use rsc::{Client, Record};

const RECORDS: usize = 10_000;
const CUSTOMERS: usize = 100;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let stream = format!("example-orders-{:08x}", fastrand::u32(..));
    client
        .admin()
        .create_stream(&stream, Create { initial_shard_count: Some(4), ..Create::default() })
        .await?;
    let result = produce(&client, &stream).await;
    client.admin().delete_stream(&stream, Change::default()).await?;
    result
}

async fn produce(client: &Client, stream: &str) -> Result<()> {
    let orders = client.producer(stream).await?;

    // One await, and the record is stored.
    let receipt = orders.send("customer-0", r#"{"order": "first"}"#).await?;
    println!("stored in shard {} as {}", receipt.shard, receipt.id);

    // `enqueue` waits only for buffer space, so records travel in batches.
    let mut sent = Vec::new();
    for order in 0..RECORDS {
        let customer = format!("customer-{}", order % CUSTOMERS);
        let record = Record::new(format!(r#"{{"order": {order}}}"#)).with_key(customer.clone());
        sent.push((customer, orders.enqueue(record).await?));
        if order == RECORDS / 2 {
            client.admin().scale(stream, 8, Change::default()).await?;
        }
    }

    // A key has one shard in each generation, so generation and id give its order.
    let mut latest = HashMap::new();
    for (customer, pending) in sent {
        let receipt = pending.await?;
        let place = (receipt.generation, receipt.id);
        ensure!(latest.insert(customer, place) < Some(place), "a record overtook an earlier one of its key");
    }
    orders.close().await?;
    println!("stored {RECORDS} more, each of {} customers in order", latest.len());
    Ok(())
}
