//! A stream that keeps almost nothing, so that the leader trims right behind whichever group a fault holds back.

use anyhow::Result;
use rsc::GroupOrder::Shard;

use super::workload::{Workload, add_group, add_producers, add_stream, enough_records};
use crate::history::ConsumeMode;
use crate::limits::{KEEP, LONG_TIMEOUT_MS};
use crate::world::World;

const STREAM: &str = "clicks";

pub(super) const WORKLOAD: Workload = Workload {
    name: "trimming",
    about: "one producer and two groups on a stream that is trimmed as soon as both have read it",
    has_records: true,
    start: |world| Box::pin(start(world)),
    is_enough: enough_records,
    finish: None,
};

async fn start(world: &World) -> Result<()> {
    add_stream(world, STREAM, Some(KEEP)).await?;
    add_group(world, STREAM, "counting", Shard, &[ConsumeMode::Subscription, ConsumeMode::Serial]).await?;
    add_group(world, STREAM, "archive", Shard, &[ConsumeMode::Batch]).await?;
    add_producers(world, STREAM, &[LONG_TIMEOUT_MS]).await
}
