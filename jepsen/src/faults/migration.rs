//! Moves a shard's slot to another primary, and stops halfway, with its stream and its guard on different nodes.

use anyhow::{Result, ensure};

use super::attempt::Attempt;
use super::fault::faults;

faults! {
    /// moves a shard's slot, and leaves its keys split for a while
    "migrate-slot": Mixed, needs [Records, WholeRedis, Cluster] => |mut attempt| split_slot(&mut attempt);
}

pub(super) async fn split_slot(attempt: &mut Attempt<'_>) -> Result<String> {
    let (world, shard) = (attempt.world, attempt.some_shard().await?);
    let (nodes, slot) = (world.redis.nodes(), shard.slot.to_string());
    let mut others = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        if index != shard.node && node.is_primary().await? {
            others.push(index);
        }
    }
    let to = attempt.one_of(others)?;
    let count = async |node: usize| nodes[node].call::<u64>(&["CLUSTER", "COUNTKEYSINSLOT", &slot]).await;
    let all = count(shard.node).await?.to_string();
    let key = attempt
        .one_of(nodes[shard.node].call::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, &all]).await?)?;
    world.begin_migration(shard.slot, to).await?;
    world.redis.cluster()?.migrate_keys(shard.slot, to, &[&key]).await?;
    ensure!(count(shard.node).await? > 0 && count(to).await? > 0, "the slot's keys are on one node");
    Ok(format!(
        "slot {slot} is split: {key} went from {} to {}",
        world.redis_name(shard.node),
        world.redis_name(to)
    ))
}
