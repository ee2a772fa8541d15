//! The leader's duty of keeping one voting data directory behind each node id.
//!
//! A node id is a *seat*. It holds a voter, a learner that will take the seat once it has caught up, or both.
//! All progress is in the membership, so a new leader carries on where the last one stopped.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use openraft::{ChangeMembers, Instant as _, Precondition};
use rsc_raft_store::{Peer, RaftId};
use tokio::time::{Instant, sleep, timeout};

use crate::config::{CAUGHT_UP_ENTRIES, CHANGE_TIMEOUT, LOOK_INTERVAL};
use crate::engine::{Engine, Metrics};
use crate::error::{CallError, ChangeError};
use crate::message::Hello;
use crate::status::leading;

type Change = ChangeMembers<RaftId, Peer>;

#[derive(Default, Clone, Copy)]
pub(crate) struct Seat {
    pub(crate) voter: Option<RaftId>,
    pub(crate) learner: Option<RaftId>,
}

/// The membership as the leader saw it at one moment. A change made through it fails if that has moved on.
pub(crate) struct Roster<'a> {
    engine: &'a Engine,
    metrics: Metrics,
    pub(crate) nodes: BTreeMap<RaftId, Peer>,
    /// In the middle of a change, the voters after it.
    pub(crate) voters: BTreeSet<RaftId>,
    pub(crate) seats: BTreeMap<u64, Seat>,
}

impl<'a> Roster<'a> {
    pub(crate) fn of(engine: &'a Engine) -> Result<Self, CallError> {
        let metrics = engine.metrics(|metrics| leading(metrics).map(|_| metrics.clone()));
        let metrics = metrics.ok_or(CallError::NotLeader)?;
        let membership = metrics.membership_config.membership();
        let nodes: BTreeMap<_, _> = membership.nodes().map(|(&id, peer)| (id, peer.clone())).collect();
        let voters = membership.get_joint_config().last().cloned().unwrap_or_default();
        let mut seats = BTreeMap::<u64, Seat>::new();
        for (&id, peer) in &nodes {
            let seat = seats.entry(peer.node_id).or_default();
            *(if voters.contains(&id) { &mut seat.voter } else { &mut seat.learner }) = Some(id);
        }
        Ok(Self { engine, metrics, nodes, voters, seats })
    }

    fn is_committed(&self) -> bool {
        self.metrics.membership_config == self.metrics.committed_membership_config
    }

    fn is_joint(&self) -> bool {
        self.metrics.membership_config.get_joint_config().len() > 1
    }

    /// Whether no change is under way.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_committed() && !self.is_joint()
    }

    /// Whether `id` has answered Raft within a lease.
    pub(crate) fn is_live(&self, id: RaftId) -> bool {
        let answered = self.metrics.heartbeat.as_ref().and_then(|times| *times.get(&id)?);
        id == self.engine.raft_id
            || answered.is_some_and(|at| at.elapsed() < self.engine.client.timings.election_max)
    }

    /// The last entry that `id` is known to hold.
    pub(crate) fn matched(&self, id: RaftId) -> Option<u64> {
        Some((*self.metrics.replication.as_ref()?.get(&id)?)?.index())
    }

    /// How many of the leader's entries `id` is not known to hold.
    pub(crate) fn lag(&self, id: RaftId) -> Option<u64> {
        Some(self.metrics.last_log_index?.saturating_sub(self.matched(id)?))
    }

    fn is_caught_up(&self, id: RaftId) -> bool {
        let joined = self.metrics.membership_config.log_id().map(|id| id.index());
        let near_end = self.metrics.last_log_index.map(|last| last.saturating_sub(CAUGHT_UP_ENTRIES));
        self.is_live(id) && self.matched(id) >= joined.max(near_end)
    }

    /// Those of `ids` that answer now. A heartbeat would not do: a node that died a moment ago still has one.
    pub(crate) async fn answering(&self, ids: &BTreeSet<RaftId>) -> BTreeSet<RaftId> {
        let answers = join_all(ids.iter().map(async |&id| {
            let answers = id == self.engine.raft_id
                || self.engine.client.hello(&self.nodes[&id]).await.is_ok_and(|hello| hello.raft_id == id);
            answers.then_some(id)
        }));
        answers.await.into_iter().flatten().collect()
    }

    /// Makes `voters` the voters, and drops those that no longer are, if a majority answers before and after.
    pub(crate) async fn set_voters(&self, voters: BTreeSet<RaftId>) -> Result<(), ChangeError> {
        let answering = self.answering(&(&voters | &self.voters)).await;
        for set in [&voters, &self.voters] {
            let silent: Vec<u64> = set.difference(&answering).map(|id| self.nodes[id].node_id).collect();
            if 2 * silent.len() >= set.len() {
                return Err(ChangeError::Refused(format!(
                    "the change would lose the quorum: of {} voters, nodes {silent:?} do not answer",
                    set.len()
                )));
            }
        }
        self.change(Change::ReplaceAllVoters(voters)).await
    }

    /// Puts the directory `id` in line for `peer`'s seat, in place of any learner there.
    pub(crate) async fn offer_seat(&self, id: RaftId, peer: Peer) -> Result<(), ChangeError> {
        let learner = self.seats.get(&peer.node_id).and_then(|seat| seat.learner);
        let displaced = learner.into_iter().filter(|&learner| learner != id).collect();
        // Giving a member a new URL is safe here, because calls are addressed to its directory.
        let seat = Change::SetNodes(BTreeMap::from([(id, peer)]));
        self.change(Change::Batch(vec![Change::RemoveNodes(displaced), seat])).await
    }

    pub(crate) async fn change(&self, change: Change) -> Result<(), ChangeError> {
        let unchanged = Precondition::LastMembershipLogId {
            last_membership_log_id: *self.metrics.membership_config.log_id(),
        };
        let changed = self.engine.raft.change_membership_if(change, false, [unchanged]);
        match timeout(CHANGE_TIMEOUT, changed).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(self.engine.write_error(error).await.into()),
            Err(_) => Err(CallError::TimedOut.into()),
        }
    }

    /// Makes at most one change.
    async fn improve(&self) -> Result<(), ChangeError> {
        let engine = self.engine;
        if !self.is_committed() {
            return Ok(());
        }
        if self.is_joint() {
            return self.change(Change::ReplaceAllVoters(self.voters.clone())).await;
        }
        // A cluster of one may be restarted on any address.
        let me = Peer { node_id: engine.node_id(), url: engine.url.clone() };
        if self.nodes.len() == 1 && self.nodes.get(&engine.raft_id) != Some(&me) {
            return self.offer_seat(engine.raft_id, me).await;
        }
        for (node_id, seat) in &self.seats {
            let Some(learner) = seat.learner.filter(|&learner| self.is_caught_up(learner)) else { continue };
            if seat.voter == Some(engine.raft_id) {
                return engine.pass_leadership(None, Instant::now() + CHANGE_TIMEOUT).await;
            }
            let others = self.voters.iter().copied().filter(|&voter| Some(voter) != seat.voter);
            self.set_voters(others.chain([learner]).collect()).await?;
            tracing::info!(peer = node_id, "node {node_id} has caught up and now votes");
            return Ok(());
        }
        Ok(())
    }

    /// A directory that answers for a silent seat, and that this cluster may take in unasked.
    async fn find_newcomer(&self) -> Option<(RaftId, Peer)> {
        let silent = self.seats.values().filter_map(|seat| seat.learner.or(seat.voter));
        let answers = join_all(silent.filter(|&id| !self.is_live(id)).map(async |id| {
            let peer = &self.nodes[&id];
            let hello = self.engine.client.hello(peer).await.ok()?;
            let fits = hello.raft_id != id
                && self.is_meant_for_us(&hello)
                && hello.program.formats.contains(&self.engine.format().await.ok()?);
            fits.then(|| (hello.raft_id, peer.clone()))
        }));
        answers.await.into_iter().flatten().next()
    }

    /// The address and the secret are not proof enough: a new cluster may have been given both.
    fn is_meant_for_us(&self, hello: &Hello) -> bool {
        let names =
            |peer: &Peer| peer.node_id != hello.node_id && hello.peers.get(&peer.node_id) == Some(&peer.url);
        match hello.cluster_id {
            None => hello.join || self.nodes.values().any(names),
            cluster_id => cluster_id == self.engine.cluster_id(),
        }
    }
}

/// Moves learners into their seats, for as long as the node runs.
pub(crate) async fn promote(engine: &Engine) -> ! {
    loop {
        sleep(LOOK_INTERVAL).await;
        let _one_change = engine.changing.lock().await;
        if let Ok(roster) = Roster::of(engine)
            && let Err(ChangeError::Refused(why)) = roster.improve().await
        {
            engine.client.warnings.warn(
                "promote",
                engine.node_id(),
                format_args!("a node cannot vote yet: {why}"),
            );
        }
    }
}

/// Takes in nodes that were wiped or never started, for as long as the node runs.
///
/// This is apart from [`promote`] because a dead host takes a whole timeout to not answer.
pub(crate) async fn admit(engine: &Engine) -> ! {
    loop {
        sleep(LOOK_INTERVAL).await;
        if let Ok(roster) = Roster::of(engine)
            && roster.is_settled()
            && let Some((id, peer)) = roster.find_newcomer().await
        {
            let node_id = peer.node_id;
            let _one_change = engine.changing.lock().await;
            if roster.offer_seat(id, peer).await.is_ok() {
                tracing::info!(
                    peer = node_id,
                    "node {node_id} has a new data directory, which is being filled"
                );
            }
        }
    }
}
