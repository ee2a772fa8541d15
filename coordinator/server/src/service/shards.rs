//! Asks Redis where a stream's shards are, how large they are, and what keeps them from being trimmed.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use jiff::Timestamp;
use rsc_protocol::http::{Stream, StreamShard, StreamShards};
use rsc_protocol::shard::{Inspected, ShardRef, ShardView};
use rsc_protocol::{GroupName, ShardIndex, StreamName, StreamSettings};
use rsc_shard::Shards;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::context::LeaderContext;
use crate::error::Result;
use crate::leader::{primary_share, with_held_keys};
use crate::limits;

pub(crate) async fn describe(cx: &LeaderContext, name: &StreamName) -> Result<StreamShards> {
    let (stream, refs) = cx.read_linearizable(|state| Ok((state.stream(name)?, state.shards(name)?))).await?;
    Ok(inspect_all(cx.coordinator.shards.clone(), stream, refs, cx.inspection_deadline()).await)
}

async fn inspect_all(
    redis: Shards,
    stream: Stream,
    refs: Vec<(ShardIndex, ShardRef)>,
    give_up: Instant,
) -> StreamShards {
    let (redis, subject) = (&redis, &stream);
    let inspections = futures_util::stream::iter(refs.clone())
        .map(|(index, shard)| async move { (index, inspect_one(redis, subject, index, &shard).await) })
        .buffer_unordered(limits::INSPECTIONS_AT_ONCE)
        .take_until(sleep_until(give_up));
    let (mut seen, owners) = tokio::join!(
        inspections.collect::<BTreeMap<_, _>>(),
        timeout_at(give_up, redis.redis().slot_owners())
    );
    let owners = owners.ok().and_then(Result::ok).unwrap_or_default();

    let shards = Vec::from_iter(refs.iter().map(|(index, shard)| {
        let unanswered =
            || from_metadata(&stream, *index, shard, Some("Redis did not answer in time".into()));
        let owner = owners.iter().find(|it| it.serves(shard.key.slot()));
        StreamShard {
            primary: owner.map(|owner| owner.address.clone()),
            ..seen.remove(index).unwrap_or_else(unanswered)
        }
    }));
    let primaries = Vec::from_iter(owners.iter().map(|owner| {
        let own = shards.iter().filter(|shard| shard.primary.as_ref() == Some(&owner.address));
        primary_share(owner, own.map(|shard| (shard.removed, shard.length, shard.memory_bytes)))
    }));
    StreamShards { stream, shards, primaries }
}

/// What is known of a shard without Redis.
fn from_metadata(
    stream: &Stream,
    index: ShardIndex,
    shard: &ShardRef,
    problem: Option<String>,
) -> StreamShard {
    StreamShard {
        shard_index: index,
        stream_key: shard.key.clone(),
        redis_slot: shard.key.slot(),
        removed: index.0 >= stream.shard_count,
        primary: None,
        length: None,
        first_id: None,
        last_id: None,
        memory_bytes: None,
        redis_time: None,
        pinned_by: None,
        foreign_groups: Vec::new(),
        problem,
    }
}

async fn inspect_one(redis: &Shards, stream: &Stream, index: ShardIndex, shard: &ShardRef) -> StreamShard {
    let (inspected, memory, groups, now) = tokio::join!(
        redis.inspect(shard),
        redis.memory(&shard.key, stream.may_hold_batches),
        redis.redis_groups(&shard.key),
        redis.time(&shard.key)
    );
    let now = now.ok();
    let view = match inspected {
        Ok(Inspected::Found(view)) => view,
        Ok(Inspected::Missing) => {
            let problem = format!("`{}` or its guard is missing from Redis", shard.key);
            return from_metadata(stream, index, shard, Some(problem));
        }
        Err(error) => return from_metadata(stream, index, shard, Some(error.to_string())),
    };
    let mut foreign_groups = groups.unwrap_or_default();
    foreign_groups.retain(|name| view.groups.iter().all(|ours| ours.name.as_str() != name));
    StreamShard {
        length: Some(view.length),
        first_id: view.first,
        last_id: Some(view.last),
        memory_bytes: with_held_keys(redis, shard, &view, memory.ok().flatten()).await,
        redis_time: now.and_then(|ms| Timestamp::from_millisecond(ms.try_into().ok()?).ok()),
        pinned_by: pinned_by(&view, &stream.settings, now),
        foreign_groups,
        ..from_metadata(stream, index, shard, None)
    }
}

/// The slowest group, if its next record would have been trimmed had the group read it.
fn pinned_by(view: &ShardView, settings: &StreamSettings, redis_ms: Option<u64>) -> Option<GroupName> {
    let behind = view.groups.iter().filter_map(|group| Some((group.next_unread?, group)));
    let (next, slowest) = behind.min_by_key(|(next, _)| *next)?;
    let expired = redis_ms.is_some_and(|now| next.ms.saturating_add(settings.retention_ms) <= now);
    let unread = slowest.lag.map_or(view.length, |lag| lag.saturating_sub(slowest.held.records));
    (expired || unread > settings.keep).then(|| slowest.name.clone())
}
