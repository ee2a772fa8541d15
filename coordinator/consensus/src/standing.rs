//! Tells a node that it was removed.
//!
//! The leader stops calling a node that it removes, and the node may be down at the time. So a node that
//! nobody calls asks the members that it knows of. Only a leader that a quorum has just confirmed says no.

use futures_util::future::join_all;
use openraft::ReadPolicy;
use rsc_raft_store::{Peer, RaftId};
use tokio::time::{sleep, timeout};

use crate::config::{CHANGE_TIMEOUT, STANDING_INTERVAL};
use crate::engine::Engine;
use crate::message::{Reply, Request};
use crate::seats::Roster;
use crate::status::leading;

/// Returns once the cluster has no place for this node.
pub(crate) async fn until_removed(engine: &Engine) {
    let mut me = Peer { node_id: engine.node_id(), url: engine.url.clone() };
    let mut was_denied = false;
    loop {
        sleep(STANDING_INTERVAL).await;
        let (leads, mut nodes) = engine.metrics(|metrics| {
            let nodes = metrics.membership_config.nodes().map(|(&id, peer)| (id, peer.clone()));
            (leading(metrics).is_some(), Vec::from_iter(nodes))
        });
        if let Some(own) = nodes.iter().position(|(id, _)| *id == engine.raft_id) {
            me = nodes.swap_remove(own).1;
        }
        if engine.was_called_within(STANDING_INTERVAL) || leads {
            was_denied = false;
            continue;
        }
        let request = Request::Standing(engine.raft_id, me.clone());
        let answers =
            join_all(nodes.iter().map(|(_, peer)| engine.client.call(&peer.url, None, &request))).await;
        let denied = answers.iter().any(|answer| matches!(answer, Ok(Reply::Removed(true))));
        // Twice, since a node that is being added is off the list for a moment if the leader changes.
        if denied && was_denied {
            return;
        }
        was_denied = denied;
    }
}

/// Whether the directory `id`, last listed as `peer`, is certain to have no place here.
pub(crate) async fn is_removed(engine: &Engine, id: RaftId, peer: &Peer) -> bool {
    // A directory at the address of its seat was only mislaid, and will be taken back.
    let has_place = |roster: &Roster| roster.nodes.iter().any(|(&other, seat)| other == id || seat == peer);
    let is_out = || Roster::of(engine).is_ok_and(|roster| roster.is_settled() && !has_place(&roster));
    is_out()
        && matches!(
            timeout(CHANGE_TIMEOUT, engine.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await,
            Ok(Ok(_))
        )
        && is_out()
}
