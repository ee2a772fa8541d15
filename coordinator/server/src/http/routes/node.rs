//! What a node answers by itself, also without a quorum: sign-in, its view of the cluster, and health.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::AUTHORIZATION;
use jiff::Timestamp;
use rsc_consensus::Member;
use rsc_protocol::StreamName;
use rsc_protocol::http::{
    Cluster, Condition, Credentials, ErrorBody, ErrorCode, Health, Login, LossEvent, Node,
};
use serde::Serialize;
use tokio::time::{Instant, timeout};
use utoipa::ToSchema;

use crate::access::{Reach, Role};
use crate::app::App;
use crate::bounds;
use crate::http::audit::Deed;
use crate::http::auth::{Anyone, Proof, SignedIn};
use crate::http::internal;
use crate::http::reply::{ApiError, Outcome, Reply};
use crate::probe::short_of_replicas;
use crate::sync::lock;

/// Sign in
#[utoipa::path(
    post, path = "/auth/login",
    operation_id = "loginCoordinatorApi", tag = "access",
    request_body = Credentials,
    responses(
        (status = 200, body = Login, description = "A token that every node accepts"),
        (status = 401, body = ErrorBody, description = "`UNAUTHORIZED`"),
    ),
)]
pub(super) async fn login(Anyone(call): Anyone) -> Outcome {
    // The parser's own message could quote the password.
    let credentials = call.json().map_err(|_| {
        ApiError::invalid("the body must be a JSON object with the texts `username` and `password`")
    })?;
    let user = call.identify(&Proof::Password(credentials)).await?;
    lock(&call.trail).deed = Some(Deed::SignIn);
    // A follower that has not yet heard of a new key would give out a token that the leader refuses.
    if call.app.raft.is_in_touch() {
        drop(
            internal::catch_up(&call.app, 1, call.deadline.min(Instant::now() + bounds::LEAST_PATIENCE))
                .await,
        );
    }
    let login = call.app.replica.access().sign_in(&user, Timestamp::now(), call.app.gate.token_life);
    Reply::ok(&login.map_err(ApiError::internal)?)
}

/// Get this node's view of the cluster
#[utoipa::path(
    get, path = "/cluster",
    operation_id = "getCluster", tag = "cluster",
    security(("bearer" = []), ("basic" = [])),
    responses((status = 200, body = Cluster, description = "The view, which may be out of date")),
)]
pub(super) async fn cluster(SignedIn(call): SignedIn) -> Outcome {
    // Just after a start, a client would otherwise have to ask again what kind of Redis this is.
    drop(timeout(bounds::MARGIN, call.app.redis.watch().wait_for(Option::is_some)).await);
    let mut status = call.app.raft.status();
    if !call.app.raft.is_in_touch() {
        status.leader = None;
        for node in status.nodes.iter_mut().filter(|node| node.role == rsc_consensus::Role::Leader) {
            node.role = rsc_consensus::Role::Follower;
        }
    }
    let nodes = status.nodes.into_iter().map(|node| Node {
        node_id: node.node_id,
        url: node.url,
        role: super::nodes::role(node.role),
    });
    Reply::ok(&Cluster {
        cluster_id: status.cluster_id.map(|id| id.to_string()),
        node_id: status.node_id,
        leader_id: status.leader.map(|leader| leader.node_id),
        term: status.term,
        commit_index: status.commit_index,
        nodes: nodes.collect(),
        redis_cluster: call.app.redis.is_cluster(),
    })
}

/// The reply to a probe.
#[derive(Serialize, ToSchema)]
struct Probe {
    status: Condition,
}

/// Get the health of Redis and of the leader's duties
///
/// It needs no credentials, but names streams and hosts only to a caller with `READ`.
#[utoipa::path(
    get, path = "/monitoring/health",
    operation_id = "getCoordinatorHealth", tag = "cluster",
    responses((status = 200, body = Health, description = "The verdict is in `status`")),
)]
pub(super) async fn health(Anyone(mut call): Anyone) -> Outcome {
    let app = call.app.clone();
    call.deadline = Instant::now() + bounds::HEALTH_PATIENCE;
    let (reader, report) = tokio::join!(call.caller(&[Role::Read], Reach::Somewhere), internal::report(&app));
    // The reply shows whether a password was right, so a guess belongs on the record.
    lock(&call.trail).is_impostor = call.headers.contains_key(AUTHORIZATION)
        && reader.as_ref().is_err_and(|error| error.code == ErrorCode::Unauthorized);
    call.user = reader.ok();
    let trusted = call.user.is_some();

    let mut problems = Vec::new();
    let of_streams = |troubles: &[(StreamName, String)]| {
        let shown = troubles.iter().filter(|(stream, _)| call.may_read(stream)).take(bounds::LISTED_TROUBLES);
        Vec::from_iter(shown.map(|(stream, cause)| format!("stream `{stream}`: {cause}")))
    };
    let probe = app.redis.watch().borrow().clone();
    let redis = match &probe {
        Some(Ok(topology)) => {
            for primary in &topology.primaries {
                let (at, policy) = (&primary.address, &primary.eviction_policy);
                if primary.may_evict_shards() {
                    problems
                        .push(format!("Redis at {at} has maxmemory-policy {policy}, which can evict shards"));
                }
                if !primary.wait_allowed {
                    problems.push(format!("Redis at {at} refuses WAIT, so no write can wait for a replica"));
                }
                if primary.saving_fails {
                    problems.push(format!("Redis at {at} failed its last write to disk, which may be full"));
                }
                problems.extend(primary.hung_replicas());
                problems.extend(primary.unlisted_replicas());
                problems.extend(primary.write_refusal.iter().map(|it| format!("sends cannot finish: {it}")));
            }
            let short = short_of_replicas(&app.replica.metadata().state, topology);
            problems.extend(of_streams(&short));
            let takes_writes = topology.primaries.iter().all(|primary| primary.write_refusal.is_none());
            if takes_writes && short.is_empty() { Condition::Up } else { Condition::Degraded }
        }
        failed => {
            problems.extend(failed.iter().filter_map(|found| found.as_ref().err()).map(ToString::to_string));
            Condition::Down
        }
    };
    let (duties, losses) = match report {
        Ok(report) => {
            problems.extend(of_streams(&report.troubles));
            (if report.troubles.is_empty() { Condition::Up } else { Condition::Degraded }, report.losses)
        }
        Err(_) => {
            problems.push("no leader with a quorum of coordinator nodes answered".into());
            (Condition::Down, app.replica.metadata().state.losses().to_vec())
        }
    };
    let loss_count = losses.last().map_or(0, |loss| loss.number);
    let losses = Vec::from_iter(losses.into_iter().filter_map(|loss| {
        // The cause names a key of the first stream, which the caller may not be allowed to know of.
        let (stream_prefix, cause) = match call.may_read(&loss.stream) {
            true => (loss.stream, loss.cause),
            false => (loss.other_streams.into_iter().find(|it| call.may_read(it))?, "it lost data".into()),
        };
        let found_at = Timestamp::from_millisecond(loss.at_ms).unwrap_or_default();
        Some(LossEvent { number: loss.number, found_at, stream_prefix, cause })
    }));
    Reply::ok(&Health {
        status: if duties == Condition::Up && redis != Condition::Up { Condition::Degraded } else { duties },
        coordinator_id: app.node_id.to_string(),
        redis,
        r#loop: duties,
        loss_count,
        problems: trusted.then_some(problems),
        losses: trusted.then_some(losses),
    })
}

/// Check that the process runs
#[utoipa::path(
    get, path = "/healthz",
    operation_id = "getLiveness", tag = "cluster",
    responses((status = 200, body = Probe, description = "It does")),
)]
pub(super) async fn live() -> Outcome {
    Reply::ok(&Probe { status: Condition::Up })
}

/// Check that the node can serve requests
///
/// That takes a leader with a quorum, the users, and a vote. It does not take Redis: heartbeats go on without it.
#[utoipa::path(
    get, path = "/readyz",
    operation_id = "getReadiness", tag = "cluster",
    responses(
        (status = 200, body = Probe, description = "It can"),
        (status = 503, body = ErrorBody, description = "`QUORUM_UNAVAILABLE`, `COORDINATOR_TERMINATING`"),
    ),
)]
pub(super) async fn ready(State(app): State<Arc<App>>) -> Outcome {
    if app.closing.is_cancelled() {
        return Err(ApiError::new(ErrorCode::CoordinatorTerminating, "this node is shutting down"));
    }
    internal::catch_up(&app, 1, Instant::now() + bounds::HEALTH_PATIENCE).await?;
    // A rolling restart that waits for this must not stop the next node before this one's vote counts.
    let votes = |node: &Member| node.node_id == app.node_id && node.role != rsc_consensus::Role::Learner;
    if !app.raft.status().nodes.iter().any(votes) {
        return Err(ApiError::new(
            ErrorCode::QuorumUnavailable,
            "this node is catching up, and is not yet part of the quorum",
        ));
    }
    live().await
}
