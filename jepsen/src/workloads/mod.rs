//! What the clients do. To add a workload, write one file and list it in [`ALL`].

mod event_store;
mod metadata;
mod records;
mod toolkit;
mod trimming;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use rsc::api::{Create, ErrorCode};
use rsc_testkit::retry;

use crate::bounds::{LEASE_MS, LEAST_RECORDS, REBALANCE_TIMEOUT_MS, RETENTION_MS, SHARDS};
use crate::history::{Role, Style, What};
use crate::world::{Log, World};

pub(crate) const ALL: &[Workload] =
    &[records::WORKLOAD, trimming::WORKLOAD, metadata::WORKLOAD, toolkit::WORKLOAD, event_store::WORKLOAD];

type Step = fn(&World) -> LocalBoxFuture<'_, Result<()>>;

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    /// Whether it has producers and consumers.
    pub(crate) has_records: bool,
    /// Creates what it needs, and starts its clients.
    pub(crate) start: Step,
    /// Whether it has done enough to prove something.
    pub(crate) is_enough: fn(&Log) -> bool,
    /// Runs once the cluster is healed and only consumers are left, before the final drain.
    pub(crate) finish: Option<Step>,
}

fn enough_records(log: &Log) -> bool {
    log.facts.records.values().filter(|record| record.stored.is_some()).nth(LEAST_RECORDS).is_some()
}

/// Retries a create, which may have succeeded without saying so.
async fn ensure_created<T, F: Future<Output = rsc::Result<T>>>(
    what: &str,
    create: impl Fn() -> F,
) -> Result<()> {
    retry(&format!("{what} to be created"), || async {
        let Err(error) = create().await else { return Ok(()) };
        match error.code() {
            Some(ErrorCode::StreamPrefixAlreadyExists | ErrorCode::GroupAlreadyExists) => Ok(()),
            _ => Err(error),
        }
    })
    .await
}

/// Creates a stream that keeps so many read records in each shard, or all of them.
async fn add_stream(world: &World, name: &str, keep: Option<u64>) -> Result<()> {
    let options = Create {
        initial_shard_count: Some(SHARDS.start() + 1),
        keep: Some(keep.unwrap_or(u32::MAX.into())),
        retention_ms: Some(RETENTION_MS),
        min_replicas: world.min_replicas(),
        ..Create::default()
    };
    ensure_created(name, || world.admin().create_stream(name, options.clone())).await?;
    world.journal.record(What::Stream { name: name.into(), trims: keep.is_some() });
    Ok(())
}

/// Creates a group, and starts a consumer of each style in it.
async fn add_group(world: &World, stream: &str, group: &str, styles: &[Style]) -> Result<()> {
    let options = Create {
        member_lease_ms: Some(LEASE_MS),
        rebalance_timeout_ms: Some(REBALANCE_TIMEOUT_MS),
        ..Create::default()
    };
    ensure_created(group, || world.admin().create_group(stream, group, options.clone())).await?;
    world.journal.record(What::Group { stream: stream.into(), name: group.into() });
    for (number, &style) in (1..).zip(styles) {
        let role = Role::Consumer { stream: stream.into(), group: group.into(), style };
        world.start_client(&format!("{group}-{number}"), role).await?;
    }
    Ok(())
}

/// Starts a producer for each timeout.
async fn add_producers(world: &World, stream: &str, timeouts_ms: &[u64]) -> Result<()> {
    for (number, &timeout_ms) in (1..).zip(timeouts_ms) {
        let role = Role::Producer { stream: stream.into(), timeout_ms };
        world.start_client(&format!("{stream}-producer-{number}"), role).await?;
    }
    Ok(())
}
