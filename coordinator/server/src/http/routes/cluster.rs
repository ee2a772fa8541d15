//! The coordinator's own nodes, and its backup.

use axum::http::StatusCode;
use rsc_protocol::http::{Backup, Cluster, NodeAddress, NodeChange, NodeRole, Nodes};

use crate::error::{Error, Result};
use crate::http::auth::{Admin, Reader, SignedIn};
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::service;

fn node_id(req: &ApiRequest) -> Result<u64> {
    req.param("nodeId")?.parse().map_err(|_| Error::invalid("nodeId must be a whole number"))
}

/// Get this node's view of the cluster
#[utoipa::path(
    get, path = "/cluster", operation_id = "getCluster", tag = "cluster",
    responses((status = 200, body = Cluster, description = "The view, which may be out of date")),
)]
pub(super) async fn get(SignedIn(req): SignedIn) -> Result<Reply> {
    Reply::ok(&service::cluster::local_view(&req.app.coordinator).await)
}

/// List the nodes as the leader finds them
#[utoipa::path(
    get, path = "/cluster/nodes", operation_id = "listNodes", tag = "cluster",
    responses((status = 200, body = Nodes, description = "Who answers the leader now, and how far behind each is")),
)]
pub(super) async fn list_nodes(Reader(req): Reader) -> Result<Reply> {
    req.at_leader(async |cx| Reply::ok(&service::cluster::nodes(&cx).await?)).await
}

fn joined(change: NodeChange) -> Result<Reply> {
    let is_catching_up = change.role == Some(NodeRole::Learner);
    Reply::json(if is_catching_up { StatusCode::ACCEPTED } else { StatusCode::OK }, &change)
}

/// Add a node
///
/// It must be running, with `--join` and an empty data directory. It is a learner until it has caught up.
#[utoipa::path(
    post, path = "/cluster/nodes/{nodeId}", operation_id = "addNode", tag = "cluster",
    request_body = NodeAddress,
    responses(
        (status = 200, body = NodeChange, description = "It votes"),
        (status = 202, body = NodeChange, description = "It is still catching up; ask again to wait"),
        (status = 409, description = "`NODE_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn add_node(Admin(req): Admin) -> Result<Reply> {
    let (id, NodeAddress { url }) = (node_id(&req)?, req.json()?);
    req.at_leader(async |cx| joined(service::cluster::add_node(&cx, id, &url).await?)).await
}

/// Replace a node
///
/// The node at `url` takes the id over, with an empty data directory or the old one.
#[utoipa::path(
    put, path = "/cluster/nodes/{nodeId}", operation_id = "replaceNode", tag = "cluster",
    request_body = NodeAddress,
    responses(
        (status = 200, body = NodeChange, description = "It votes"),
        (status = 202, body = NodeChange, description = "It is still catching up; ask again to wait"),
        (status = 409, description = "`NODE_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn replace_node(Admin(req): Admin) -> Result<Reply> {
    let (id, NodeAddress { url }) = (node_id(&req)?, req.json()?);
    req.at_leader(async |cx| joined(service::cluster::replace_node(&cx, id, &url).await?)).await
}

/// Remove a node
///
/// A leader hands over first. The removed node exits by itself.
#[utoipa::path(
    delete, path = "/cluster/nodes/{nodeId}", operation_id = "removeNode", tag = "cluster",
    responses(
        (status = 200, body = NodeChange, description = "The cluster has no such node now, whether or not it had"),
        (status = 409, description = "`NODE_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn remove_node(Admin(req): Admin) -> Result<Reply> {
    let id = node_id(&req)?;
    req.at_leader(async |cx| Reply::ok(&service::cluster::remove_node(&cx, id).await?)).await
}

/// Make a node the leader
#[utoipa::path(
    post, path = "/cluster/nodes/{nodeId}/lead", operation_id = "transferLeader", tag = "cluster",
    responses(
        (status = 200, body = NodeChange, description = "It leads"),
        (status = 409, description = "`NODE_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn transfer_leader(Admin(req): Admin) -> Result<Reply> {
    let id = node_id(&req)?;
    req.at_leader(async |cx| Reply::ok(&service::cluster::transfer_leader(&cx, id).await?)).await
}

/// Take a backup
///
/// It has every change that was acknowledged before the request. It holds password hashes and the key that
/// signs tokens.
#[utoipa::path(
    get, path = "/cluster/backup", operation_id = "getBackup", tag = "cluster",
    responses((status = 200, body = Backup, description = "The file that `rsc-coordinator restore` reads")),
)]
pub(super) async fn back_up(Admin(req): Admin) -> Result<Reply> {
    // Its size is not known yet, so it takes the most that one request can.
    req.at_leader_using(usize::MAX, async |cx| service::cluster::back_up(&cx, Reply::ok).await).await
}
