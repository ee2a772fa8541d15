//! The leader's view of Raft's membership, and the changes that it can make: to the nodes, the voters or the leader.
//!
//! Operators name nodes by node id, while Raft knows each data directory by a random [`RaftId`]. So one node id has a
//! voter, a learner that will replace the voter once it has caught up, or both.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use openraft::{ChangeMembers, Instant as _, Precondition};
use rsc_raft_store::{Peer, RaftId};
use tokio::time::{Instant, timeout, timeout_at};

use crate::engine::Engine;
use crate::error::ChangeError::Refused;
use crate::error::{CallError, ChangeError};
use crate::limits::{CAUGHT_UP_ENTRIES, CHANGE_TIMEOUT};
use crate::status::{Metrics, leading};

pub(crate) type Change = ChangeMembers<RaftId, Peer>;

/// The data directories behind one node id.
#[derive(Default, Clone, Copy)]
pub(crate) struct Directories {
    pub(crate) voter: Option<RaftId>,
    pub(crate) learner: Option<RaftId>,
}

impl Directories {
    /// The directory that the node now runs on.
    pub(crate) fn newest(&self) -> Option<RaftId> {
        self.learner.or(self.voter)
    }
}

/// The membership as the leader saw it at one moment. A change made through it fails if the membership
/// has changed since.
pub(crate) struct MembershipView<'a> {
    pub(crate) engine: &'a Engine,
    metrics: Metrics,
    pub(crate) nodes: BTreeMap<RaftId, Peer>,
    /// In the middle of a change, the voters after it.
    pub(crate) voters: BTreeSet<RaftId>,
    /// By node id.
    pub(crate) directories: BTreeMap<u64, Directories>,
}

impl<'a> MembershipView<'a> {
    pub(crate) fn of(engine: &'a Engine) -> Result<Self, CallError> {
        let metrics = engine.metrics(|metrics| leading(metrics).map(|_| metrics.clone()));
        let metrics = metrics.ok_or(CallError::NotLeader)?;
        let membership = metrics.membership_config.membership();
        let nodes: BTreeMap<_, _> = membership.nodes().map(|(&id, peer)| (id, peer.clone())).collect();
        let voters = membership.get_joint_config().last().cloned().unwrap_or_default();
        let mut directories = BTreeMap::<u64, Directories>::new();
        for (&id, peer) in &nodes {
            let directories = directories.entry(peer.node_id).or_default();
            *(if voters.contains(&id) { &mut directories.voter } else { &mut directories.learner }) =
                Some(id);
        }
        Ok(Self { engine, metrics, nodes, voters, directories })
    }

    pub(crate) fn is_committed(&self) -> bool {
        self.metrics.membership_config == self.metrics.committed_membership_config
    }

    pub(crate) fn is_joint(&self) -> bool {
        self.metrics.membership_config.get_joint_config().len() > 1
    }

    /// Whether no change is under way.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_committed() && !self.is_joint()
    }

    /// Whether `id` has answered Raft within a leader lease.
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

    pub(crate) fn is_caught_up(&self, id: RaftId) -> bool {
        let joined = self.metrics.membership_config.log_id().map(|id| id.index());
        let near_end = self.metrics.last_log_index.map(|last| last.saturating_sub(CAUGHT_UP_ENTRIES));
        self.is_live(id) && self.matched(id) >= joined.max(near_end)
    }

    /// Those of `ids` that answer now. Raft's heartbeats would not do: they still show a node that has just died.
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
                return Err(Refused(format!(
                    "the change would lose the quorum: of {} voters, nodes {silent:?} do not answer",
                    set.len()
                )));
            }
        }
        self.change(Change::ReplaceAllVoters(voters)).await
    }

    /// Lists the directory `id` as `peer`, in place of any learner with that node id. A new one starts as a learner.
    pub(crate) async fn set_node(&self, id: RaftId, peer: Peer) -> Result<(), ChangeError> {
        let learner = self.directories.get(&peer.node_id).and_then(|directories| directories.learner);
        let displaced = learner.into_iter().filter(|&learner| learner != id).collect();
        // Giving a member a new URL is safe here, because calls are addressed to its directory.
        let set = Change::SetNodes(BTreeMap::from([(id, peer)]));
        self.change(Change::Batch(vec![Change::RemoveNodes(displaced), set])).await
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
}

pub(crate) fn unknown_node(node_id: u64) -> ChangeError {
    Refused(format!("the cluster has no node {node_id}"))
}

impl Engine {
    /// Makes node `to` the leader, or else the voter that is furthest along.
    pub(crate) async fn transfer_leadership(
        &self,
        to: Option<u64>,
        deadline: Instant,
    ) -> Result<(), ChangeError> {
        let view = MembershipView::of(self)?;
        let mut candidates: Vec<_> = match to {
            Some(node_id) if node_id == self.node_id() => return Ok(()),
            Some(node_id) => {
                let voter = view.directories.get(&node_id).ok_or_else(|| unknown_node(node_id))?.voter;
                vec![voter.ok_or_else(|| Refused(format!("node {node_id} does not vote yet")))?]
            }
            None => view.voters.iter().copied().filter(|&id| id != self.raft_id).collect(),
        };
        candidates.sort_by_key(|&id| std::cmp::Reverse((view.is_live(id), view.matched(id))));

        for id in candidates {
            // Writes pause until a transfer ends, so none is begun to a dead node.
            if view.answering(&[id].into()).await.is_empty() {
                continue;
            }
            self.give_up_leader_lease();
            if self.raft.trigger().transfer_leader(id).await.is_err() {
                return Err(CallError::from(self.stopped().await).into());
            }
            let mut status = self.status.subscribe();
            let moved = status.wait_for(|status| {
                let leader = status.leader.as_ref().map(|leader| leader.node_id);
                leader.is_some_and(|leader| leader != self.node_id() && to.is_none_or(|to| to == leader))
            });
            return timeout_at(deadline, moved).await.map(drop).map_err(|_| CallError::TimedOut.into());
        }
        Err(Refused(match to {
            Some(node_id) => format!("node {node_id} does not answer"),
            None => "no other voter answers".into(),
        }))
    }
}
