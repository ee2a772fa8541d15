//! Keeps exact totals in PostgreSQL while its consumers crash and its stream is resharded, with one conditional statement.
//!
//! Start `rscctl dev` and export the variables that it prints. Set `DATABASE_URL`, such as `postgres://me@localhost/shop`, and
//! run `cargo run --example postgres`. It makes a stream and a table of its own, and removes both.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::env;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rsc::api::{Change, Create};
use rsc::{Client, GroupOrder, Record};
use tokio::process::Command;
use tokio_postgres::NoTls;

/// A worker crashes after it has counted this many payments.
const CRASH_AFTER: u32 = 400;
const CRASHED: i32 = 9;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let url = env::var("DATABASE_URL").context("DATABASE_URL must name a PostgreSQL database")?;
    let (database, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    match env::args().nth(1) {
        Some(name) => work(&client, database, &name).await,
        None => demonstrate(&client, &database).await,
    }
}

/// Adds each payment to its customer's total. `name` is that of both the stream and the table.
async fn work(client: &Client, database: tokio_postgres::Client, name: &str) -> Result<()> {
    let add = format!(
        "INSERT INTO {name} AS totals VALUES ($1, $2, $3)
         ON CONFLICT (customer) DO UPDATE
         SET total = totals.total + excluded.total, sequence = excluded.sequence
         WHERE totals.sequence < excluded.sequence"
    );
    let shared = Arc::new((database.prepare(&add).await?, database, AtomicU32::new(0)));
    let consumer = client.consumer(name, "totals").parallelism(8).run(move |message| {
        let shared = shared.clone();
        async move {
            let (add, database, counted) = &*shared;
            let customer = str::from_utf8(message.key().context("no key")?)?;
            let (amount, sequence) = (message.json::<i64>()?, message.sequence().to_string());
            if database.execute(add, &[&customer, &amount, &sequence]).await? == 0 {
                println!("skipped a repeat of {customer}'s payment {}", message.id());
            } else if counted.fetch_add(1, Ordering::Relaxed) + 1 == CRASH_AFTER {
                // The worst moment: the database has the payment, and the group will get it again.
                std::process::exit(CRASHED);
            }
            anyhow::Ok(())
        }
    });
    Ok(consumer.await?)
}

async fn demonstrate(client: &Client, database: &tokio_postgres::Client) -> Result<()> {
    let name = format!("example_totals_{:08x}", fastrand::u32(..));
    let columns = "customer text PRIMARY KEY, total bigint NOT NULL, sequence text NOT NULL";
    database.batch_execute(&format!("CREATE TABLE {name} ({columns})")).await?;
    let options = Create {
        initial_shard_count: Some(2),
        order: Some(GroupOrder::Key),
        member_lease_ms: Some(3000),
        ..Create::default()
    };
    client.admin().create_group(&name, "totals", options).await?;

    let paid = tokio::select! {
        paid = pay(client, &name) => paid,
        Err(error) = keep_working(&name) => Err(error),
        Err(error) = keep_working(&name) => Err(error),
    };
    let rows = database.query(&format!("SELECT customer, total FROM {name}"), &[]).await?;
    database.batch_execute(&format!("DROP TABLE {name}")).await?;
    client.admin().delete_stream(&name, Change { force: Some(true), ..Change::default() }).await?;

    let (paid, totals) = (paid?, BTreeMap::from_iter(rows.iter().map(|row| (row.get(0), row.get(1)))));
    ensure!(totals == paid, "the totals are {totals:?}, but the customers paid {paid:?}");
    println!("the totals of all {} customers are exact", totals.len());
    Ok(())
}

/// Starts a worker, and another whenever it has crashed.
async fn keep_working(name: &str) -> Result<Infallible> {
    loop {
        let status = Command::new(env::current_exe()?).arg(name).kill_on_drop(true).status().await?;
        ensure!(status.code() == Some(CRASHED), "a worker failed: {status}");
        println!("a worker crashed");
    }
}

/// Sends payments between reshards, waits until they are handled, and returns what each customer paid.
async fn pay(client: &Client, name: &str) -> Result<BTreeMap<String, i64>> {
    let (payments, mut paid) = (client.producer(name).await?, BTreeMap::new());
    for shards in [5, 1, 3] {
        for _ in 0..600 {
            let (customer, amount) = (format!("customer-{}", fastrand::u8(..40)), fastrand::i64(1..1000));
            *paid.entry(customer.clone()).or_default() += amount;
            drop(payments.enqueue(Record::new(amount.to_string()).with_key(customer)).await?);
        }
        payments.flush().await?;
        client.admin().scale(name, shards, Change::default()).await?;
        while payments.shard_count() != shards {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        println!("resharded to {shards}");
    }
    while client.admin().group_shards(name, "totals").await?.total_lag != Some(0) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(paid)
}
