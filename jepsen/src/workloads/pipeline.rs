//! A named producer feeds two stages, one of each order, and both write to one output.
//!
//! Each stream also has an ordinary producer. So the faults, the drills and the other checkers treat the streams and their groups as
//! any others, and relays share their shards with appends.

use anyhow::Result;
use rsc::GroupOrder::{Key, Shard};

use super::workload::{Workload, add_group, add_producers, add_stage, add_stream, enough_records};
use crate::check::exactly_once::has_enough_work;
use crate::history::ConsumeMode::{Batch, Parallel, Subscription};
use crate::history::Role;
use crate::limits::{KEEP, LONG_TIMEOUT_MS};
use crate::world::World;

const INPUT: &str = "bookings";
const OUTPUT: &str = "tickets";

pub(super) const WORKLOAD: Workload = Workload {
    name: "pipeline",
    about: "a named producer, and a stage of each order whose handlers emit something else at every attempt",
    has_records: true,
    start: |world| Box::pin(start(world)),
    is_enough: |history| enough_records(history) && has_enough_work(&history.events),
    finish: Some(|world| Box::pin(finish(world))),
};

async fn start(world: &World) -> Result<()> {
    add_stream(world, INPUT, Some(KEEP)).await?;
    add_stream(world, OUTPUT, None).await?;
    add_group(world, OUTPUT, "printing", Shard, &[Parallel]).await?;
    add_stage(world, (INPUT, "seating"), Some(OUTPUT), Shard, &[Parallel, Batch]).await?;
    add_stage(world, (INPUT, "pricing"), Some(OUTPUT), Key, &[Parallel, Subscription]).await?;
    world.start_client("import", Role::Import { stream: INPUT.into() }).await?;
    add_producers(world, INPUT, &[LONG_TIMEOUT_MS]).await?;
    add_producers(world, OUTPUT, &[LONG_TIMEOUT_MS]).await
}

/// The output's lag is final only in a view that is taken after the stages have drained.
async fn finish(world: &World) -> Result<()> {
    // If they never do, the final drain says so.
    let _ = world.settle(true).await;
    Ok(())
}
