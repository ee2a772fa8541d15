//! Two services share a cache of prices and an indexed cache of cars, in front of a slow database.
//!
//! Start `rscctl dev`, export the variables that it prints, then run `cargo run --example cache`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rsc::Client;
use rsc_toolkit::{Toolkit, limits};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

const TTL: Duration = Duration::from_secs(300);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Car {
    plate: String,
    color: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    // Each toolkit stands for a process of its own.
    let (shop, office) = (Toolkit::new(&client, "example")?, Toolkit::new(&client, "example")?);
    let run = fastrand::u32(..);
    prices(&shop, &office, &format!("prices-{run:08x}")).await?;
    cars(&shop, &format!("cars-{run:08x}")).await
}

async fn prices(shop: &Toolkit, office: &Toolkit, name: &str) -> Result<()> {
    let in_shop = shop.cache::<String, u32>(name, TTL).near(16 << 20).await?;
    let in_office = office.cache::<String, u32>(name, TTL).await?;

    let (price, queries) = (AtomicU32::new(100), AtomicU32::new(0));
    let query = || async {
        queries.fetch_add(1, SeqCst);
        sleep(Duration::from_millis(100)).await;
        anyhow::Ok(Some(price.load(SeqCst)))
    };

    let callers = [&in_shop, &in_office].repeat(100);
    let found = try_join_all(callers.iter().map(|cache| cache.get_or_load("tyre", query))).await?;
    ensure!(found == [Some(100); 200], "a caller got a wrong price");
    ensure!(queries.load(SeqCst) == 1, "the database was asked {queries:?} times");
    println!("200 callers missed at once, and the database was asked once");

    price.store(120, SeqCst);
    in_office.invalidate("tyre").await?;
    sleep(limits::NEAR_STALENESS).await; // the worst case; it usually takes one network hop
    ensure!(in_shop.get_or_load("tyre", query).await? == Some(120), "the shop kept the old price");
    println!("the office's invalidation reached the shop's near cache");
    Ok(())
}

async fn cars(shop: &Toolkit, name: &str) -> Result<()> {
    let cars = shop.indexed_cache(name, TTL, |car: &Car| car.plate.clone());
    let cars = cars.index("color", |car| car.color.clone()).await?;
    let car = |plate: &str, color: &str| Car { plate: plate.into(), color: color.into() };

    cars.upsert_all(&[car("A-1", "red"), car("B-2", "red")]).await?;
    cars.upsert(&car("A-1", "blue")).await?;
    ensure!(cars.find("color", "red").await? == [car("B-2", "red")], "the index is wrong");
    ensure!(cars.remove_by("color", "red").await? == 1, "not just the red car was removed");
    ensure!(cars.get("A-1").await? == Some(car("A-1", "blue")), "the repainted car is gone");
    println!("removing the red cars spared the one that was repainted");
    Ok(())
}
