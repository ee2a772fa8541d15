//! The coordinator's own nodes, and its backup. Each change ends the same however often it is asked for.

use axum::http::StatusCode;
use rsc_consensus::{CallError, ChangeError, Role, common_format};
use rsc_protocol::http::{
    Backup, ErrorBody, ErrorCode, NodeAddress, NodeChange, NodeHealth, NodeRole, Nodes,
};

use crate::backup;
use crate::http::auth::{Admin, Reader};
use crate::http::call::Call;
use crate::http::reply::{ApiError, Outcome, Reply};

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(why) => Self::new(ErrorCode::NodeChangeRefused, why),
            ChangeError::Call(error) => error.into(),
        }
    }
}

pub(super) fn role(role: Role) -> NodeRole {
    match role {
        Role::Leader => NodeRole::Leader,
        Role::Follower => NodeRole::Follower,
        Role::Learner => NodeRole::Learner,
    }
}

fn node_id(call: &Call) -> Result<u64, ApiError> {
    call.param("nodeId")?.parse().map_err(|_| ApiError::invalid("nodeId must be a whole number"))
}

fn role_of(call: &Call, node_id: u64) -> Option<NodeRole> {
    call.app.raft.status().nodes.iter().find(|node| node.node_id == node_id).map(|node| role(node.role))
}

/// List the nodes as the leader finds them
#[utoipa::path(
    get, path = "/cluster/nodes",
    operation_id = "listNodes", tag = "cluster",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    responses((status = 200, body = Nodes, description = "Who answers the leader now, and how far behind each is")),
)]
pub(super) async fn list(Reader(call): Reader) -> Outcome {
    call.at_leader(async |turn| {
        turn.term.confirm(turn.deadline).await?;
        let reports = call.app.raft.survey(turn.deadline).await?;
        let common_format = common_format(&reports);
        let nodes = reports.into_iter().map(|node| NodeHealth {
            node_id: node.member.node_id,
            url: node.member.url,
            role: role(node.member.role),
            lag: node.lag,
            release: node.program.as_ref().ok().map(|program| program.release.clone()),
            problem: node.program.err(),
        });
        Reply::ok(&Nodes { nodes: nodes.collect(), common_format })
    })
    .await
}

/// Catching up can take longer than a request may. The leader goes on with it afterwards.
fn seated(call: &Call, node_id: u64, result: Result<(), ChangeError>) -> Outcome {
    let (status, role) = match (result, role_of(call, node_id)) {
        (Ok(()), Some(NodeRole::Leader)) => (StatusCode::OK, NodeRole::Leader),
        (Ok(()), _) => (StatusCode::OK, NodeRole::Follower),
        (Err(ChangeError::Call(CallError::TimedOut)), Some(NodeRole::Learner))
            if call.app.raft.has_lease() =>
        {
            (StatusCode::ACCEPTED, NodeRole::Learner)
        }
        (Err(error), _) => return Err(error.into()),
    };
    Reply::json(status, &NodeChange { node_id, role: Some(role) })
}

/// Add a node
///
/// It must be running, with `--join` and an empty data directory. It is a learner until it has caught up.
#[utoipa::path(
    post, path = "/cluster/nodes/{nodeId}",
    operation_id = "addNode", tag = "cluster",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    params(("nodeId" = u64, Path, description = "The id that the node was started with")),
    request_body = NodeAddress,
    responses(
        (status = 200, body = NodeChange, description = "It votes"),
        (status = 202, body = NodeChange, description = "It is still catching up; ask again to wait"),
        (status = 409, body = ErrorBody, description = "`NODE_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn add(Admin(call): Admin) -> Outcome {
    let (id, NodeAddress { url }) = (node_id(&call)?, call.json()?);
    call.at_leader(async |turn| seated(&call, id, call.app.raft.add_node(id, &url, turn.deadline).await))
        .await
}

/// Replace a node
///
/// The node at `url` takes the id over, with an empty data directory or the old one.
#[utoipa::path(
    put, path = "/cluster/nodes/{nodeId}",
    operation_id = "replaceNode", tag = "cluster",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    params(("nodeId" = u64, Path, description = "The node's id")),
    request_body = NodeAddress,
    responses(
        (status = 200, body = NodeChange, description = "It votes"),
        (status = 202, body = NodeChange, description = "It is still catching up; ask again to wait"),
        (status = 409, body = ErrorBody, description = "`NODE_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn replace(Admin(call): Admin) -> Outcome {
    let (id, NodeAddress { url }) = (node_id(&call)?, call.json()?);
    call.at_leader(async |turn| seated(&call, id, call.app.raft.replace_node(id, &url, turn.deadline).await))
        .await
}

/// Remove a node
///
/// A leader hands over first. The removed node exits by itself.
#[utoipa::path(
    delete, path = "/cluster/nodes/{nodeId}",
    operation_id = "removeNode", tag = "cluster",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    params(("nodeId" = u64, Path, description = "The node's id")),
    responses(
        (status = 200, body = NodeChange, description = "The cluster has no such node now, whether or not it had"),
        (status = 409, body = ErrorBody, description = "`NODE_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn remove(Admin(call): Admin) -> Outcome {
    let id = node_id(&call)?;
    call.at_leader(async |turn| {
        turn.term.confirm(turn.deadline).await?;
        match call.app.raft.remove_node(id, turn.deadline).await {
            // An earlier try of this request may have removed it.
            Err(ChangeError::Refused(_)) if role_of(&call, id).is_none() => {}
            result => result?,
        }
        Reply::ok(&NodeChange { node_id: id, role: None })
    })
    .await
}

/// Make a node the leader
#[utoipa::path(
    post, path = "/cluster/nodes/{nodeId}/lead",
    operation_id = "transferLeader", tag = "cluster",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    params(("nodeId" = u64, Path, description = "The node's id")),
    responses(
        (status = 200, body = NodeChange, description = "It leads"),
        (status = 409, body = ErrorBody, description = "`NODE_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn lead(Admin(call): Admin) -> Outcome {
    let id = node_id(&call)?;
    call.at_leader(async |turn| {
        turn.term.confirm(turn.deadline).await?;
        call.app.raft.transfer_to(id, turn.deadline).await?;
        Reply::ok(&NodeChange { node_id: id, role: Some(NodeRole::Leader) })
    })
    .await
}

/// Take a backup
///
/// It has every change that was acknowledged before the request. It holds password hashes and the key that
/// signs tokens.
#[utoipa::path(
    get, path = "/cluster/backup",
    operation_id = "getBackup", tag = "cluster",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    responses((status = 200, body = Backup, description = "The file that `rsc-coordinator restore` reads")),
)]
pub(super) async fn back_up(Admin(call): Admin) -> Outcome {
    // Its size is not known yet, so it takes the most that one request can.
    call.at_leader_using(usize::MAX, async |turn| {
        turn.term.confirm(turn.deadline).await?;
        let app = call.app.clone();
        let take = move || {
            let cluster_id = app.cluster_id().ok_or_else(ApiError::no_quorum)?;
            Reply::ok(&backup::take(cluster_id, &app.replica).map_err(ApiError::internal)?)
        };
        tokio::task::spawn_blocking(take).await.map_err(ApiError::internal)?
    })
    .await
}
