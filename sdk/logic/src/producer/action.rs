//! What a producer asks its caller to do, and how the caller reports back.

use std::sync::Arc;

use rsc_protocol::shard::{Append, CheckWrite};
use rsc_protocol::{ProducerId, Record, ShardIndex};

use super::outcome::{Cause, LostWrites, Receipt, SendError};

/// Names one [`Action::Append`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AppendId {
    pub(super) queue: usize,
    pub(super) number: u64,
}

impl AppendId {
    /// The shard that it goes to.
    pub fn shard(self) -> ShardIndex {
        ShardIndex(self.queue as u32)
    }
}

/// What the caller must do.
#[derive(Debug, PartialEq, Eq)]
pub enum Action<T, R = Record> {
    /// Send this to the shard, and report to `Producer::on_answer` within a bounded time.
    Append(AppendId, Append<R>),
    /// Ask the shard this, and report to `Producer::on_checked` within a bounded time.
    Check(CheckId, CheckWrite),
    /// The record with this context has its outcome.
    Done(T, Result<Receipt, SendError>),
    /// A shard hinted that the routing has changed. Many of these may be served by one request.
    FetchRouting,
    /// Tell the user.
    LostWrites(LostWrites),
}

/// A shard queue's index, and one of the producer ids that it has had.
pub(super) type CheckKey = (usize, ProducerId);

/// Names one [`Action::Check`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CheckId {
    pub(super) key: CheckKey,
    /// How many batches had been stored when it was made.
    pub(super) stored: u64,
}

/// A call to Redis that gave no answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallError {
    /// False only if this call stored nothing and never will.
    pub may_have_run: bool,
    /// Whether the same call can succeed later with nobody changing anything.
    pub transient: bool,
    /// The cause, for people.
    pub detail: Arc<str>,
}

impl From<CallError> for Cause {
    fn from(CallError { transient, detail, .. }: CallError) -> Self {
        if transient { Self::RedisUnavailable(detail) } else { Self::RedisRefused(detail) }
    }
}
