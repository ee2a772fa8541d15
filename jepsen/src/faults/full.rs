//! Leaves a Redis primary no room in its memory or on its disk. The proof is its count of refused commands.

use anyhow::{Result, ensure};

use super::{Fault, Need, Strike, Timing};
use crate::world::info;

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "full-memory",
        about: "leaves a Redis primary no memory for writes",
        timing: Timing::Mixed,
        needs: &[Need::Records, Need::WholeRedis],
        inject: |strike| Box::pin(fill(strike, Room::Memory)),
    },
    Fault {
        name: "full-disk",
        about: "keeps a Redis primary's append-only file from growing",
        timing: Timing::Mixed,
        needs: &[Need::Records, Need::WholeRedis],
        inject: |strike| Box::pin(fill(strike, Room::Disk)),
    },
];

enum Room {
    Memory,
    Disk,
}

async fn fill(mut strike: Strike<'_>, room: Room) -> Result<String> {
    let (world, index) = (strike.world, strike.some_shard().await?.node);
    let node = &world.redis_to_break()[index];
    let error = match room {
        Room::Memory => "OOM",
        Room::Disk => "MISCONF",
    };
    let refusals = async || info(node, &format!("errorstat_{error}")).await;
    let before = refusals().await?;
    match room {
        Room::Memory => node.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await?,
        Room::Disk => world.fill_disk(index).await?,
    }
    strike
        .prove(async || {
            ensure!(refusals().await? != before, "no write was refused");
            Ok(format!("{} refuses writes with {error}", world.redis_name(index)))
        })
        .await
}
