//! Describes consumer groups, and moves their positions.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use rsc_core::{Op, Rejection, SeekCount, SeekTo, State};
use rsc_protocol::http::{GroupShards, Groups, SeekEstimate, Sought};
use rsc_protocol::limits::REDRIVE_SEQUENCE;
use rsc_protocol::shard::{GroupRef, Inspect, Inspected, RecordId, ShardRef, ShardView};
use rsc_protocol::{GroupName, ShardIndex, StreamName};
use rsc_shard::Shards;
use tokio::time::{Instant, sleep_until};

use super::context::LeaderContext;
use super::held_keys::{find_record, settled_refs};
use crate::error::{Error, Result};
use crate::limits;

pub(crate) fn list(state: &State, stream: &StreamName) -> Result<Groups, Rejection> {
    let names = state.stream(stream)?.consumer_groups;
    Ok(Groups { groups: names.iter().map(|group| state.group(stream, group)).collect::<Result<_, _>>()? })
}

/// Each shard's owner, with its position and lag as Redis has them now.
pub(crate) async fn shards(
    cx: &LeaderContext,
    stream: &StreamName,
    group: &GroupName,
) -> Result<GroupShards> {
    let shards = cx.read_linearizable(|state| state.group(stream, group).and(state.shards(stream))).await?;
    let views = inspect(cx.coordinator.shards.clone(), shards, group, cx.inspection_deadline()).await;
    cx.read_with_leader(|state, leader, now| leader.group_status(state, (stream, group), &views, now)).await
}

async fn inspect(
    redis: Shards,
    shards: Vec<(ShardIndex, ShardRef)>,
    group: &GroupName,
    give_up: Instant,
) -> BTreeMap<ShardIndex, ShardView> {
    let (redis, count_until) = (&redis, Instant::now() + (give_up - Instant::now()) / 2);
    let inspections = futures_util::stream::iter(shards).map(|(index, shard)| async move {
        match redis.inspect_counting(&Inspect::group(shard, group.clone()), count_until).await {
            Ok(Inspected::Found(view)) => Some((index, view)),
            Ok(Inspected::Missing) | Err(_) => None,
        }
    });
    let answers = inspections.buffer_unordered(limits::INSPECTIONS_AT_ONCE).take_until(sleep_until(give_up));
    answers.filter_map(std::future::ready).collect().await
}

/// Moves the group's position, or in a dry run counts the records that this would replay and skip.
pub(crate) async fn seek(
    cx: &LeaderContext,
    (stream, group): (&StreamName, &GroupName),
    to: SeekTo,
    dry_run: bool,
) -> Result<Sought> {
    check_held_records(cx, (stream, group), to).await?;
    let mut estimate = None;
    if dry_run {
        let _reserved = cx.reserve(limits::INSPECTION_WORK_BYTES).await?;
        let refs = cx.read_linearizable(|state| state.group_refs(stream, group)).await?;
        let refs = Vec::from_iter(refs.into_iter().map(|(_, of)| of));
        estimate = Some(count(cx.coordinator.shards.clone(), refs, to, cx.inspection_deadline()).await);
    } else {
        cx.commit(Op::Seek { stream: stream.clone(), group: group.clone(), to }).await?;
    }
    Ok(Sought { group: cx.read_linearizable(|state| state.group(stream, group)).await?, estimate })
}

/// A seek drops the group's held keys. This refuses one that should replay a held record, but would not find it in its shard.
async fn check_held_records(
    cx: &LeaderContext,
    names @ (stream, group): (&StreamName, &GroupName),
    to: SeekTo,
) -> Result<()> {
    let from_ms = match to {
        SeekTo::Latest => return Ok(()),
        SeekTo::Earliest => 0,
        SeekTo::Time(ms) => ms,
    };
    let _reserved = cx.reserve(limits::INSPECTION_WORK_BYTES).await?;
    let mut refs = settled_refs(cx, names).await?;
    let shards = Vec::from_iter(refs.iter().map(|(&index, of)| (index, of.shard.clone())));
    let views = inspect(cx.coordinator.shards.clone(), shards, group, cx.last_start()).await;
    // A seek of a group that sets nothing aside stands while Redis is down.
    if let Some(unseen) = refs.keys().find(|shard| !views.contains_key(shard))
        && cx.read_stale(|state| state.group(stream, group))?.may_have_slices
    {
        return Err(Error::redis_is_slow(format!(
            "Redis did not report on shard {unseen}, so the seek might lose held records; try again"
        )));
    }
    refs.retain(|shard, of| {
        let mut groups = views.get(shard).into_iter().flat_map(|view| &view.groups);
        groups.any(|it| it.incarnation == of.incarnation && it.held.keys > 0)
    });
    let is_lost = |RecordId { shard, id }| {
        let is_trimmed = views.get(&shard).and_then(|view| view.first).is_none_or(|first| id < first);
        id.ms >= from_ms && (is_trimmed || id.seq >= REDRIVE_SEQUENCE)
    };
    let Some((shard, (key, record))) = find_record(cx, &refs, is_lost).await? else { return Ok(()) };
    Err(Error::invalid(format!(
        "a seek drops the group's held keys, and record {} of the key with hash {key}, held in shard {shard}, is no longer \
         in the stream. Let the group handle such keys first, or keep their records as dead letters with `rscctl group skip \
         {stream} {group} --key-hash {key} --all`",
        record.id
    )))
}

async fn count(redis: Shards, refs: Vec<GroupRef>, to: SeekTo, give_up: Instant) -> SeekEstimate {
    let mut total = SeekEstimate { uncounted_shards: refs.len() as u32, ..SeekEstimate::default() };
    let redis = &redis;
    let counts = futures_util::stream::iter(refs)
        .map(|of| async move { count_shard(redis, &of, to, give_up - limits::MARGIN).await })
        .buffer_unordered(limits::INSPECTIONS_AT_ONCE)
        .take_until(sleep_until(give_up));
    for shard in counts.collect::<Vec<_>>().await.into_iter().flatten() {
        total.replayed += shard.replayed;
        total.skipped += shard.skipped;
        total.uncounted_shards -= 1 - shard.uncounted_shards;
    }
    total
}

async fn count_shard(redis: &Shards, of: &GroupRef, to: SeekTo, until: Instant) -> Option<SeekEstimate> {
    let Ok(Inspected::Found(view)) = redis.inspect_group(&of.shard, &of.group).await else { return None };
    let (range, replays) =
        match to.count(&view, view.groups.iter().find(|it| it.incarnation == of.incarnation)?) {
            SeekCount::Known(estimate) => return Some(estimate),
            SeekCount::Replays(after, through) => ((after, through), true),
            SeekCount::Skips(after, through) => ((after, through), false),
        };
    let (count, whole) = redis.count_between(&of.shard.key, range, until).await.ok()?;
    let (replayed, skipped) = if replays { (count, 0) } else { (0, count) };
    Some(SeekEstimate { replayed, skipped, uncounted_shards: (!whole).into() })
}
