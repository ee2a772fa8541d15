//! The drill for quiet-failover: a slot moves, a primary hands over and a primary dies, with nothing else wrong.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::attempt::Attempt;
use super::failover::kill_primary;
use super::fault::faults;
use super::migration::split_slot;
use super::switchover::hand_over;
use crate::history::{Drill, Kind};
use crate::limits::FAULT_MS;

faults! {
    /// moves a slot, fails a Redis primary over and kills one, and allows no error
    "quiet-failover": Drill, needs [Records, WholeRedis, Cluster] => |attempt| drill(attempt);
}

async fn drill(mut attempt: Attempt<'_>) -> Result<String> {
    let world = attempt.world;
    world.journal.record(Kind::DrillBegan(Box::new(Drill::Redis)));
    let moved = split_slot(&mut attempt).await?;
    sleep(Duration::from_millis(*FAULT_MS.start())).await;
    world.repair_redis().await?;

    let handed = hand_over(&mut attempt).await?;
    world.repair_redis().await?;

    let killed = kill_primary(&mut attempt).await?;
    world.repair_redis().await?;
    world.settle(false).await?;
    world.journal.record(Kind::DrillEnded);
    Ok(format!("{moved}; {handed}; {killed}"))
}
