//! A service that handles the orders of `sample_publisher` until it is stopped, and shows them over HTTP.
//!
//! Start `rscctl dev`, export the variables that it prints, run `rscctl group create sample-orders billing`,
//! then `cargo run --example sample_consumer`. Start a second one, and the two share the shards.

mod sample;

use std::future::ready;

use anyhow::Result;
use rsc::Client;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let board = sample::serve().await?;
    let [assigned, revoked, lost] = [board.clone(), board.clone(), board.clone()];
    client
        .consumer(sample::STREAM, "billing")
        .on_assigned(move |lease| {
            println!("reading shard {}", lease.shard);
            assigned.status().shards.insert(lease.shard.0, lease.fencing_token.0);
            ready(())
        })
        .on_revoked(move |lease| {
            println!("handing over shard {}", lease.shard);
            revoked.status().shards.remove(&lease.shard.0);
            ready(())
        })
        .on_lost(move |lease| {
            eprintln!("lost shard {}", lease.shard);
            let mut status = lost.status();
            status.shards.remove(&lease.shard.0);
            status.failures += 1;
            ready(())
        })
        .shutdown_on(sample::stop()?)
        .run(move |message| {
            let place = (message.generation(), message.shard(), message.id());
            board.note(place, message.key().map_or(&[], |key| key), message.payload());
            ready(anyhow::Ok(()))
        })
        .await?;
    Ok(())
}
