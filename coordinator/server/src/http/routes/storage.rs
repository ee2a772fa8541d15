//! A stream's settings, and where Redis keeps its records.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use futures_util::StreamExt;
use jiff::Timestamp;
use rsc_core::Op;
use rsc_protocol::http::{ErrorBody, Stream, StreamShard, StreamShards, Update};
use rsc_protocol::shard::{Inspected, ShardRef, ShardView};
use rsc_protocol::{GroupName, MinReplicas, ShardIndex, StreamName, StreamSettings};
use rsc_shard::Shards;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::changes;
use crate::bounds;
use crate::http::auth::{Reader, Writer};
use crate::http::reply::{ApiError, Outcome, Reply};
use crate::monitor::share;

/// Change a stream's settings
///
/// `minReplicas` is raised only to what Redis can meet now, since more would stop every producer.
#[utoipa::path(
    patch, path = "/streams/{streamPrefix}",
    operation_id = "updateStream", tag = "streams",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path)),
    request_body = Update,
    responses(
        (status = 200, body = Stream, description = "The stream with its new settings"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
    ),
)]
pub(super) async fn update(Writer(call): Writer) -> Outcome {
    let (stream, body): (_, Update) = (call.stream()?, call.json()?);
    let op = Op::update_stream(stream.clone(), &body)?;
    call.at_leader(async |turn| {
        let old = turn.term.read(turn.deadline, |state| state.stream(&stream)).await?.settings;
        let is_raised =
            |new: &MinReplicas| new.count > old.min_replicas || new.auto && !old.replicas().waits();
        if let Some(wanted) = body.replicas().filter(is_raised) {
            let primaries = changes::topology(&call, &turn).await?.primaries;
            if let Some(cause) = primaries.iter().find_map(|primary| primary.cannot_confirm(wanted)) {
                return Err(ApiError::invalid(format!("minReplicas {wanted} would fail sends: {cause}")));
            }
        }
        changes::reply(StatusCode::OK, changes::make(&call, &turn, op.clone()).await?)
    })
    .await
}

/// Get each shard's place and size
///
/// They are read from Redis for this request, and are null where it did not answer.
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/shards",
    operation_id = "getStreamShards", tag = "streams",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path)),
    responses(
        (status = 200, body = StreamShards, description = "The stream's shards, and their sums by primary"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
    ),
)]
pub(super) async fn shards(Reader(call): Reader) -> Outcome {
    let name = call.stream()?;
    call.at_leader_using(bounds::SURVEY_WORK_BYTES, async |turn| {
        let held = turn.term.read(turn.deadline, |state| Ok((state.stream(&name)?, state.shards(&name)?)));
        let (stream, held) = held.await?;
        let give_up = (turn.deadline - 2 * bounds::MARGIN).min(Instant::now() + bounds::LAG_PATIENCE);
        Reply::ok(&survey(call.app.shards.clone(), stream, held, give_up).await)
    })
    .await
}

async fn survey(
    redis: Shards,
    stream: Stream,
    held: Vec<(ShardIndex, ShardRef)>,
    give_up: Instant,
) -> StreamShards {
    let (redis, subject) = (&redis, &stream);
    let looks = futures_util::stream::iter(held.clone())
        .map(|(index, shard)| async move { (index, look(redis, subject, index, &shard).await) })
        .buffer_unordered(bounds::INSPECTIONS_AT_ONCE)
        .take_until(sleep_until(give_up));
    let (mut seen, owners) =
        tokio::join!(looks.collect::<BTreeMap<_, _>>(), timeout_at(give_up, redis.redis().slot_owners()));
    let owners = owners.ok().and_then(Result::ok).unwrap_or_default();

    let shards = Vec::from_iter(held.iter().map(|(index, shard)| {
        let silent = || unread(&stream, *index, shard, Some("Redis did not answer in time".into()));
        let owner = owners.iter().find(|it| it.serves(shard.key.slot()));
        StreamShard {
            primary: owner.map(|owner| owner.address.clone()),
            ..seen.remove(index).unwrap_or_else(silent)
        }
    }));
    let primaries = Vec::from_iter(owners.iter().map(|owner| {
        let own = shards.iter().filter(|shard| shard.primary.as_ref() == Some(&owner.address));
        share(owner, own.map(|shard| (shard.removed, shard.length, shard.memory_bytes)))
    }));
    StreamShards { stream, shards, primaries }
}

/// What is known of a shard without Redis.
fn unread(stream: &Stream, index: ShardIndex, shard: &ShardRef, problem: Option<String>) -> StreamShard {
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

async fn look(redis: &Shards, stream: &Stream, index: ShardIndex, shard: &ShardRef) -> StreamShard {
    let (inspected, memory, groups, now) = tokio::join!(
        redis.inspect(shard),
        redis.memory(&shard.key),
        redis.redis_groups(&shard.key),
        redis.time(&shard.key)
    );
    let now = now.ok();
    let view = match inspected {
        Ok(Inspected::Found(view)) => view,
        Ok(Inspected::Missing) => {
            let problem = format!("`{}` or its guard is missing from Redis", shard.key);
            return unread(stream, index, shard, Some(problem));
        }
        Err(error) => return unread(stream, index, shard, Some(error.to_string())),
    };
    let mut foreign_groups = groups.unwrap_or_default();
    foreign_groups.retain(|name| view.groups.iter().all(|ours| ours.name.as_str() != name));
    StreamShard {
        length: Some(view.length),
        first_id: view.first,
        last_id: Some(view.last),
        memory_bytes: memory.ok().flatten(),
        redis_time: now.and_then(|ms| Timestamp::from_millisecond(ms.try_into().ok()?).ok()),
        pinned_by: pinned_by(&view, &stream.settings, now),
        foreign_groups,
        ..unread(stream, index, shard, None)
    }
}

/// The slowest group, if its next record would have been trimmed had the group read it.
fn pinned_by(view: &ShardView, settings: &StreamSettings, redis_ms: Option<u64>) -> Option<GroupName> {
    let behind = view.groups.iter().filter_map(|group| Some((group.next_unread?, group)));
    let (next, slowest) = behind.min_by_key(|(next, _)| *next)?;
    let expired = redis_ms.is_some_and(|now| next.ms.saturating_add(settings.retention_ms) <= now);
    (expired || slowest.lag.unwrap_or(view.length) > settings.keep).then(|| slowest.name.clone())
}
