//! Two processes append to one category and share a projection, while its feed is trimmed and resharded. At the end
//! that projection is drained, a new one replays everything, and every aggregate is read.

use anyhow::{Result, ensure};
use rsc::api::Create;
use rsc_event_store::{EventStore, Read};
use rsc_testkit::retry;
use tokio_util::sync::CancellationToken;

use super::workload::{Workload, ensure_created};
use crate::check::event_store::{first_halt, has_enough_work};
use crate::client::event_store::{CATEGORY, PROJECTION, note_halt, project};
use crate::history::{Kind, Role, StoreOp};
use crate::limits::{AGGREGATES, KEEP, LEASE_MS, REBALANCE_TIMEOUT_MS, RETENTION_MS, SHARDS};
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "event-store",
    about: "contended appends and a projection, on a feed that is trimmed and resharded",
    has_records: false,
    start: |world| Box::pin(start(world)),
    is_enough: |history| has_enough_work(&history.events),
    finish: Some(|world| Box::pin(finish(world))),
};

async fn start(world: &World) -> Result<()> {
    let options = Create {
        initial_shard_count: Some(*SHARDS.start()),
        keep: Some(KEEP),
        retention_ms: Some(RETENTION_MS),
        min_replicas: world.min_replicas(),
        format: Some(world.format()),
        member_lease_ms: Some(LEASE_MS),
        rebalance_timeout_ms: Some(REBALANCE_TIMEOUT_MS),
        ..Create::default()
    };
    ensure_created(CATEGORY, || world.admin().create_category(CATEGORY, options.clone())).await?;
    ensure_created(PROJECTION, || world.admin().create_group(CATEGORY, PROJECTION, options.clone())).await?;
    world.journal.record(Kind::Store(StoreOp::Category));
    for (name, reshards) in [("ledger-1", true), ("ledger-2", false)] {
        world.start_client(name, Role::EventStore { reshards }).await?;
    }
    Ok(())
}

async fn finish(world: &World) -> Result<()> {
    let client = rsc::Client::builder(world.coordinators.url()).token(world.coordinators.token());
    let client = client.redis(world.redis.url());
    let open = || async { anyhow::Ok(EventStore::open(&client.clone().connect().await?, CATEGORY).await?) };
    let store = retry("the category", open).await?;
    tokio::try_join!(drain(world, &store, PROJECTION), drain(world, &store, "late"))?;

    for aggregate in 0..AGGREGATES {
        let (mut events, mut next) = (Vec::new(), Some(Read::forward()));
        while let Some(read) = next.take() {
            match store.read_stream(&aggregate.to_string(), read).await {
                Err(error) if note_halt(&world.journal, &error) => {}
                page => {
                    let page = page?;
                    events.extend(page.events.iter().map(|event| event.id.as_u64_pair().1));
                    next = page.next;
                    if next.is_none() {
                        let events = std::mem::take(&mut events);
                        world.journal.record(Kind::Store(StoreOp::Final { aggregate, events }));
                    }
                }
            }
        }
    }
    Ok(())
}

async fn drain(world: &World, store: &EventStore, projection: &str) -> Result<()> {
    let done = CancellationToken::new();
    let watch = async {
        let caught_up = retry("a projection to catch up", || async {
            match store.lag(projection).await {
                Err(error) if note_halt(&world.journal, &error) => {}
                // A store that has stopped never catches up.
                Ok(1..) if first_halt(&world.history()?.events).is_some() => {}
                lag => {
                    ensure!(lag? == 0, "it is behind");
                    world.journal.record(Kind::Store(StoreOp::Drained { projection: projection.into() }));
                }
            }
            Ok(())
        });
        let caught_up = caught_up.await;
        done.cancel();
        caught_up
    };
    tokio::try_join!(project(store, projection, &world.journal, &done), watch).map(drop)
}
