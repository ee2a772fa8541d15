//! Three warehouses answer a shop in each of the three ways to ask.
//!
//! Start `rscctl dev`, export the variables that it prints, then run `cargo run --example requests`.

use anyhow::{Context, Result, ensure};
use rsc::Client;
use rsc_toolkit::{RequestError, Requests, Toolkit};
use serde::{Deserialize, Serialize};

/// Which warehouse can send so many?
#[derive(Serialize, Deserialize)]
struct Need {
    units: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Offer {
    warehouse: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let name = format!("offers-{:08x}", fastrand::u32(..));
    let offers: Requests<Need, Offer> = Toolkit::new(&client, "example")?.requests(&name).await?;

    // With nobody to answer, a call fails at once.
    let early = offers.one(&Need { units: 1 }).await;
    ensure!(matches!(early, Err(RequestError::NoResponders(_))), "with no warehouse: {early:?}");

    let mut warehouses = Vec::new();
    for (city, stock) in [("Lyon", 5), ("Oslo", 20), ("Porto", 100)] {
        // Each toolkit stands for a process of its own.
        let offers = Toolkit::new(&client, "example")?.requests(&name).await?;
        let offer = move |need: Need| async move {
            ensure!(need.units <= stock, "{city} has only {stock}");
            Ok(Offer { warehouse: city.into() })
        };
        warehouses.push(offers.serve(offer).await?);
    }

    let offer = offers.one(&Need { units: 1 }).await?;
    println!("one: {} was free first, and no other was troubled", offer.warehouse);

    let offer = offers.first(&Need { units: 50 }).await?;
    ensure!(offer.warehouse == "Porto", "{offer:?} cannot send 50");
    println!("first: two failed, and {} has enough", offer.warehouse);

    let gathered = offers.gather(&Need { units: 10 }).await?;
    let (answers, failures, silent) = (gathered.answers.len(), gathered.failures.len(), gathered.silent);
    ensure!((answers, failures, silent) == (2, 1, 0), "{gathered:?}");
    println!("gather: two offers, and {}", gathered.failures.first().context("no failure")?.1);

    let refused = offers.first(&Need { units: 1000 }).await;
    ensure!(matches!(refused, Err(RequestError::Remote(_))), "for too many: {refused:?}");

    for warehouse in warehouses {
        warehouse.stop().await;
    }
    Ok(())
}
