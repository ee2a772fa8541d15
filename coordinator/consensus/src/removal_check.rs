//! Lets a node find out that it was removed from the cluster.
//!
//! The leader stops calling a node that it removes, and the node may be down at the time. So a node that no leader
//! calls asks the members that it knows of. Only a leader that a quorum has just confirmed answers "removed".

use futures_util::future::join_all;
use openraft::ReadPolicy;
use rsc_raft_store::{Peer, RaftId};
use tokio::time::{sleep, timeout};

use crate::engine::Engine;
use crate::limits::{CHANGE_TIMEOUT, REMOVAL_CHECK_INTERVAL};
use crate::membership::MembershipView;
use crate::message::{Reply, Request};
use crate::status::leading;

/// Returns once this node is certain that it was removed.
pub(crate) async fn until_removed(engine: &Engine) {
    let mut me = Peer { node_id: engine.node_id(), url: engine.url.clone() };
    let mut was_removed = false;
    loop {
        sleep(REMOVAL_CHECK_INTERVAL).await;
        let (leads, mut nodes) = engine.metrics(|metrics| {
            let nodes = metrics.membership_config.nodes().map(|(&id, peer)| (id, peer.clone()));
            (leading(metrics).is_some(), Vec::from_iter(nodes))
        });
        if let Some(own) = nodes.iter().position(|(id, _)| *id == engine.raft_id) {
            me = nodes.swap_remove(own).1;
        }
        if engine.leader_called_within(REMOVAL_CHECK_INTERVAL) || leads {
            was_removed = false;
            continue;
        }
        let request = Request::IsRemoved(engine.raft_id, me.clone());
        let answers =
            join_all(nodes.iter().map(|(_, peer)| engine.client.call(&peer.url, None, &request))).await;
        let removed = answers.iter().any(|answer| matches!(answer, Ok(Reply::Removed(true))));
        // It takes two answers in a row: if the leader changes, a node that is being added is unlisted for a moment.
        if removed && was_removed {
            return;
        }
        was_removed = removed;
    }
}

/// Whether the directory `id`, last listed as `peer`, is certain to have been removed.
pub(crate) async fn is_removed(engine: &Engine, id: RaftId, peer: &Peer) -> bool {
    // A directory at the URL of its node id was only moved aside for a while, and will be admitted again.
    let is_member =
        |view: &MembershipView| view.nodes.iter().any(|(&other, listed)| other == id || listed == peer);
    let is_out = || MembershipView::of(engine).is_ok_and(|view| view.is_settled() && !is_member(&view));
    is_out()
        && matches!(
            timeout(CHANGE_TIMEOUT, engine.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await,
            Ok(Ok(_))
        )
        && is_out()
}
