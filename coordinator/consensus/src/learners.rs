//! The leader's background tasks that keep one voting data directory behind each node id.
//!
//! [`admit`] adds a new directory as a learner, and [`promote`] makes it the voter once it has caught up. All
//! progress is in Raft's membership, so a new leader carries on where the last one stopped.

use futures_util::future::join_all;
use rsc_raft_store::{Peer, RaftId};
use tokio::time::{Instant, sleep};

use crate::engine::Engine;
use crate::error::ChangeError;
use crate::limits::{CHANGE_TIMEOUT, POLL_INTERVAL};
use crate::membership::{Change, Directories, MembershipView};
use crate::message::Hello;

impl MembershipView<'_> {
    /// Makes at most one change: ends a joint configuration, updates a URL, or promotes a learner.
    async fn advance(&self) -> Result<(), ChangeError> {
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
            return self.set_node(engine.raft_id, me).await;
        }
        for (node_id, directories) in &self.directories {
            let Some(learner) = directories.learner.filter(|&learner| self.is_caught_up(learner)) else {
                continue;
            };
            if directories.voter == Some(engine.raft_id) {
                return engine.transfer_leadership(None, Instant::now() + CHANGE_TIMEOUT).await;
            }
            let others = self.voters.iter().copied().filter(|&voter| Some(voter) != directories.voter);
            self.set_voters(others.chain([learner]).collect()).await?;
            tracing::info!(peer = node_id, "node {node_id} has caught up and now votes");
            return Ok(());
        }
        Ok(())
    }

    /// A new directory at the URL of a member that Raft cannot reach, if it may be admitted without an operator.
    async fn find_new_directory(&self) -> Option<(RaftId, Peer)> {
        let silent = self.directories.values().filter_map(Directories::newest);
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

    /// Whether the node was started for this cluster. Its URL and secret do not prove that: a new cluster may
    /// have been given both.
    fn is_meant_for_us(&self, hello: &Hello) -> bool {
        let names =
            |peer: &Peer| peer.node_id != hello.node_id && hello.peers.get(&peer.node_id) == Some(&peer.url);
        match hello.cluster_id {
            None => hello.join || self.nodes.values().any(names),
            cluster_id => cluster_id == self.engine.cluster_id(),
        }
    }
}

/// Makes learners voters once they have caught up, for as long as the node runs.
pub(crate) async fn promote(engine: &Engine) -> ! {
    loop {
        sleep(POLL_INTERVAL).await;
        let _one_change = engine.changing.lock().await;
        if let Ok(view) = MembershipView::of(engine)
            && let Err(ChangeError::Refused(why)) = view.advance().await
        {
            engine.client.warnings.warn(
                "promote",
                engine.node_id(),
                format_args!("a node cannot vote yet: {why}"),
            );
        }
    }
}

/// Admits nodes that were wiped or never started, for as long as the node runs.
///
/// This is separate from [`promote`], because each call to a dead host takes a whole timeout.
pub(crate) async fn admit(engine: &Engine) -> ! {
    loop {
        sleep(POLL_INTERVAL).await;
        if let Ok(view) = MembershipView::of(engine)
            && view.is_settled()
            && let Some((id, peer)) = view.find_new_directory().await
        {
            let node_id = peer.node_id;
            let _one_change = engine.changing.lock().await;
            if view.set_node(id, peer).await.is_ok() {
                tracing::info!(
                    peer = node_id,
                    "node {node_id} has a new data directory, which is being filled"
                );
            }
        }
    }
}
