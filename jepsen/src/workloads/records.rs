//! Keyed records through two groups. Nothing is trimmed, so at the end Redis must hold every one, and a third
//! group replays them through all the generations.

use anyhow::Result;
use rsc::GroupOrder::Shard;

use super::workload::{Workload, add_group, add_producers, add_stream, enough_records};
use crate::history::{ConsumeMode, Role};
use crate::input;
use crate::limits::{LONG_TIMEOUT_MS, SHORT_TIMEOUT_MS};
use crate::world::World;

const STREAM: &str = "orders";

pub(super) const WORKLOAD: Workload = Workload {
    name: "records",
    about: "two producers and two groups of two consumers; a third group replays everything at the end",
    has_records: true,
    start: |world| Box::pin(start(world)),
    is_enough: enough_records,
    finish: Some(|world| Box::pin(add_group(world, STREAM, "replay", Shard, &[ConsumeMode::Parallel]))),
};

async fn start(world: &World) -> Result<()> {
    add_stream(world, STREAM, None).await?;
    add_group(world, STREAM, "billing", Shard, &[ConsumeMode::Serial, ConsumeMode::Batch]).await?;
    add_group(world, STREAM, "shipping", Shard, &[ConsumeMode::Parallel, ConsumeMode::Subscription]).await?;
    if world.has_input() {
        let role = Role::Producer { stream: STREAM.into(), timeout_ms: LONG_TIMEOUT_MS };
        world.start_client(input::PRODUCER, role).await?;
    }
    add_producers(world, STREAM, &[SHORT_TIMEOUT_MS, LONG_TIMEOUT_MS]).await
}
