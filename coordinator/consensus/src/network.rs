//! openraft's calls to peers, each addressed to one data directory.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use rsc_raft_store::{Payload, Peer, RaftId, Snapshot, Types, Vote};
use tokio::time::timeout;

use crate::client::{Client, NoAnswer};
use crate::limits::COMMIT_WAIT;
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

/// Lets news of a commit go with the next entries, if more are likely to follow at once.
///
/// openraft sends it in a request of its own, which costs nearly as much as one with entries and holds up the next.
/// A later request of the same stream says all that an empty one does. Heartbeats have streams of their own.
fn merge_commits(
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
) -> impl Stream<Item = AppendEntriesRequest<Types>> {
    stream::unfold((requests.fuse(), false), |(mut requests, is_busy)| async move {
        let mut request = requests.next().await?;
        if is_busy && request.entries.is_empty() {
            let merge = async {
                while request.entries.is_empty()
                    && let Some(later) = requests.next().await
                {
                    request = later;
                }
            };
            _ = timeout(COMMIT_WAIT, merge).await;
        }
        let is_busy = request.entries.len() > 1;
        Some((request, (requests, is_busy)))
    })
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

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Answer<BoxStream<'s, Answer<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        stream_append_sequential(self, merge_commits(requests).boxed(), option)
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

#[cfg(test)]
mod tests {
    use openraft::entry::RaftEntry;
    use openraft::testing::log_id;
    use rsc_raft_store::Entry;

    use super::*;

    /// The first three that are sent of these requests, each as its number of entries and its commit index.
    async fn sent(requests: &[(u64, u64)]) -> Vec<(u64, u64)> {
        let id = |index| log_id::<Types>(1, 1, index);
        let requests = requests.iter().map(|&(entries, commit)| AppendEntriesRequest {
            vote: Vote::new_committed(1, 1),
            prev_log_id: None,
            entries: (0..entries).map(|index| Entry::new_blank(id(index))).collect(),
            leader_commit: Some(id(commit)),
        });
        let sent = merge_commits(stream::iter(requests).chain(stream::pending())).take(3);
        sent.map(|it| (it.entries.len() as u64, it.leader_commit.unwrap().index())).collect().await
    }

    #[tokio::test]
    async fn a_commit_after_a_batch_goes_with_the_next_entries_or_else_alone() {
        assert_eq!(sent(&[(5, 0), (0, 2), (0, 5), (3, 5), (0, 7), (0, 8)]).await, [(5, 0), (3, 5), (0, 8)]);
    }

    #[tokio::test]
    async fn a_heartbeat_and_the_commit_of_a_lone_command_do_not_wait() {
        let requests = [(0, 0), (1, 0), (0, 1), (1, 1), (1, 2)];
        assert_eq!(sent(&requests).await, requests[..3]);
    }
}
