//! Handles 5,000 records with three members while the stream is resharded, and checks each key's order.
//!
//! Start `rscctl dev`, export the variables that it prints, then run `cargo run --example consume`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rsc::api::{Change, Create};
use rsc::{Client, Record};
use tokio::sync::watch;

const ORDERS: usize = 5000;
const CUSTOMERS: usize = 50;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let stream = format!("example-orders-{:08x}", fastrand::u32(..));
    let create = Create { initial_shard_count: Some(3), ..Create::default() };
    client.admin().create_group(&stream, "billing", create).await?;
    let result = tokio::try_join!(produce(&client, &stream), consume(&client, &stream));
    client.admin().delete_stream(&stream, Change { force: Some(true), ..Change::default() }).await?;
    result.map(drop)
}

async fn produce(client: &Client, stream: &str) -> Result<()> {
    let orders = client.producer(stream).await?;
    for order in 0..ORDERS {
        let record = Record::new(order.to_string()).with_key(format!("customer-{}", order % CUSTOMERS));
        drop(orders.enqueue(record).await?);
        if order == ORDERS / 2 {
            let scaled = client.admin().scale(stream, 6, Change::default()).await?;
            println!("scaling to {} shards", scaled.target_shard_count);
        }
    }
    Ok(orders.close().await?)
}

async fn consume(client: &Client, stream: &str) -> Result<()> {
    let handled = Arc::new(Mutex::new(HashMap::<_, Vec<usize>>::new()));
    let (count, mut counted) = watch::channel(0);
    let written = handled.clone();
    client
        .consumer(stream, "billing")
        .concurrency(3)
        .on_assigned(|lease| async move { println!("{} reads shard {}", lease.member, lease.shard) })
        // A service would wait for `tokio::signal::ctrl_c()` here.
        .shutdown_on(async move { counted.wait_for(|&count| count == ORDERS).await.is_ok() })
        .run(move |message| {
            let (handled, count) = (written.clone(), count.clone());
            async move {
                let (customer, order) = (message.key().context("no key")?.clone(), message.json()?);
                let mut handled = handled.lock().expect("no handler panics");
                let orders = handled.entry(customer).or_default();
                // Delivery is at least once, so a handler makes repeats harmless.
                if !orders.contains(&order) {
                    orders.push(order);
                    count.send_modify(|count| *count += 1);
                }
                anyhow::Ok(())
            }
        })
        .await?;

    let handled = handled.lock().expect("no handler panics");
    ensure!(handled.values().all(|orders| orders.is_sorted()), "a customer's orders came out of order");
    println!("handled {ORDERS} orders, each of {} customers in order", handled.len());
    Ok(())
}
