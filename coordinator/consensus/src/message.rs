//! Every message between peers.
//!
//! Variants are encoded by position: add new ones last. Any other change needs a new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use rsc_raft_store::codec::{self, CodecError};
use rsc_raft_store::{LogId, Payload, Peer, RaftId, SnapshotMeta, Types, Vote};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::Program;

pub(crate) const VERSION: u8 = 1;
pub(crate) const PATH: &str = "/raft/rpc";

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Asks which node listens at a URL. It needs no Raft id in its address.
    Hello,
    /// Paxos's prepare or, with a value, its accept.
    Bootstrap(Ballot, Option<InitialCluster>),
    Raft(RaftRequest),
    /// Asks whether this directory, last listed as this peer, was removed. It needs no Raft id in its address.
    IsRemoved(RaftId, Peer),
    /// Asks the leader of this vote whether it still leads.
    StillLeads(Vote),
    /// Asks a voter whether it too finds that the leader of this vote is gone.
    HasLostLeader(Vote),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftRequest {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(Vote, SnapshotMeta, Payload),
    Transfer(TransferLeaderRequest<Types>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The request was authentic, and was not acted on.
    Refused(String),
    Hello(Hello),
    /// The acceptor's state after the request.
    Bootstrap(Promises),
    Append(Appended),
    Vote(VoteResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    Transfer(TransferLeaderResponse<Types>),
    /// True only if the removal is certain.
    Removed(bool),
    /// If it does, the silence after which it no longer trusts its lease.
    StillLeads(Option<Duration>),
    /// If it does, the end of its log.
    HasLostLeader(Option<Option<LogId>>),
}

/// Who a node is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) node_id: u64,
    pub(crate) raft_id: RaftId,
    pub(crate) cluster_id: Option<Uuid>,
    /// The peers that it was started with.
    pub(crate) peers: BTreeMap<u64, String>,
    /// Whether it was started to join a cluster, and not to bootstrap one.
    pub(crate) join: bool,
    pub(crate) program: Program,
}

/// A cluster's id and first members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct InitialCluster {
    pub(crate) cluster_id: Uuid,
    pub(crate) voters: BTreeSet<RaftId>,
    /// The voters, and for each absent peer a learner with a placeholder Raft id.
    pub(crate) nodes: BTreeMap<RaftId, Peer>,
}

/// A Paxos ballot: it identifies and orders the proposers' attempts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub(crate) round: u64,
    pub(crate) proposer: RaftId,
}

/// A Paxos acceptor's state. It is written to the identity file before it is sent to anyone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Promises {
    /// Lower ballots are refused.
    pub(crate) ballot: Ballot,
    pub(crate) accepted: Option<(Ballot, InitialCluster)>,
}

impl Promises {
    /// The version of its encoding in the identity file.
    pub(crate) const FORMAT: u8 = 1;

    pub(crate) fn read(stored: &[u8]) -> Result<Self, CodecError> {
        if stored.is_empty() { Ok(Self::default()) } else { codec::decode(Self::FORMAT, stored) }
    }
}

/// openraft's [`AppendResult`], which has no serde form.
#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    UpTo(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::UpTo(last),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::UpTo(last) => Ok(last),
            Appended::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}
