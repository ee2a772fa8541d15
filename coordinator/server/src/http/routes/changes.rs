//! The steps that users' changes share. Bad input is refused before the leader or Redis is needed.

use axum::http::StatusCode;
use rsc_core::{Answer, Deployment, Op};
use rsc_protocol::{GroupName, StreamName};
use rsc_shard::Topology;
use tokio::time::{Instant, sleep, timeout_at};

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

pub(super) fn redis_failed(cause: impl std::fmt::Display) -> ApiError {
    ApiError::redis(format!("{cause}; check Redis and try again"))
}

pub(super) async fn topology(call: &Call, turn: &Turn) -> Result<Topology, ApiError> {
    let give_up = Instant::now() + bounds::TOPOLOGY_PATIENCE;
    loop {
        match timeout_at(turn.deadline, call.app.shards.redis().topology()).await {
            Ok(Ok(topology)) => return Ok(topology),
            Ok(Err(error)) if error.is_retryable() && Instant::now() < give_up => sleep(bounds::MARGIN).await,
            Ok(Err(error)) => return Err(redis_failed(error)),
            Err(_) => return Err(redis_failed("Redis did not answer in time")),
        }
    }
}

/// The Redis that a create goes to. One that may evict shards takes no stream that `is_new`.
pub(super) async fn deployment(call: &Call, turn: &Turn, is_new: bool) -> Result<Deployment, ApiError> {
    let Topology { slots, primaries, .. } = topology(call, turn).await?;
    if let Some(primary) = primaries.iter().find(|primary| is_new && primary.may_evict_shards()) {
        return Err(ApiError::redis(format!(
            "Redis at {} has maxmemory-policy {}, which can evict a whole shard with its unread records; set \
             it to noeviction or a volatile-* policy",
            primary.address, primary.eviction_policy
        )));
    }
    let replicated = primaries.iter().all(|primary| primary.cannot_confirm(1).is_none());
    Ok(Deployment { slots, replicated })
}

/// Creates a stream, or a group and its stream if that is new.
pub(super) async fn create(call: &Call, stream: StreamName, group: Option<GroupName>) -> Outcome {
    let body = call.json()?;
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
        let redis = deployment(call, &turn, is_new.await?).await?;
        reply(StatusCode::CREATED, make(call, &turn, op(redis)?).await?)
    })
    .await
}

pub(super) async fn delete(call: &Call) -> Outcome {
    let (stream, group) = call.stream_or_group()?;
    let op = Op::delete(stream, group, &call.json()?)?;
    call.at_leader(async |turn| reply(StatusCode::OK, make(call, &turn, op.clone()).await?)).await
}
