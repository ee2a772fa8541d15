//! The changes that an operator asks of the leader. None is made unless a quorum would be left.

use openraft::ChangeMembers;
use rsc_raft_store::{Payload, Peer};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep, timeout_at};

use crate::config::{LOOK_INTERVAL, MAX_NODES, normal_url};
use crate::engine::Engine;
use crate::error::ChangeError::Refused;
use crate::error::{CallError, ChangeError};
use crate::seats::Roster;
use crate::survey::NodeReport;

/// Whether a node id is expected to have a seat already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Seating {
    Add,
    Replace,
}

fn unknown(node_id: u64) -> ChangeError {
    Refused(format!("the cluster has no node {node_id}"))
}

impl Engine {
    /// Waits for its turn, and for the last change to end.
    async fn settled_roster(&self) -> Result<(Roster<'_>, MutexGuard<'_, ()>), CallError> {
        loop {
            let turn = self.changing.lock().await;
            let roster = Roster::of(self)?;
            if roster.is_settled() {
                return Ok((roster, turn));
            }
            drop(turn);
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// Gives a seat to the node that listens at `url`, and waits until it votes.
    pub(crate) async fn seat_node(
        &self,
        seating: Seating,
        node_id: u64,
        url: &str,
    ) -> Result<(), ChangeError> {
        let peer = Peer { node_id, url: normal_url(node_id, url).map_err(Refused)? };
        let url = &peer.url;
        let (roster, turn) = self.settled_roster().await?;
        let holder = roster.seats.get(&node_id).and_then(|seat| seat.learner.or(seat.voter));
        match (seating, holder.map(|id| &roster.nodes[&id].url)) {
            (Seating::Replace, None) => return Err(unknown(node_id)),
            (Seating::Add, Some(other)) if other != url => {
                return Err(Refused(format!("node {node_id} is already at {other}; replace it instead")));
            }
            (Seating::Add, None) if roster.seats.len() >= MAX_NODES => {
                return Err(Refused(format!("a cluster has at most {MAX_NODES} nodes")));
            }
            _ => {}
        }
        let hello = self.client.hello(&peer).await;
        let hello = hello.map_err(|why| Refused(format!("cannot reach node {node_id} at {url}: {why}")))?;
        if hello.cluster_id.is_some_and(|id| Some(id) != self.cluster_id()) {
            return Err(Refused(format!(
                "node {node_id} at {url} belongs to another cluster; start it to join, with an empty data directory"
            )));
        }
        let format = self.format().await?;
        if !hello.program.formats.contains(&format) {
            return Err(Refused(format!(
                "node {node_id} can apply formats {:?}, and the cluster uses format {format}; run the leader's release there",
                hello.program.formats
            )));
        }
        let id = hello.raft_id;
        if holder != Some(id) || roster.nodes.get(&id) != Some(&peer) {
            roster.offer_seat(id, peer).await?;
        }
        drop(turn);

        loop {
            let roster = Roster::of(self)?;
            if roster.is_settled() && roster.voters.contains(&id) {
                return Ok(());
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    pub(crate) async fn remove_node(&self, node_id: u64, deadline: Instant) -> Result<(), ChangeError> {
        loop {
            let (roster, _turn) = self.settled_roster().await?;
            let seat = roster.seats.get(&node_id).ok_or_else(|| unknown(node_id))?;
            if let Some(learner) = seat.learner {
                roster.change(ChangeMembers::RemoveNodes([learner].into())).await?;
                if seat.voter.is_none() {
                    return Ok(());
                }
            } else if roster.voters.len() == 1 {
                return Err(Refused(format!("node {node_id} is the only voter")));
            } else if seat.voter == Some(self.raft_id) {
                // A leader that removed itself would go on leading a cluster that it is not part of.
                self.pass_leadership(None, deadline).await?;
                return Err(CallError::NotLeader.into());
            } else {
                let others = roster.voters.iter().copied().filter(|&voter| Some(voter) != seat.voter);
                return roster.set_voters(others.collect()).await;
            }
        }
    }

    /// Commits `command` if every node can apply `format`, and no node was taken in since they said so.
    pub(crate) async fn switch_format(&self, format: u32, command: Payload) -> Result<(), ChangeError> {
        // Asked without the turn, which a dead host would hold for a whole timeout.
        let asked = Roster::of(self)?.nodes;
        for NodeReport { member, program, .. } in self.survey().await? {
            let node_id = member.node_id;
            let program = program.map_err(|why| Refused(format!("node {node_id} does not answer: {why}")))?;
            if !program.formats.contains(&format) {
                return Err(Refused(format!("node {node_id} runs release {}", program.release)));
            }
        }
        let _turn = self.changing.lock().await;
        if !Roster::of(self)?.nodes.keys().all(|id| asked.contains_key(id)) {
            return Err(Refused("a node is being taken in".into()));
        }
        match self.raft.client_write(command).await {
            Ok(_) => Ok(()),
            Err(error) => Err(self.write_error(error).await.into()),
        }
    }

    /// Makes node `to` the leader, or else the voter that is furthest along.
    pub(crate) async fn pass_leadership(
        &self,
        to: Option<u64>,
        deadline: Instant,
    ) -> Result<(), ChangeError> {
        let roster = Roster::of(self)?;
        let mut candidates: Vec<_> = match to {
            Some(node_id) if node_id == self.node_id() => return Ok(()),
            Some(node_id) => {
                let voter = roster.seats.get(&node_id).ok_or_else(|| unknown(node_id))?.voter;
                vec![voter.ok_or_else(|| Refused(format!("node {node_id} does not vote yet")))?]
            }
            None => roster.voters.iter().copied().filter(|&id| id != self.raft_id).collect(),
        };
        candidates.sort_by_key(|&id| std::cmp::Reverse((roster.is_live(id), roster.matched(id))));

        for id in candidates {
            // Writes pause until a transfer ends, so none is begun toward a dead node.
            if roster.answering(&[id].into()).await.is_empty() {
                continue;
            }
            self.give_up_lease();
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
