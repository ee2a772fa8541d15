//! The coordinator's own nodes, and its backup. Each change ends the same however often it is asked for.

use rsc_consensus::{CallError, ChangeError, Role, common_format};
use rsc_protocol::http::{Cluster, Node, NodeChange, NodeHealth, NodeRole, Nodes};
use tokio::time::timeout;
use url::Url;

use super::context::LeaderContext;
use super::coordinator::Coordinator;
use crate::error::{Error, Result};
use crate::limits;
use crate::metadata::{BackupFile, backup};

fn role(role: Role) -> NodeRole {
    match role {
        Role::Leader => NodeRole::Leader,
        Role::Follower => NodeRole::Follower,
        Role::Learner => NodeRole::Learner,
    }
}

/// The cluster as this node sees it, which needs no quorum.
pub(crate) async fn local_view(coordinator: &Coordinator) -> Cluster {
    // Just after a start, a client would otherwise have to ask again what kind of Redis this is.
    drop(timeout(limits::MARGIN, coordinator.redis.watch().wait_for(Option::is_some)).await);
    let mut status = coordinator.raft.status();
    if !coordinator.raft.is_in_touch() {
        status.leader = None;
        for node in status.nodes.iter_mut().filter(|node| node.role == Role::Leader) {
            node.role = Role::Follower;
        }
    }
    let nodes = status.nodes.into_iter().map(|node| Node {
        node_id: node.node_id,
        url: node.url,
        role: role(node.role),
    });
    Cluster {
        cluster_id: status.cluster_id.map(|id| id.to_string()),
        node_id: status.node_id,
        leader_id: status.leader.map(|leader| leader.node_id),
        term: status.term,
        commit_index: status.commit_index,
        nodes: nodes.collect(),
        redis_cluster: coordinator.redis.is_cluster(),
    }
}

/// The nodes as the leader finds them now.
pub(crate) async fn nodes(cx: &LeaderContext) -> Result<Nodes> {
    cx.confirm_leadership().await?;
    let reports = cx.coordinator.raft.node_reports(cx.deadline).await?;
    let common_format = common_format(&reports);
    let nodes = reports.into_iter().map(|node| NodeHealth {
        node_id: node.member.node_id,
        url: node.member.url,
        role: role(node.member.role),
        lag: node.lag,
        release: node.program.as_ref().ok().map(|program| program.release.clone()),
        problem: node.program.err(),
    });
    Ok(Nodes { nodes: nodes.collect(), common_format })
}

fn role_of(cx: &LeaderContext, node_id: u64) -> Option<NodeRole> {
    cx.coordinator.raft.status().nodes.iter().find(|node| node.node_id == node_id).map(|node| role(node.role))
}

pub(crate) async fn add_node(cx: &LeaderContext, node_id: u64, url: &str) -> Result<NodeChange> {
    check_scheme(cx, node_id, url)?;
    joined(cx, node_id, cx.coordinator.raft.add_node(node_id, url, cx.deadline).await)
}

pub(crate) async fn replace_node(cx: &LeaderContext, node_id: u64, url: &str) -> Result<NodeChange> {
    check_scheme(cx, node_id, url)?;
    joined(cx, node_id, cx.coordinator.raft.replace_node(node_id, url, cx.deadline).await)
}

fn check_scheme(cx: &LeaderContext, node_id: u64, url: &str) -> Result<(), ChangeError> {
    if cx.coordinator.is_tls_only && Url::parse(url).is_ok_and(|url| url.scheme() == "http") {
        return Err(ChangeError::Refused(format!(
            "this cluster uses TLS, so node {node_id} needs an https:// URL; start it with --tls-cert and --tls-key"
        )));
    }
    Ok(())
}

/// Catching up can take longer than a request may. The node is then reported as a learner, and the leader goes on.
fn joined(cx: &LeaderContext, node_id: u64, result: Result<(), ChangeError>) -> Result<NodeChange> {
    let role = match (result, role_of(cx, node_id)) {
        (Ok(()), Some(NodeRole::Leader)) => NodeRole::Leader,
        (Ok(()), _) => NodeRole::Follower,
        (Err(ChangeError::Call(CallError::TimedOut)), Some(NodeRole::Learner))
            if cx.coordinator.raft.has_quorum() =>
        {
            NodeRole::Learner
        }
        (Err(error), _) => return Err(error.into()),
    };
    Ok(NodeChange { node_id, role: Some(role) })
}

pub(crate) async fn remove_node(cx: &LeaderContext, node_id: u64) -> Result<NodeChange> {
    cx.confirm_leadership().await?;
    match cx.coordinator.raft.remove_node(node_id, cx.deadline).await {
        // An earlier try of this request may have removed it.
        Err(ChangeError::Refused(_)) if role_of(cx, node_id).is_none() => {}
        result => result?,
    }
    Ok(NodeChange { node_id, role: None })
}

pub(crate) async fn transfer_leader(cx: &LeaderContext, node_id: u64) -> Result<NodeChange> {
    cx.confirm_leadership().await?;
    cx.coordinator.raft.transfer_to(node_id, cx.deadline).await?;
    Ok(NodeChange { node_id, role: Some(NodeRole::Leader) })
}

/// A backup with every change that was acknowledged before the call. It is made and `encode`d on a blocking thread.
pub(crate) async fn back_up<T: Send + 'static>(
    cx: &LeaderContext,
    encode: fn(&BackupFile) -> Result<T>,
) -> Result<T> {
    cx.confirm_leadership().await?;
    let coordinator = cx.coordinator.clone();
    let take = move || {
        let cluster_id = coordinator.cluster_id().ok_or_else(Error::no_quorum)?;
        encode(&backup::take(cluster_id, &coordinator.replica).map_err(Error::internal)?)
    };
    tokio::task::spawn_blocking(take).await.map_err(Error::internal)?
}
