//! Leaves a Redis primary no room in its memory or on its disk. The proof is its count of refused commands.

use anyhow::{Result, ensure};

use super::attempt::Attempt;
use super::fault::faults;
use crate::world::info;

faults! {
    /// leaves a Redis primary no memory for writes
    "full-memory": Mixed, needs [Records, WholeRedis] => |attempt| fill(attempt, Room::Memory);
    /// keeps a Redis primary's append-only file from growing
    "full-disk": Mixed, needs [Records, WholeRedis] => |attempt| fill(attempt, Room::Disk);
}

enum Room {
    Memory,
    Disk,
}

async fn fill(mut attempt: Attempt<'_>, room: Room) -> Result<String> {
    let (world, index) = (attempt.world, attempt.some_shard().await?.node);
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
    attempt
        .prove(async || {
            ensure!(refusals().await? != before, "no write was refused");
            Ok(format!("{} refuses writes with {error}", world.redis_name(index)))
        })
        .await
}
