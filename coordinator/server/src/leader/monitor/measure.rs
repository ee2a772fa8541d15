//! What the reconciler does not ask Redis about a shard: its size, and how long its keys have been held.

use std::collections::HashMap;

use rsc_protocol::Incarnation;
use rsc_protocol::shard::{GroupRef, ShardRef, ShardView};
use rsc_shard::Shards;
use tokio::time::Instant;

use crate::limits;

pub(super) struct Measurement {
    at: Instant,
    /// The shard's counts then. While they stay and it holds no key, so does its size.
    counts: (u64, u64),
    pub(super) bytes: Option<u64>,
    /// For each group with held keys, the milliseconds of the oldest that does not wait for a delay, or 0.
    pub(super) oldest_held_ms: HashMap<Incarnation, Option<u64>>,
}

impl Measurement {
    pub(super) async fn take(redis: &Shards, shard: &ShardRef, view: &ShardView) -> Self {
        let entries = redis.memory(&shard.key, view.has_batches).await.ok().flatten();
        let bytes = with_held_keys(redis, shard, view, entries).await;
        let mut oldest_held_ms = HashMap::new();
        for of in holders(shard, view) {
            let oldest = redis.held_keys(&of, None, limits::HELD_KEYS_SAMPLED).await.ok().map(|(keys, _)| {
                let undelayed =
                    keys.iter().filter(|it| !it.held.retry.is_delayed || it.held.retry.due_in.is_zero());
                undelayed.map(|it| it.age.as_millis() as u64).max().unwrap_or(0)
            });
            oldest_held_ms.insert(of.incarnation, oldest);
        }
        Self { at: Instant::now(), counts: (view.entries_added, view.length), bytes, oldest_held_ms }
    }

    /// Whether it may still be shown for a shard that looks like `view`.
    pub(super) fn holds(&self, view: &ShardView) -> bool {
        let mut holders = view.groups.iter().filter(|group| group.held.keys > 0);
        if self.at.elapsed() < limits::SIZE_LIFE {
            return holders.all(|group| self.oldest_held_ms.contains_key(&group.incarnation));
        }
        let is_unchanged = self.counts == (view.entries_added, view.length) && self.bytes.is_some();
        is_unchanged && self.oldest_held_ms.is_empty() && holders.next().is_none()
    }
}

/// Adds the size of every group's held keys to that of a shard's `entries`.
pub(crate) async fn with_held_keys(
    redis: &Shards,
    shard: &ShardRef,
    view: &ShardView,
    entries: Option<u64>,
) -> Option<u64> {
    let mut bytes = entries?;
    for of in holders(shard, view) {
        bytes += redis.held_memory(&of).await.ok()?.unwrap_or(0);
    }
    Some(bytes)
}

fn holders(shard: &ShardRef, view: &ShardView) -> Vec<GroupRef> {
    let groups = view.groups.iter().filter(|group| group.held.keys > 0);
    groups
        .map(|it| GroupRef { shard: shard.clone(), group: it.name.clone(), incarnation: it.incarnation })
        .collect()
}
