//! Elects a new leader before the election timers run out, if the last one's process is gone.
//!
//! A follower has *lost* its leader once both of these hold, and until that leader calls again:
//!
//! - The leader has been silent for longer than it trusts its lease. So an early vote never overlaps a lease read,
//!   and a leader whose calls still arrive, as while a proxy in front of it restarts, is never lost.
//! - Its port refuses connections, or the node there says that it no longer leads. A busy, frozen or unreachable
//!   leader does neither, and is left to the timers.
//!
//! One follower stands once a quorum has lost the same leader. That takes the place of the pre-vote, which openraft
//! refuses for the whole of its own, longer lease. Each voter checks for itself before it votes within that lease.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{Fatal, RaftError};
use openraft::metrics::RaftServerMetrics;
use openraft::raft::{VoteRequest, VoteResponse};
use rsc_raft_store::{LogId, Peer, RaftId, Types, Vote};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::engine::Engine;
use crate::limits::{LEADER_PROBE_BACKOFF, LEADER_PROBES};
use crate::message::{Reply, Request};

/// The leader that this node follows as a voter.
#[derive(PartialEq)]
struct Leader {
    vote: Vote,
    raft_id: RaftId,
    peer: Peer,
}

impl Leader {
    fn of(metrics: &RaftServerMetrics<Types>) -> Option<Self> {
        let membership = metrics.membership_config.membership();
        let raft_id = metrics.current_leader.filter(|&id| id != metrics.id)?;
        let peer = membership.get_node(&raft_id)?.clone();
        membership.voter_ids().any(|id| id == metrics.id).then_some(Self {
            vote: metrics.vote,
            raft_id,
            peer,
        })
    }
}

/// Watches each leader in turn, until Raft stops.
pub(crate) async fn watch_leaders(engine: &Engine) {
    let mut metrics = engine.raft.server_metrics();
    loop {
        let leader = Leader::of(&metrics.borrow_watched());
        let watched = async {
            match &leader {
                Some(leader) => watch(engine, leader).await,
                None => std::future::pending().await,
            }
        };
        let replaced = async {
            while metrics.changed().await.is_ok() {
                if Leader::of(&metrics.borrow_watched()) != leader {
                    return true;
                }
            }
            false
        };
        tokio::select! {
            biased;
            is_running = replaced => if !is_running { return },
            never = watched => match never {},
        }
    }
}

async fn watch(engine: &Engine, leader: &Leader) -> Infallible {
    let silence = allowed_silence(engine, leader).await;
    loop {
        let called = engine.last_leader_call();
        // Before a restart, this node may have answered a call.
        sleep_until(called.unwrap_or(engine.started) + silence).await;
        let is_silent = || engine.last_leader_call() == called;
        let (mut backoff, mut probes, mut is_lost) = (LEADER_PROBE_BACKOFF, 0..LEADER_PROBES, false);
        while is_silent() {
            if !is_lost && probes.next().is_some() && is_gone(engine, leader, silence).await {
                let mut lost = engine.lost_leader.lock().await;
                is_lost = is_silent();
                *lost = is_lost.then_some(leader.vote);
            }
            if is_lost && should_stand(engine, leader, silence).await {
                stand(engine, leader).await;
            }
            // In steps, so that a call and the silence after it cannot both pass unnoticed.
            let pause = Instant::now() + backoff.next_delay();
            while is_silent() && Instant::now() < pause {
                sleep_until(pause.min(Instant::now() + silence)).await;
            }
        }
    }
}

/// The leader says how long it may be silent, as nodes' timings can differ. One of release 0.1.0 never does: it trusts
/// its lease for nearly as long as the timers wait.
async fn allowed_silence(engine: &Engine, leader: &Leader) -> Duration {
    let (request, mut backoff) = (Request::StillLeads(leader.vote), LEADER_PROBE_BACKOFF);
    loop {
        match engine.client.call(&leader.peer.url, Some(leader.raft_id), &request).await {
            Ok(Reply::StillLeads(Some(silence))) => return silence,
            _ => sleep(backoff.next_delay()).await,
        }
    }
}

async fn is_gone(engine: &Engine, leader: &Leader, patience: Duration) -> bool {
    let request = Request::StillLeads(leader.vote);
    match timeout(patience, engine.client.call(&leader.peer.url, Some(leader.raft_id), &request)).await {
        Ok(Ok(reply)) => matches!(reply, Reply::StillLeads(None)),
        Ok(Err(why)) => why.connection_refused,
        Err(_) => false,
    }
}

/// Whether a quorum has lost the leader, and this node has the longest log among them. Ids break a tie, so that they
/// do not all stand at once.
async fn should_stand(engine: &Engine, leader: &Leader, patience: Duration) -> bool {
    let Some(own_log) = log_if_lost(engine, leader.vote).await else { return false };
    let stored = engine.metrics(|metrics| metrics.membership_config.clone());
    let (membership, request) = (stored.membership(), Request::HasLostLeader(leader.vote));
    let others = membership.voter_ids().filter(|id| ![engine.raft_id, leader.raft_id].contains(id));
    let answers = others.map(async |id| {
        let call = engine.client.call(&membership.get_node(&id)?.url, Some(id), &request);
        match timeout(patience, call).await {
            Ok(Ok(Reply::HasLostLeader(log))) => Some((id, log?)),
            _ => None,
        }
    });
    let mut logs = BTreeMap::from_iter(join_all(answers).await.into_iter().flatten());
    logs.insert(engine.raft_id, own_log);
    let has_quorum = (membership.get_joint_config().iter())
        .all(|voters| 2 * voters.iter().filter(|id| logs.contains_key(id)).count() > voters.len());
    has_quorum && logs.iter().all(|(&id, &log)| (log, id) <= (own_log, engine.raft_id))
}

async fn stand(engine: &Engine, leader: &Leader) {
    let mut lost = engine.lost_leader.lock().await;
    if lost.take_if(|vote| *vote == leader.vote).is_some() {
        tracing::info!("a quorum finds that node {} is gone, so this node stands early", leader.peer.node_id);
        drop(engine.raft.trigger().elect(false).await);
    }
}

/// If this node still leads under `vote`, the silence after which it no longer trusts its lease.
pub(crate) async fn still_leads(engine: &Engine, vote: Vote) -> Result<Option<Duration>, Fatal<Types>> {
    // A restarted leader holds its old vote as not committed, which is another vote.
    let leads = engine.raft.with_raft_state(move |state| *state.vote_ref() == vote).await?;
    Ok(leads.then(|| engine.client.timings.allowed_silence()))
}

/// The end of this node's log, if it has lost the leader of `vote` and would stand in its place.
pub(crate) async fn log_if_lost(engine: &Engine, vote: Vote) -> Option<Option<LogId>> {
    let is_lost = *engine.lost_leader.lock().await == Some(vote);
    (is_lost && !engine.is_leaving()).then(|| engine.raft.data_metrics().borrow_watched().last_log)
}

/// Answers a candidate, and sets aside the lease of a leader that this node has lost.
///
/// openraft does that for a candidate that the leader has named as its successor, so this marks the request as such.
/// Its other way, to turn the lease off, lasts for the whole term, even if the leader calls again.
pub(crate) async fn vote(
    engine: &Engine,
    mut request: VoteRequest<Types>,
) -> Result<VoteResponse<Types>, RaftError<Types>> {
    let mut lost = engine.lost_leader.lock().await;
    request.leadership_transfer_from = request.leadership_transfer_from.or(*lost);
    let response = engine.raft.vote(request).await?;
    lost.take_if(|_| response.vote_granted);
    Ok(response)
}
