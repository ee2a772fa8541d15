//! What peers say to each other.
//!
//! Variants are encoded by position: add new ones last. Any other change needs a new [`VERSION`].

use std::collections::BTreeMap;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use rsc_raft_store::{LogId, Payload, Peer, RaftId, SnapshotMeta, Types, Vote};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::founding::{Ballot, Charter, Promises};
use crate::survey::Program;

pub(crate) const VERSION: u8 = 1;
pub(crate) const PATH: &str = "/raft/rpc";

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Who listens here? It needs no addressee.
    Hello,
    /// A step of founding: promise `ballot`, and accept the charter if there is one.
    Found(Ballot, Option<Charter>),
    Raft(RaftRequest),
    /// Was this directory, last listed as this peer, removed? It needs no addressee either.
    Standing(RaftId, Peer),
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
    /// The peer's promises after the step.
    Found(Promises),
    Append(Appended),
    Vote(VoteResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    Transfer(TransferLeaderResponse<Types>),
    /// True only if that is certain.
    Removed(bool),
}

/// Who a node is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) node_id: u64,
    pub(crate) raft_id: RaftId,
    pub(crate) cluster_id: Option<Uuid>,
    /// The peers that it was started with.
    pub(crate) peers: BTreeMap<u64, String>,
    /// Whether it was started to join a cluster, and not to found one.
    pub(crate) join: bool,
    pub(crate) program: Program,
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
