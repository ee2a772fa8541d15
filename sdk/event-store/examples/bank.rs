//! Eight tellers deposit and withdraw on ten accounts at once, while a projection keeps the balances and the feed
//! is resharded. At the end the tellers' receipts, the accounts and the projection must agree.
//!
//! Start `rscctl dev`, export the variables that it prints, then run `cargo run --example bank`. Each run adds to
//! the history of the category `example-bank`, which its new projection replays from the start.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rsc::Client;
use rsc::api::{Change, Create, ErrorCode};
use rsc_event_store::{Aggregate, CommandError, EventStore, Projected, Repository};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

const CATEGORY: &str = "example-bank";
const ACCOUNTS: usize = 10;
const TELLERS: usize = 8;
const VISITS: usize = 100;

#[derive(Default, Serialize, Deserialize)]
struct Account {
    balance: i64,
}

#[derive(Serialize, Deserialize)]
enum Movement {
    Deposited(i64),
    Withdrawn(i64),
}

struct InsufficientFunds;

impl Aggregate for Account {
    type Event = Movement;

    fn event_type(event: &Movement) -> &str {
        match event {
            Movement::Deposited(_) => "Deposited",
            Movement::Withdrawn(_) => "Withdrawn",
        }
    }

    fn apply(&mut self, event: Movement) {
        match event {
            Movement::Deposited(amount) => self.balance += amount,
            Movement::Withdrawn(amount) => self.balance -= amount,
        }
    }
}

/// The read model: each account with the version of its last event.
#[derive(Default)]
struct Balances(Mutex<BTreeMap<String, (u64, Account)>>);

impl Balances {
    fn project(&self, event: &Projected) -> Result<()> {
        let mut accounts = self.0.lock().unwrap();
        let (version, account) = accounts.entry(event.aggregate.to_string()).or_default();
        // An event can come again after a crash, and its version tells.
        if event.version > *version {
            ensure!(event.version == *version + 1, "the projection missed an event");
            account.apply(event.json()?);
            *version = event.version;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let admin = client.admin();
    match admin.create_category(CATEGORY, Create { initial_shard_count: Some(2), ..Create::default() }).await
    {
        Err(error) if error.code() != Some(ErrorCode::CategoryAlreadyExists) => return Err(error.into()),
        _ => {}
    }
    let store = EventStore::open(&client, CATEGORY).await?;

    // The read model lives in memory, so each run is a new projection.
    let (name, balances) = (format!("balances-{:08x}", fastrand::u32(..)), Arc::new(Balances::default()));
    admin.create_group(CATEGORY, &name, Create::default()).await?;
    let ((stop, stopped), model) = (oneshot::channel::<()>(), balances.clone());
    let projection = store.subscribe(&name).shutdown_on(stopped);
    let projection = tokio::spawn(projection.run(move |event| std::future::ready(model.project(&event))));

    let result = do_business(&client, &store, &name, &balances).await;
    drop(stop);
    projection.await??;
    admin.delete_group(CATEGORY, &name, Change::default()).await?;
    result
}

async fn do_business(
    client: &Client,
    store: &EventStore,
    projection: &str,
    balances: &Balances,
) -> Result<()> {
    let accounts = store.repository::<Account>().snapshot_every(20);
    let run = fastrand::u32(..);
    let ids = Vec::from_iter((0..ACCOUNTS).map(|number| format!("account-{run:08x}-{number}")));
    let shards = if client.admin().category(CATEGORY).await?.feed.shard_count == 2 { 5 } else { 2 };

    let teller = async |number| {
        let mut till = 0;
        for visit in 0..VISITS {
            if (number, visit) == (0, VISITS / 2) {
                client.admin().scale(CATEGORY, shards, Change::default()).await?;
                println!("resharded the feed to {shards} shards");
            }
            till += serve(&accounts, &ids[fastrand::usize(..ACCOUNTS)]).await?;
        }
        anyhow::Ok(till)
    };
    let taken_in: i64 = try_join_all((0..TELLERS).map(teller)).await?.into_iter().sum();

    let caught_up = async {
        while store.lag(projection).await? > 0 {
            sleep(Duration::from_millis(50)).await;
        }
        anyhow::Ok(())
    };
    timeout(Duration::from_secs(60), caught_up).await.context("the projection did not catch up")??;

    let mut total = 0;
    for id in &ids {
        let stored = accounts.load(id).await?;
        let (version, balance) = (stored.version, stored.state.balance);
        let projected =
            balances.0.lock().unwrap().get(id).map(|(version, account)| (*version, account.balance));
        println!("{id}: {balance} after {version} events");
        ensure!(projected.unwrap_or_default() == (version, balance), "the projection has {projected:?}");
        ensure!(balance >= 0, "it is overdrawn");
        total += balance;
    }
    ensure!(total == taken_in, "the accounts hold {total}, and the tellers took in {taken_in}");
    println!("the accounts, the projection and the tellers agree on {total}");
    Ok(())
}

/// One deposit or withdrawal. Returns what it added to the till.
async fn serve(accounts: &Repository<Account>, id: &str) -> Result<i64> {
    let amount = fastrand::i64(-100..=100);
    // If another teller comes first, this is decided again on the new balance.
    let command = |account: &Account| match amount {
        0.. => Ok(vec![Movement::Deposited(amount)]),
        _ if account.balance >= -amount => Ok(vec![Movement::Withdrawn(-amount)]),
        _ => Err(InsufficientFunds),
    };
    match accounts.execute(id, command).await {
        Ok(_) => Ok(amount),
        Err(CommandError::Rejected(InsufficientFunds)) => Ok(0),
        Err(CommandError::Store(error)) => Err(error.into()),
    }
}
