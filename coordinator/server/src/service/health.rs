//! Judges the health of Redis and of the leader's tasks, as one node sees them.

use jiff::Timestamp;
use rsc_consensus::Member;
use rsc_core::State;
use rsc_protocol::StreamName;
use rsc_protocol::http::{Condition, ErrorCode, Health, LossEvent};
use rsc_redis::Topology;

use super::caller::Caller;
use super::coordinator::Coordinator;
use crate::error::{Error, Result};
use crate::leader::LeaderReport;
use crate::limits;

/// `report` is the leader's. Streams and hosts are named only to a caller who is a user.
pub(crate) fn check(coordinator: &Coordinator, caller: &Caller, report: Result<LeaderReport>) -> Health {
    let trusted = caller.user.is_some();

    let mut problems = Vec::new();
    let of_streams = |streams: &[(StreamName, String)]| {
        let shown =
            streams.iter().filter(|(stream, _)| caller.may_read(stream)).take(limits::LISTED_PROBLEMS);
        Vec::from_iter(shown.map(|(stream, cause)| format!("stream `{stream}`: {cause}")))
    };
    let probe = coordinator.redis.latest();
    let redis = match &probe {
        Some(Ok(topology)) => {
            for primary in &topology.primaries {
                let (at, policy) = (&primary.address, &primary.eviction_policy);
                if primary.may_evict_any_key() {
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
            let short = short_of_replicas(&coordinator.replica.metadata().state, topology);
            problems.extend(of_streams(&short));
            let takes_writes = topology.primaries.iter().all(|primary| primary.write_refusal.is_none());
            if takes_writes && short.is_empty() { Condition::Up } else { Condition::Degraded }
        }
        failed => {
            problems.extend(failed.iter().filter_map(|found| found.as_ref().err()).map(ToString::to_string));
            Condition::Down
        }
    };
    let (tasks, losses) = match report {
        Ok(report) => {
            problems.extend(of_streams(&report.problems));
            problems.extend(of_streams(&report.warnings));
            (if report.problems.is_empty() { Condition::Up } else { Condition::Degraded }, report.losses)
        }
        Err(_) => {
            problems.push("no leader with a quorum of coordinator nodes answered".into());
            (Condition::Down, coordinator.replica.metadata().state.losses().to_vec())
        }
    };
    let loss_count = losses.last().map_or(0, |loss| loss.number);
    let losses = Vec::from_iter(losses.into_iter().filter_map(|loss| {
        // The cause names a key of the first stream, which the caller may not be allowed to know of.
        let (stream_prefix, cause) = match caller.may_read(&loss.stream) {
            true => (loss.stream, loss.cause),
            false => (loss.other_streams.into_iter().find(|it| caller.may_read(it))?, "it lost data".into()),
        };
        let found_at = Timestamp::from_millisecond(loss.at_ms).unwrap_or_default();
        Some(LossEvent { number: loss.number, found_at, stream_prefix, cause })
    }));
    Health {
        status: if tasks == Condition::Up && redis != Condition::Up { Condition::Degraded } else { tasks },
        coordinator_id: coordinator.node_id.to_string(),
        redis,
        r#loop: tasks,
        loss_count,
        problems: trusted.then_some(problems),
        losses: trusted.then_some(losses),
    }
}

/// The streams whose `minReplicas` one of their primaries cannot meet, each with the reason.
pub(crate) fn short_of_replicas(state: &State, redis: &Topology) -> Vec<(StreamName, String)> {
    let problems = state.streams().streams.into_iter().filter_map(|stream| {
        let (name, wanted) = (&stream.stream_prefix, stream.settings.replicas());
        redis.primaries.iter().find_map(|primary| primary.cannot_confirm(wanted))?;
        let cause = state.routing(name, None).ok()?.shards.iter().find_map(|shard| {
            redis.primaries.get(redis.slots.primary_of(shard.redis_slot)?)?.cannot_confirm(wanted)
        })?;
        Some((name.clone(), format!("sends cannot finish, as its minReplicas is {wanted} and {cause}")))
    });
    problems.collect()
}

/// Fails while this node is a learner. A rolling restart that waits for readiness must not stop the next node before
/// this one's vote counts.
pub(crate) fn check_votes(coordinator: &Coordinator) -> Result<()> {
    let votes =
        |node: &Member| node.node_id == coordinator.node_id && node.role != rsc_consensus::Role::Learner;
    if !coordinator.raft.status().nodes.iter().any(votes) {
        return Err(Error::new(
            ErrorCode::QuorumUnavailable,
            "this node is catching up, and is not yet part of the quorum",
        ));
    }
    Ok(())
}
