//! Answers peers.
//!
//! Raft sees a request only if it is authentic, from this cluster, and addressed to this data directory.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use rsc_raft_store::{Snapshot, codec};
use tokio::time::timeout;

use crate::auth::{self, Address, Envelope};
use crate::engine::Engine;
use crate::limits::{LARGE_REQUEST_BYTES, MAX_REQUEST_BYTES};
use crate::message::{PATH, RaftRequest, Reply, Request, VERSION};
use crate::{bootstrap, early_election, removal_check};

pub(crate) fn router(engine: Arc<Engine>) -> Router {
    Router::new().route(PATH, post(serve)).with_state(engine)
}

async fn serve(
    State(engine): State<Arc<Engine>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Vec<u8>, StatusCode> {
    let header = headers.get(auth::HEADER).ok_or(StatusCode::UNAUTHORIZED)?;
    let (envelope, exchange) =
        engine.client.keys.verify(header.as_bytes()).ok_or(StatusCode::UNAUTHORIZED)?;
    let reply = match envelope {
        Ok(envelope) => answer(&engine, &envelope, body).await.unwrap_or_else(Reply::Refused),
        Err(error) => Reply::Refused(format!("it cannot read the request: {error}")),
    };
    let reply = codec::encode(VERSION, &reply).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(exchange.sign_reply(&reply))
}

/// An error goes into the sender's log, so it speaks of this node as "it".
async fn answer(engine: &Arc<Engine>, envelope: &Envelope, body: Body) -> Result<Reply, String> {
    let _only_large_request = (envelope.length > LARGE_REQUEST_BYTES)
        .then(|| engine.large_request.try_lock().map_err(|_| "it is already receiving a snapshot"))
        .transpose()?;
    let read = to_bytes(body, envelope.length.min(MAX_REQUEST_BYTES));
    let body = timeout(engine.client.timings.call_timeout(envelope.length), read).await;
    let body = body.ok().and_then(Result::ok).filter(|body| envelope.matches(body));
    let request = codec::decode(VERSION, &body.ok_or("the request did not reach it intact")?)
        .map_err(|error| format!("it cannot read the request: {error}"))?;
    if engine.stop.is_cancelled() {
        return Err("it has stopped".into());
    }

    let Address { to, cluster_id, .. } = envelope.address;
    match request {
        Request::Hello => Ok(Reply::Hello(engine.hello())),
        Request::IsRemoved(id, peer) => {
            let is_ours = cluster_id.is_some() && cluster_id == engine.cluster_id();
            Ok(Reply::Removed(is_ours && removal_check::is_removed(engine, id, &peer).await))
        }
        _ if cluster_id.zip(engine.cluster_id()).is_some_and(|(theirs, ours)| theirs != ours) => {
            Err("it belongs to another cluster".into())
        }
        _ if to != Some(engine.raft_id) => Err("it now has another data directory".into()),
        Request::Bootstrap(ballot, initial) => {
            bootstrap::act_as_acceptor(engine, ballot, initial).await.map(Reply::Bootstrap)
        }
        Request::StillLeads(vote) => early_election::still_leads(engine, vote)
            .await
            .map(Reply::StillLeads)
            .map_err(|_| "it has stopped".into()),
        Request::HasLostLeader(vote) => {
            Ok(Reply::HasLostLeader(early_election::log_if_lost(engine, vote).await))
        }
        Request::Raft(request) => {
            // Only a cluster that has chosen this directory as a member addresses Raft calls to it.
            engine.bind_to_cluster(cluster_id.ok_or("the request names no cluster")?).await?;
            pass_to_raft(engine, request).await.ok_or_else(|| "it has stopped".into())
        }
    }
}

async fn pass_to_raft(engine: &Engine, request: RaftRequest) -> Option<Reply> {
    let raft = &engine.raft;
    Some(match request {
        RaftRequest::Append(request) => {
            engine.note_leader_call().await;
            Reply::Append(raft.append_entries(request).await.ok()?.into())
        }
        RaftRequest::PreVote(request) => Reply::Vote(raft.pre_vote(request).await.ok()?),
        RaftRequest::Vote(request) => Reply::Vote(early_election::vote(engine, request).await.ok()?),
        RaftRequest::Snapshot(vote, meta, snapshot) => {
            engine.note_leader_call().await;
            Reply::Snapshot(raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.ok()?)
        }
        RaftRequest::Transfer(request) => Reply::Transfer(raft.handle_transfer_leader(request).await.ok()?),
    })
}
