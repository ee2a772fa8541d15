//! A shop publishes 1,000 orders and a closing, and two services each see all of them in one order.
//!
//! Start `rscctl dev`, export the variables that it prints, then run `cargo run --example events`.

use anyhow::{Result, ensure};
use rsc::Client;
use rsc_toolkit::{Event, Toolkit};
use serde::{Deserialize, Serialize};

const ORDERS: u32 = 1000;

#[derive(Serialize, Deserialize)]
struct OrderPlaced {
    number: u32,
}

impl Event for OrderPlaced {
    const NAME: &'static str = "order.placed";
}

#[derive(Serialize, Deserialize)]
struct ShopClosed;

impl Event for ShopClosed {
    const NAME: &'static str = "shop.closed";
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    // Each toolkit stands for a process of its own.
    let (shop, office) = (Toolkit::new(&client, "example")?, Toolkit::new(&client, "example")?);
    let topic = format!("orders-{:08x}", fastrand::u32(..));

    let mut billing = office.events(&topic).await?.subscribe::<OrderPlaced>().await?;
    let mut audit = office.events(&topic).await?.subscribe_all().await?;

    let orders = shop.events(&topic).await?;
    for number in 0..ORDERS {
        orders.enqueue(&OrderPlaced { number }).await?; // travels in a batch
    }
    orders.publish(&ShopClosed).await?; // one await: Redis has it
    orders.flush().await?; // says if one of the queued events failed

    // A gap would be an `Err` here, and the subscription would go on after it.
    for number in 0..ORDERS {
        let order = billing.recv().await?;
        ensure!(order.number == number, "order {} came in place of {number}", order.number);
        ensure!(order.origin == shop.origin() && !order.is_own(), "the origin is wrong");
    }
    println!("billing saw {ORDERS} orders, each once and in order");

    let mut before_closing = 0;
    while audit.recv().await?.decode::<ShopClosed>().is_none() {
        before_closing += 1;
    }
    ensure!(before_closing == ORDERS, "the closing came after {before_closing} orders");
    println!("the audit saw the shop close after the last of them");

    shop.delete(&topic).await?;
    Ok(())
}
