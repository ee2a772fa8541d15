//! One node's view of the cluster, in the operator's terms.

use std::collections::BTreeMap;

use openraft::{RaftMetrics, ServerState};
use rsc_raft_store::{Peer, Types};
use uuid::Uuid;

pub(crate) type Metrics = RaftMetrics<Types>;

/// One node's view of the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Status {
    /// The cluster's id, once this node belongs to one.
    pub cluster_id: Option<Uuid>,
    /// This node.
    pub node_id: u64,
    /// The leader that this node last heard of. It may be this node, and it may be dead.
    pub leader: Option<Member>,
    /// The Raft term.
    pub term: u64,
    /// The last entry that this node knows to be committed.
    pub commit_index: u64,
    /// Every node, once, by id.
    pub nodes: Vec<Member>,
    /// The term in which this node leads, set once it has applied every entry of earlier leaders. A node never
    /// leads twice in one term, but it may follow another node as leader within one.
    ///
    /// It does not prove that the node still leads: [`Node::confirm_leadership`](crate::Node::confirm_leadership) does.
    pub leading: Option<u64>,
}

/// A node of the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// The id that its operator gave it.
    pub node_id: u64,
    /// Where it listens, with no slash at the end.
    pub url: String,
    /// What it does.
    pub role: Role,
}

/// What a node does in the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It orders and replicates the commands.
    Leader,
    /// It votes and keeps a copy.
    Follower,
    /// It does not vote yet: it is catching up, or has never been started.
    Learner,
}

impl Status {
    pub(crate) fn of(node_id: u64, cluster_id: Option<Uuid>, metrics: &Metrics) -> Self {
        let membership = metrics.membership_config.membership();
        let member = |peer: &Peer, role| Member { node_id: peer.node_id, url: peer.url.clone(), role };
        // A restarted leader still holds a vote that names itself.
        let leader = metrics
            .current_leader
            .filter(|&id| id != metrics.id || metrics.state == ServerState::Leader)
            .and_then(|id| membership.get_node(&id))
            .map(|peer| member(peer, Role::Leader));

        // Until its promotion is committed, a node's vote cannot stand in for another's, so it shows as a
        // learner. A node that is being replaced is in the membership twice, and shows as its successor.
        let committed = metrics.committed_membership_config.get_joint_config();
        let votes =
            |id| membership.get_joint_config().iter().chain(committed).all(|voters| voters.contains(id));
        let (voters, learners): (Vec<_>, Vec<_>) = membership.nodes().partition(|&(id, _)| votes(id));
        let nodes: BTreeMap<u64, Member> = (voters.into_iter().map(|(_, peer)| member(peer, Role::Follower)))
            .chain(learners.into_iter().map(|(_, peer)| member(peer, Role::Learner)))
            .chain(leader.clone())
            .map(|member| (member.node_id, member))
            .collect();

        Self {
            cluster_id,
            node_id,
            leader,
            term: metrics.current_term,
            commit_index: metrics.local_committed.map_or(0, |id| id.index()),
            nodes: nodes.into_values().collect(),
            leading: leading(metrics),
        }
    }
}

/// See [`Status::leading`]. A leader starts its term with a blank entry. Once it has applied any entry of its own,
/// it has applied all of earlier terms.
pub(crate) fn leading(metrics: &Metrics) -> Option<u64> {
    let applied_own = metrics.last_applied.is_some_and(|id| id.leader_id == metrics.vote.leader_id);
    (metrics.running_state.is_ok() && metrics.state == ServerState::Leader && applied_own)
        .then_some(metrics.current_term)
}
