//! The steps that users' changes share. Bad input is refused before the leader or Redis is needed.

use axum::http::StatusCode;
use rsc_core::{Answer, Deployment, Op};
use rsc_protocol::http::{Create, ErrorCode};
use rsc_protocol::shard::Inspected;
use rsc_protocol::{GroupName, StreamName};
use rsc_shard::{ErrorKind, Topology};
use tokio::time::{Instant, sleep, timeout_at};

use super::durability;
use crate::bounds;
use crate::http::call::Call;
use crate::http::forward::Turn;
use crate::http::reply::{ApiError, Outcome, Reply};

/// Makes the change once, however often the call is repeated.
pub(super) async fn make(call: &Call, turn: &Turn, op: Op) -> Result<Answer, ApiError> {
    turn.term.change(op, call.fingerprint(), turn.deadline).await
}

pub(super) fn reply(status: StatusCode, answer: Answer) -> Outcome {
    match answer {
        Answer::Stream(stream) => Reply::json(status, &stream),
        Answer::Group(group) => Reply::json(status, &group),
        Answer::Scaled(scaled) => Reply::json(status, &scaled),
        Answer::Nothing => Reply::json(status, &serde_json::Map::new()),
    }
}

pub(super) fn redis_failed(error: rsc_shard::Error) -> ApiError {
    let message = format!("{error}; check Redis and try again");
    if error.kind() == ErrorKind::Timeout {
        ApiError::redis_is_slow(message)
    } else {
        ApiError::redis(message)
    }
}

/// What Redis answers within the request's time. `work` must be safe to repeat.
pub(super) async fn in_time<T>(turn: &Turn, work: impl Future<Output = T>) -> Result<T, ApiError> {
    let late = |_| ApiError::redis_is_slow("Redis did not answer in time; check Redis and try again");
    timeout_at(turn.deadline, work).await.map_err(late)
}

pub(super) async fn topology(call: &Call, turn: &Turn) -> Result<Topology, ApiError> {
    let give_up = Instant::now() + bounds::TOPOLOGY_PATIENCE;
    loop {
        match in_time(turn, call.app.shards.redis().topology()).await? {
            Err(error) if error.is_retryable() && Instant::now() < give_up => sleep(bounds::MARGIN).await,
            outcome => return outcome.map_err(redis_failed),
        }
    }
}

/// The Redis that a create goes to. One that may evict shards takes no stream that `is_new`.
pub(super) fn deployment(
    Topology { slots, primaries, .. }: &Topology,
    is_new: bool,
) -> Result<Deployment, ApiError> {
    if let Some(primary) = primaries.iter().find(|primary| is_new && primary.may_evict_shards()) {
        return Err(ApiError::redis(format!(
            "Redis at {} has maxmemory-policy {}, which can evict a whole shard with its unread records; set \
             it to noeviction or a volatile-* policy",
            primary.address, primary.eviction_policy
        )));
    }
    let replicated = primaries.iter().all(|primary| primary.cannot_confirm(1).is_none());
    Ok(Deployment { slots: slots.clone(), replicated })
}

/// Creates a stream, or a group and its stream if that is new.
pub(super) async fn create(call: &Call, stream: StreamName, group: Option<GroupName>) -> Outcome {
    let body: Create = call.json()?;
    let op = |redis| match &group {
        Some(group) => Op::create_group(stream.clone(), group.clone(), &body, redis),
        None => Op::create_stream(stream.clone(), &body, redis),
    };
    op(Deployment::default())?;
    call.at_leader(async |turn| {
        // A taken name is the error to report, also while Redis is down.
        let is_new = turn.term.read(turn.deadline, |state| {
            state.check_free(&stream, group.as_ref(), &call.fingerprint())?;
            Ok(state.stream(&stream).is_err())
        });
        let (is_new, topology) = (is_new.await?, topology(call, &turn).await?);
        let redis = deployment(&topology, is_new)?;
        if let (Some(group), None) = (&group, &body.start_from) {
            check_not_foreign(call, &turn, &stream, group).await?;
        }
        let mut created = make(call, &turn, op(redis)?).await?;
        if let Answer::Stream(created) = &mut created
            && let Ok(routing) = turn.term.glance(|state| state.routing(&stream, None))
        {
            created.durability = Some(durability::describe(&topology.primaries, routing.replicas()));
        }
        reply(StatusCode::CREATED, created)
    })
    .await
}

/// Refuses to move another program's Redis group to the end of the stream, past its unread records, by default.
async fn check_not_foreign(
    call: &Call,
    turn: &Turn,
    stream: &StreamName,
    group: &GroupName,
) -> Result<(), ApiError> {
    let first = turn.term.glance(|state| Ok(state.shards(stream).unwrap_or_default().into_iter().next()))?;
    let Some((_, shard)) = first else { return Ok(()) };
    let redis = &call.app.shards;
    // A key that is lost or of another type has no position to keep.
    let exists = async || {
        let exists = redis.has_group(&shard.key, group).await;
        exists.or_else(|error| if error.is_retryable() { Err(error) } else { Ok(false) })
    };
    let is_foreign = async {
        let is_ours =
            |found| matches!(found, Inspected::Found(view) if view.groups.iter().any(|it| it.name == *group));
        // The second look is for a group of ours that has just been deleted.
        Ok(exists().await? && !is_ours(redis.inspect_group(&shard, group).await?) && exists().await?)
    };
    if !in_time(turn, is_foreign).await?.map_err(redis_failed)? {
        return Ok(());
    }
    let message = format!(
        "`{}` has a Redis group `{group}` that another program made, and this would skip its unread records; give \
         startFrom: `earliest` to read all that is kept, or `latest` to skip them",
        shard.key
    );
    Err(ApiError::new(ErrorCode::GroupAlreadyExists, message))
}

pub(super) async fn delete(call: &Call) -> Outcome {
    let (stream, group) = call.stream_or_group()?;
    let op = Op::delete(stream, group, &call.json()?)?;
    call.at_leader(async |turn| reply(StatusCode::OK, make(call, &turn, op.clone()).await?)).await
}
