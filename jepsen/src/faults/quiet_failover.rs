//! The drill for quiet-failover: a slot moves, a primary hands over and a primary dies, with nothing else wrong.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::failover::kill_primary;
use super::migration::split_slot;
use super::switchover::hand_over;
use super::{Fault, Need, Strike, Timing};
use crate::bounds::LINGER_MS;
use crate::history::{Drill, What};

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "quiet-failover",
    about: "moves a slot, fails a Redis primary over and kills one, and allows no error",
    timing: Timing::Drill,
    needs: &[Need::Records, Need::WholeRedis, Need::Cluster],
    inject: |strike| Box::pin(drill(strike)),
}];

async fn drill(mut strike: Strike<'_>) -> Result<String> {
    let world = strike.world;
    world.journal.record(What::DrillBegan(Box::new(Drill::Redis)));
    let moved = split_slot(&mut strike).await?;
    sleep(Duration::from_millis(*LINGER_MS.start())).await;
    world.mend_redis().await?;

    let handed = hand_over(&mut strike).await?;
    world.mend_redis().await?;

    let killed = kill_primary(&mut strike).await?;
    world.mend_redis().await?;
    world.settle(false).await?;
    world.journal.record(What::DrillEnded);
    Ok(format!("{moved}; {handed}; {killed}"))
}
