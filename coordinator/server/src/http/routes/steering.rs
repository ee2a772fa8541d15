//! An operator's hand on a group: seek, pause, resume and evict.

use axum::http::StatusCode;
use futures_util::StreamExt;
use rsc_core::{Op, SeekCount, SeekTo};
use rsc_protocol::http::{ErrorBody, Group, Seek, SeekEstimate, Sought};
use rsc_protocol::shard::{GroupRef, Inspected};
use rsc_protocol::{GroupName, MemberId, StreamName};
use rsc_shard::Shards;
use tokio::time::{Instant, sleep_until};

use super::{changes, groups};
use crate::bounds;
use crate::http::auth::Writer;
use crate::http::call::Call;
use crate::http::reply::{Outcome, Reply};

/// Move a group's position
///
/// Its members lose their shards and are granted them anew once Redis has the new positions.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/seek",
    operation_id = "seekGroup", tag = "groups",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
    ),
    request_body = Seek,
    responses(
        (status = 200, body = Sought, description = "Every shard has moved, or this is what the seek would do"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn seek(Writer(call): Writer) -> Outcome {
    let ((stream, group), body): (_, Seek) = (call.group()?, call.json()?);
    let to = SeekTo::from_body(&body)?;
    call.at_leader(async |turn| {
        let mut estimate = None;
        if body.dry_run {
            let _reserved = call.reserve(bounds::SURVEY_WORK_BYTES, turn.deadline).await?;
            let places = turn.term.read(turn.deadline, |state| state.group_refs(&stream, &group)).await?;
            let places = Vec::from_iter(places.into_iter().map(|(_, of)| of));
            estimate = Some(count(call.app.shards.clone(), places, to, groups::give_up(&turn)).await);
        } else {
            changes::make(&call, &turn, Op::Seek { stream: stream.clone(), group: group.clone(), to })
                .await?;
        }
        let group = turn.term.read(turn.deadline, |state| state.group(&stream, &group)).await?;
        Reply::ok(&Sought { group, estimate })
    })
    .await
}

async fn count(redis: Shards, places: Vec<GroupRef>, to: SeekTo, give_up: Instant) -> SeekEstimate {
    let mut total = SeekEstimate { uncounted_shards: places.len() as u32, ..SeekEstimate::default() };
    let redis = &redis;
    let counts = futures_util::stream::iter(places)
        .map(|of| async move { count_shard(redis, &of, to, give_up - bounds::MARGIN).await })
        .buffer_unordered(bounds::INSPECTIONS_AT_ONCE)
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

/// Stop a group's reading
///
/// Its shards are revoked. Members finish what they have in hand, and stay in the group.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/pause",
    operation_id = "pauseGroup", tag = "groups",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
    ),
    responses(
        (status = 200, body = Group, description = "The group, `RECONCILING` until every shard is released"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn pause(Writer(call): Writer) -> Outcome {
    let (stream, group) = call.group()?;
    change(&call, Op::SetPaused { stream, group, paused: true }).await
}

/// Let a paused group read again
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/resume",
    operation_id = "resumeGroup", tag = "groups",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
    ),
    responses(
        (status = 200, body = Group, description = "The group"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn resume(Writer(call): Writer) -> Outcome {
    let (stream, group) = call.group()?;
    change(&call, Op::SetPaused { stream, group, paused: false }).await
}

/// Remove and fence a member
///
/// Its shards go to the others at once. If its process is alive, it joins again.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/members/{memberId}/evict",
    operation_id = "evictMember", tag = "groups",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
        ("memberId" = MemberId, Path),
    ),
    responses(
        (status = 200, body = Group, description = "The group without it"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`, `NOT_FOUND`"),
    ),
)]
pub(super) async fn evict(Writer(call): Writer) -> Outcome {
    let (stream, group) = call.group()?;
    change(&call, Op::Evict { stream, group, member: call.name("memberId")? }).await
}

async fn change(call: &Call, op: Op) -> Outcome {
    call.at_leader(async |turn| changes::reply(StatusCode::OK, changes::make(call, &turn, op.clone()).await?))
        .await
}
