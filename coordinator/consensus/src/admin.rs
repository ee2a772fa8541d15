//! The changes of membership and format that are asked of the leader. None is made unless a quorum would be left.

use openraft::ChangeMembers;
use rsc_raft_store::{Payload, Peer};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep};

use crate::config::normal_url;
use crate::engine::Engine;
use crate::error::ChangeError::Refused;
use crate::error::{CallError, ChangeError};
use crate::limits::{MAX_NODES, POLL_INTERVAL};
use crate::membership::{Directories, MembershipView, unknown_node};
use crate::report::NodeReport;

/// Whether a node id is expected to be new to the cluster, or in it already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AddOrReplace {
    Add,
    Replace,
}

impl Engine {
    /// Takes the lock on membership changes, once no change is under way.
    async fn settled_membership(&self) -> Result<(MembershipView<'_>, MutexGuard<'_, ()>), CallError> {
        loop {
            let lock = self.changing.lock().await;
            let view = MembershipView::of(self)?;
            if view.is_settled() {
                return Ok((view, lock));
            }
            drop(lock);
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Admits the node that listens at `url`, and waits until it votes.
    pub(crate) async fn admit_node(
        &self,
        admission: AddOrReplace,
        node_id: u64,
        url: &str,
    ) -> Result<(), ChangeError> {
        let peer = Peer { node_id, url: normal_url(node_id, url).map_err(Refused)? };
        let url = &peer.url;
        let (view, lock) = self.settled_membership().await?;
        let holder = view.directories.get(&node_id).and_then(Directories::newest);
        match (admission, holder.map(|id| &view.nodes[&id].url)) {
            (AddOrReplace::Replace, None) => return Err(unknown_node(node_id)),
            (AddOrReplace::Add, Some(other)) if other != url => {
                return Err(Refused(format!("node {node_id} is already at {other}; replace it instead")));
            }
            (AddOrReplace::Add, None) if view.directories.len() >= MAX_NODES => {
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
        if holder != Some(id) || view.nodes.get(&id) != Some(&peer) {
            view.set_node(id, peer).await?;
        }
        drop(lock);

        loop {
            let view = MembershipView::of(self)?;
            if view.is_settled() && view.voters.contains(&id) {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub(crate) async fn remove_node(&self, node_id: u64, deadline: Instant) -> Result<(), ChangeError> {
        loop {
            let (view, _lock) = self.settled_membership().await?;
            let directories = view.directories.get(&node_id).ok_or_else(|| unknown_node(node_id))?;
            if let Some(learner) = directories.learner {
                view.change(ChangeMembers::RemoveNodes([learner].into())).await?;
                if directories.voter.is_none() {
                    return Ok(());
                }
            } else if view.voters.len() == 1 {
                return Err(Refused(format!("node {node_id} is the only voter")));
            } else if directories.voter == Some(self.raft_id) {
                // A leader that removed itself would go on leading a cluster that it is not part of.
                self.transfer_leadership(None, deadline).await?;
                return Err(CallError::NotLeader.into());
            } else {
                let others = view.voters.iter().copied().filter(|&voter| Some(voter) != directories.voter);
                return view.set_voters(others.collect()).await;
            }
        }
    }

    /// Commits `command` if every node can apply `format`, and no node was admitted since they said so.
    pub(crate) async fn switch_format(&self, format: u32, command: Payload) -> Result<(), ChangeError> {
        // Asked without the lock, which a dead host would hold up for a whole timeout.
        let asked = MembershipView::of(self)?.nodes;
        for NodeReport { member, program, .. } in self.node_reports().await? {
            let node_id = member.node_id;
            let program = program.map_err(|why| Refused(format!("node {node_id} does not answer: {why}")))?;
            if !program.formats.contains(&format) {
                return Err(Refused(format!("node {node_id} runs release {}", program.release)));
            }
        }
        let _lock = self.changing.lock().await;
        if !MembershipView::of(self)?.nodes.keys().all(|id| asked.contains_key(id)) {
            return Err(Refused("a node is being taken in".into()));
        }
        match self.raft.client_write(command).await {
            Ok(_) => Ok(()),
            Err(error) => Err(self.write_error(error).await.into()),
        }
    }
}
