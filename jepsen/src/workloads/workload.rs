//! What a workload is, and the steps that several of them share.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use rsc::api::Create;
use rsc::api::ErrorCode::{CategoryAlreadyExists, GroupAlreadyExists, StreamPrefixAlreadyExists};
use rsc_protocol::{GroupOrder, StreamFormat};
use rsc_testkit::retry;

use crate::history::{ConsumeMode, Kind, Role};
use crate::limits::{LEASE_MS, MIN_RECORDS, REBALANCE_TIMEOUT_MS, RETENTION_MS};
use crate::world::{LiveHistory, World};

pub(crate) type Step = fn(&World) -> LocalBoxFuture<'_, Result<()>>;

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    /// Whether it has producers and consumers.
    pub(crate) has_records: bool,
    /// Creates what it needs, and starts its clients.
    pub(crate) start: Step,
    /// Whether it has done enough to prove something.
    pub(crate) is_enough: fn(&LiveHistory) -> bool,
    /// Runs once the cluster is healed and only consumers are left, before the final drain.
    pub(crate) finish: Option<Step>,
}

pub(crate) fn enough_records(history: &LiveHistory) -> bool {
    history.index.records.values().filter(|record| record.stored.is_some()).nth(MIN_RECORDS).is_some()
}

/// Retries a create, which may have succeeded without saying so.
pub(crate) async fn ensure_created<T, F: Future<Output = rsc::Result<T>>>(
    what: &str,
    create: impl Fn() -> F,
) -> Result<()> {
    retry(&format!("{what} to be created"), || async {
        let Err(error) = create().await else { return Ok(()) };
        match error.code() {
            Some(StreamPrefixAlreadyExists | GroupAlreadyExists | CategoryAlreadyExists) => Ok(()),
            _ => Err(error),
        }
    })
    .await
}

/// Creates a stream that keeps so many read records in each shard, or all of them. It starts with the second of its shard counts.
pub(crate) async fn add_stream(world: &World, name: &str, keep: Option<u64>) -> Result<()> {
    let options = Create {
        initial_shard_count: Some(world.load().shard_counts(name).start() + 1),
        keep: Some(keep.unwrap_or(u32::MAX.into())),
        retention_ms: Some(RETENTION_MS),
        min_replicas: world.min_replicas(),
        format: Some(world.format()),
        ..Create::default()
    };
    ensure_created(name, || world.admin().create_stream(name, options.clone())).await?;
    world.journal.record(Kind::Stream { name: name.into(), trims: keep.is_some() });
    if world.format() == StreamFormat::Packed {
        world.journal.record(Kind::Packed { stream: world.history()?.index.streams.len() - 1 });
    }
    Ok(())
}

/// Creates a group, and starts a consumer of each style in it. Those of a group that starts ordered by key are troubled.
pub(crate) async fn add_group(
    world: &World,
    stream: &str,
    group: &str,
    order: GroupOrder,
    styles: &[ConsumeMode],
) -> Result<()> {
    add_stage(world, (stream, group), None, order, styles).await
}

/// The same for a group whose members may emit to an `output`.
pub(crate) async fn add_stage(
    world: &World,
    (stream, group): (&str, &str),
    output: Option<&str>,
    order: GroupOrder,
    styles: &[ConsumeMode],
) -> Result<()> {
    let by_key = order == GroupOrder::Key;
    let options = Create {
        order: by_key.then_some(order),
        member_lease_ms: Some(LEASE_MS),
        rebalance_timeout_ms: Some(REBALANCE_TIMEOUT_MS),
        ..Create::default()
    };
    ensure_created(group, || world.admin().create_group(stream, group, options.clone())).await?;
    world.journal.record(Kind::Group { stream: stream.into(), name: group.into() });
    if by_key {
        world.journal.record(Kind::Ordered { group: world.history()?.index.groups.len() - 1, by_key });
    }
    for (number, &style) in (1..).zip(styles) {
        let role = Role::Consumer {
            stream: stream.into(),
            group: group.into(),
            style,
            troubled: by_key,
            output: output.map(String::from),
        };
        world.start_client(&format!("{group}-{number}"), role).await?;
    }
    Ok(())
}

/// Starts a producer for each timeout.
pub(crate) async fn add_producers(world: &World, stream: &str, timeouts_ms: &[u64]) -> Result<()> {
    for (number, &timeout_ms) in (1..).zip(timeouts_ms) {
        let role = Role::Producer { stream: stream.into(), timeout_ms };
        world.start_client(&format!("{stream}-producer-{number}"), role).await?;
    }
    Ok(())
}
