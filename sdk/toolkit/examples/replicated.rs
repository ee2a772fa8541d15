//! Two servers share a price list, a counter, a set of users and a list of jobs, and read them from memory.
//!
//! Start `rscctl dev`, export the variables that it prints, then run `cargo run --example replicated`.

use anyhow::{Result, ensure};
use rsc::Client;
use rsc_toolkit::Toolkit;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let namespace = format!("example-{:08x}", fastrand::u32(..));
    // Each toolkit stands for a process of its own.
    let (east, west) = (Toolkit::new(&client, &namespace)?, Toolkit::new(&client, &namespace)?);

    // A map. There is no start-up order: a handle comes back loaded, whenever it is opened.
    let prices = east.map::<String, u32>("prices").await?;
    prices.insert("tea".into(), 300).await?;
    let copy = west.map::<String, u32>("prices").await?;
    ensure!(copy.get("tea")?.as_deref() == Some(&300), "the copy was not loaded");

    let mut changes = copy.changes();
    prices.update("tea".into(), |price| price.map_or(0, |price| price + 50)).await?;
    let change = changes.recv().await?;
    let (old, new) = (change.old_value()?, change.new_value()?);
    ensure!((old.as_deref(), new.as_deref()) == (Some(&300), Some(&350)), "{change:?}");
    println!("west heard that {} went from {old:?} to {new:?}", change.key);

    // A counter. Queued writes do not wait, and no increment is lost.
    let (here, there) = (east.value::<i64>("visits").await?, west.value::<i64>("visits").await?);
    for _ in 0..1000 {
        here.queue_incr(1)?;
        there.queue_incr(1)?;
    }
    there.flush().await?;
    here.flush().await?;
    ensure!(here.get()?.as_deref() == Some(&2000), "the count is {:?}", here.get());
    println!("both counted 1000 visits, and the total is 2000");

    // A set. Of two that add the same member, one is told that it is new.
    let (here, there) = (east.set::<String>("users").await?, west.set::<String>("users").await?);
    let (first, second) = tokio::try_join!(here.insert("ada".into()), there.insert("ada".into()))?;
    ensure!(first != second && here.contains("ada") && there.contains("ada"), "ada was not added once");

    // A list. Two that remove the job they see at the front remove that one job.
    let here = east.list::<String>("jobs").await?;
    here.push_back("pack".into()).await?;
    here.push_back("ship".into()).await?;
    let there = west.list::<String>("jobs").await?;
    let (first, second) = tokio::try_join!(here.remove_at(0), there.remove_at(0))?;
    ensure!(first.is_some() != second.is_some() && here.len() == 1, "{:?} are left", here.snapshot());
    println!("both went for the first job, and {:?} is left", there.snapshot()?);

    for name in ["prices", "visits", "users", "jobs"] {
        east.delete(name).await?;
    }
    Ok(())
}
