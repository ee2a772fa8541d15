//! openraft's calls to peers, each addressed to one data directory.

use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use rsc_raft_store::{Payload, Peer, RaftId, Snapshot, Types, Vote};

use crate::client::{Client, NoAnswer};
use crate::message::{RaftRequest, Reply, Request};

pub(crate) struct Network(pub(crate) Arc<Client>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, raft_id: RaftId, peer: &Peer) -> Link {
        Link { client: self.0.clone(), raft_id, peer: peer.clone() }
    }
}

/// It ignores openraft's time limits: they are one heartbeat, which a sync on a busy disk overruns.
pub(crate) struct Link {
    client: Arc<Client>,
    raft_id: RaftId,
    peer: Peer,
}

type Answer<T> = Result<T, RPCError<Types>>;

impl Link {
    async fn call(&self, request: RaftRequest) -> Result<Reply, Unreachable<Types>> {
        self.client.call(&self.peer.url, Some(self.raft_id), &Request::Raft(request)).await.map_err(|why| {
            self.client.report(&self.peer, &why);
            Unreachable::new(&why)
        })
    }

    async fn ask_for_vote(&self, request: RaftRequest) -> Answer<VoteResponse<Types>> {
        let Reply::Vote(response) = self.call(request).await? else { return Err(wrong_reply().into()) };
        Ok(response)
    }
}

fn wrong_reply() -> Unreachable<Types> {
    Unreachable::new(&NoAnswer::wrong_reply())
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Payload;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        match self.call(RaftRequest::Append(request)).await? {
            Reply::Append(appended) => Ok(appended.into()),
            _ => Err(wrong_reply().into()),
        }
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        self.ask_for_vote(RaftRequest::Vote(request)).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        self.ask_for_vote(RaftRequest::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.call(RaftRequest::Snapshot(vote, snapshot.meta, snapshot.snapshot)) => match reply? {
                Reply::Snapshot(response) => Ok(response),
                _ => Err(wrong_reply().into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        match self.call(RaftRequest::Transfer(request)).await? {
            Reply::Transfer(response) => Ok(response),
            _ => Err(wrong_reply().into()),
        }
    }
}
