//! A group ordered by key, with more members than shards. Some keys fail, wait or are slow for seconds, so that keys are held
//! and slices split. The stream keeps almost nothing, so a held record is soon the only copy.

use anyhow::Result;
use rsc::GroupOrder;

use super::workload::{Workload, add_group, add_producers, add_stream, enough_records};
use crate::history::ConsumeMode::{Batch, Parallel, Serial, Subscription};
use crate::limits::{KEEP, LONG_TIMEOUT_MS};
use crate::load::NARROW_STREAM;
use crate::world::World;

pub(crate) const STREAM: &str = NARROW_STREAM;
pub(crate) const GROUP: &str = "gates";

pub(super) const WORKLOAD: Workload = Workload {
    name: "keys",
    about: "one producer, and four consumers ordered by key on up to three shards; some keys fail, wait or are slow",
    has_records: true,
    start: |world| Box::pin(start(world)),
    is_enough: enough_records,
    finish: None,
};

async fn start(world: &World) -> Result<()> {
    add_stream(world, STREAM, Some(KEEP)).await?;
    add_group(world, STREAM, GROUP, GroupOrder::Key, &[Serial, Parallel, Batch, Subscription]).await?;
    add_producers(world, STREAM, &[LONG_TIMEOUT_MS]).await
}
