//! A service that sends 20 made-up orders a second until it is stopped, and shows them over HTTP.
//!
//! Start `rscctl dev`, export the variables that it prints, run `rscctl group create sample-orders billing`,
//! then `cargo run --example sample_publisher`. The example `sample_consumer` reads them.

mod sample;

use std::time::Duration;

use anyhow::Result;
use rsc::{Client, Producer};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

#[tokio::main]
async fn main() -> Result<()> {
    let orders = Client::from_env().await?.producer(sample::STREAM).await?;
    let board = sample::serve().await?;
    tokio::select! {
        () = publish(&orders, &board) => {}
        () = sample::stop()? => {}
    }
    Ok(orders.close().await?)
}

async fn publish(orders: &Producer, board: &sample::Board) {
    let mut ticks = interval(Duration::from_millis(50));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for order in 1_u64.. {
        ticks.tick().await;
        let customer = format!("customer-{}", fastrand::u32(..100));
        let payload = json!({"order": order, "cents": fastrand::u32(100..10_000)}).to_string();
        match orders.send(&customer, payload.clone()).await {
            Ok(receipt) => {
                let place = (receipt.generation, receipt.shard, receipt.id);
                board.note(place, customer.as_bytes(), payload.as_bytes());
            }
            // The SDK has already tried until its timeout. A real service would tell its caller.
            Err(error) => {
                eprintln!("order {order}: {error}");
                board.status().failures += 1;
            }
        }
    }
}
