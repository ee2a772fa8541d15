//! Shows where Redis keeps a stream, and what holds its trimming back.

use std::collections::BTreeSet;

use indicatif::{HumanBytes, HumanCount};
use rsc::api::{StreamShard, StreamShards};

use crate::terminal::{self, list, or_dash};

/// A table of the primaries, one of the shards, and why any shard could not be read.
pub(crate) fn tables(storage: &StreamShards) -> String {
    let primaries = storage.primaries.iter().map(|primary| {
        let slots = primary.slot_ranges.iter().map(|range| u64::from(range.last - range.first) + 1);
        [
            primary.address.clone(),
            slots.sum::<u64>().to_string(),
            primary.shard_count.to_string(),
            or_dash(primary.records.map(HumanCount)),
            or_dash(primary.memory_bytes.map(HumanBytes)),
        ]
    });
    let shards = storage.shards.iter().map(|shard| {
        [
            format!("{}{}", shard.shard_index, if shard.removed { " (removed)" } else { "" }),
            shard.stream_key.to_string(),
            shard.redis_slot.to_string(),
            or_dash(shard.primary.as_ref()),
            or_dash(shard.length.map(HumanCount)),
            or_dash(shard.memory_bytes.map(HumanBytes)),
            pins(shard),
        ]
    });
    let mut parts = vec![
        terminal::table(["PRIMARY", "SLOTS", "SHARDS", "RECORDS", "MEMORY"], primaries),
        terminal::table(["SHARD", "REDIS KEY", "SLOT", "PRIMARY", "RECORDS", "MEMORY", "PINNED BY"], shards),
    ];
    parts.extend(unreadable(storage).map(|problem| format!("{problem}.")));
    if storage.stream.consumer_groups.is_empty() {
        parts.push("The stream has no group, so nothing is trimmed.".into());
    }
    parts.join("\n\n")
}

fn pins(shard: &StreamShard) -> String {
    let foreign = shard.foreign_groups.iter().map(|group| format!("{group} (foreign)"));
    list(shard.pinned_by.iter().map(ToString::to_string).chain(foreign))
}

/// Names the Redis groups that another program made on a stream that may hold batches.
pub(crate) fn foreign_readers(StreamShards { stream, shards, .. }: &StreamShards) -> Option<String> {
    let groups = BTreeSet::from_iter(shards.iter().flat_map(|shard| &shard.foreign_groups));
    (stream.may_hold_batches && !groups.is_empty()).then(|| {
        format!(
            "Redis groups that another program made get packed batches of stream `{}` in place of records: {}",
            stream.stream_prefix,
            terminal::names(groups.into_iter())
        )
    })
}

/// How many shards could not be read, and why the first could not.
pub(crate) fn unreadable(storage: &StreamShards) -> Option<String> {
    let mut problems = storage.shards.iter().filter_map(|shard| shard.problem.as_ref());
    let first = problems.next()?;
    Some(format!("{} cannot be read: {first}", terminal::count(1 + problems.count(), "shard")))
}
