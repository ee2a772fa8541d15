//! Why a call failed. Each message names the cause and, where there is one, the command that fixes it.

use rsc_logic::producer::CallError;
use rsc_logic::source::NamedError;
use rsc_protocol::http::ErrorCode;
use rsc_protocol::{EntryId, GroupName, InvalidName, MemberId, ShardIndex, StreamName};

/// The result of a call, with [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A send has its own error, which also tells whether the record was stored.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address, option or variable is missing or not valid.
    #[error("{0}")]
    Config(String),
    /// A stream name, group name or member id is not valid.
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    /// The stream does not exist.
    #[error("stream `{0}` does not exist; create it with `rscctl stream create {0} --shards N`")]
    UnknownStream(StreamName),
    /// The group does not exist.
    #[error(
        "group `{group}` of stream `{stream}` does not exist; \
         create it with `rscctl group create {stream} {group}`"
    )]
    UnknownGroup {
        /// The stream.
        stream: StreamName,
        /// The group.
        group: GroupName,
    },
    /// The stream is scaled to zero.
    #[error("stream `{0}` has no shards; add some with `rscctl stream scale {0} --shards N`")]
    NoShards(StreamName),
    /// The token or password is missing, wrong or expired.
    #[error("not signed in: {0}")]
    Unauthorized(String),
    /// The only nodes that answered belong to another cluster than the one first reached.
    #[error("wrong cluster: {0}")]
    WrongCluster(String),
    /// No node answered by the deadline. A change may or may not have been made.
    #[error("cannot reach a coordinator: {0}")]
    CoordinatorsUnreachable(String),
    /// Nodes answered, but no leader with a quorum did. A change may or may not have been made.
    #[error("the coordinators have no quorum: {0}")]
    QuorumUnavailable(String),
    /// Redis is down or refused the work, as seen from here or from the coordinator.
    #[error("Redis is unavailable: {0}")]
    RedisUnavailable(String),
    /// Redis cannot be used until someone changes something, such as its URL, its password or an ACL.
    #[error("{0}")]
    RedisRefused(String),
    /// A newer consumer has joined the group with this member id.
    #[error("another consumer has joined as member {0:?}; give each consumer its own member id")]
    Superseded(MemberId),
    /// A consumer stopped at its deadline, with handlers still running or Redis out of reach.
    #[error(
        "{} of the consumer's shards were still being handled or committed at the shutdown timeout of \
         {timeout:?}; what was not committed will be delivered again",
        shards.len()
    )]
    ShutdownTimedOut {
        /// The shutdown timeout.
        timeout: std::time::Duration,
        /// The shards.
        shards: Vec<ShardIndex>,
    },
    /// An acknowledgement was not confirmed before its shard was lost. The consumer goes on.
    #[error("shard {shard} was lost before record {id} was committed; the record may be delivered again")]
    NotCommitted {
        /// The shard.
        shard: ShardIndex,
        /// The record.
        id: EntryId,
    },
    /// A stage's handler could not emit a record.
    #[error("cannot emit to stream {stream:?}: {cause}")]
    NotEmitted {
        /// The stream that it named.
        stream: String,
        /// Why not.
        cause: String,
    },
    /// A named producer could not start.
    #[error(transparent)]
    Named(#[from] NamedError),
    /// Records were removed before a [`Peek`](crate::Peek) had come to them. It goes on with what is left.
    #[error("records of shard {shard} were trimmed away before they were read")]
    Trimmed {
        /// The shard.
        shard: ShardIndex,
    },
    /// A [`Peek`](crate::Peek) has come to a packed batch that cannot be unpacked. It goes on after it.
    #[error("shard {shard}: {cause}")]
    DamagedBatch {
        /// The shard.
        shard: ShardIndex,
        /// The batch's first record.
        first: EntryId,
        /// Its last.
        last: EntryId,
        /// What is wrong with it.
        cause: String,
    },
    /// One of a consumer's own tasks panicked, or its runtime shut down.
    #[error("the consumer failed: {0}")]
    ConsumerFailed(String),
    /// The coordinator refused the request for another reason.
    #[error("{message}")]
    Refused {
        /// The kind of refusal.
        code: ErrorCode,
        /// The coordinator's explanation.
        message: String,
    },
}

impl Error {
    /// Whether the same call may succeed later without anyone changing anything.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self,
            Self::CoordinatorsUnreachable(_)
                | Self::QuorumUnavailable(_)
                | Self::RedisUnavailable(_)
                | Self::Refused { code: ErrorCode::RateLimitExceeded, .. }
        )
    }

    /// The API's code for this error, if it has one.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::UnknownStream(_) => Some(ErrorCode::StreamNotFound),
            Self::UnknownGroup { .. } => Some(ErrorCode::GroupNotFound),
            Self::Unauthorized(_) => Some(ErrorCode::Unauthorized),
            Self::WrongCluster(_) => Some(ErrorCode::WrongCluster),
            Self::QuorumUnavailable(_) => Some(ErrorCode::QuorumUnavailable),
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

#[doc(hidden)]
impl From<rsc_redis::Error> for Error {
    fn from(error: rsc_redis::Error) -> Self {
        let cause = error.to_string();
        if error.is_retryable() { Self::RedisUnavailable(cause) } else { Self::RedisRefused(cause) }
    }
}

#[doc(hidden)]
impl From<rsc_redis::RedisError> for Error {
    fn from(error: rsc_redis::RedisError) -> Self {
        error.0.into()
    }
}

/// A failed call to Redis, as `rsc_logic` takes it.
pub(crate) fn call_error(error: &rsc_redis::Error) -> CallError {
    CallError {
        may_have_run: error.may_have_run(),
        transient: error.is_retryable(),
        detail: error.to_string().into(),
    }
}
