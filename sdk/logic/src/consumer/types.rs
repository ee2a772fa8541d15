//! The inputs and outputs of a `Membership` and a `Reader`.

use std::time::Duration;

use rsc_protocol::http::{ErrorCode, Heartbeat};
use rsc_protocol::shard::{Claim, Commit, Denied, Fetch, Grant, StoreDeadLetter, UpdateAttempts, UpdateHeld};
use rsc_protocol::{EncodedRecord, EntryId, GrantEpoch, GroupName, MemberId, ShardIndex, Slice, StreamName};

/// Who a member is.
#[derive(Debug, Clone)]
pub struct MemberConfig {
    /// Its group.
    pub group: GroupName,
    /// Its id.
    pub member: MemberId,
    /// Random for each start of a consumer, and the same for all of its members.
    pub instance: String,
    /// Whether it reads through the shards' guards.
    pub guarded: bool,
    /// Whether it keeps its shards across a restart.
    pub static_member: bool,
    /// The longest from being told to stop until [`MemberEvent::Stopped`].
    pub shutdown_timeout: Duration,
}

/// Tells a grant from every other of its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GrantId {
    /// The shard and its keys.
    pub slice: Slice,
    /// The grant's epoch.
    pub epoch: GrantEpoch,
}

/// A heartbeat to send now. It replaces the one in flight, whose reply no longer counts.
///
/// The caller still leaves the last [`OPEN_HEARTBEATS`](crate::limits::OPEN_HEARTBEATS) open until they end.
/// If a heartbeat's connection closes before the next has arrived, the coordinator suspects that the member
/// died.
#[derive(Debug, Clone, PartialEq)]
pub struct HeartbeatRequest {
    /// The request's body.
    pub body: Heartbeat,
    /// After this long the caller reports it as failed.
    pub timeout: Duration,
}

/// What the caller must do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MemberEvent {
    /// Start reading, and call `Membership::ended` when that is over for any reason. Two grants that
    /// overlap never run at once.
    Start(GrantId, Grant),
    /// Finish the records in progress, and commit them.
    Revoke(GrantId),
    /// Stop at once.
    Lost(GrantId),
    /// The member is done. This is its last event.
    Stopped(StopReason),
}

/// Why a member stopped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StopReason {
    /// It was closed, and gave up every grant in time.
    Closed,
    /// It was closed, and these shards were still busy at the deadline.
    Overdue(Vec<ShardIndex>),
    /// A newer process has its id.
    Superseded,
    /// The coordinator rejected it, for this reason.
    Rejected(String),
    /// A heartbeat was refused with a code that no retry changes.
    Refused(ErrorCode),
}

/// How a reader fetches and delivers.
#[derive(Debug, Clone, Copy)]
pub struct ReaderConfig {
    /// The most records in one fetch. At least 1.
    pub batch_size: usize,
    /// The most deliveries in progress at once, each for another key. With 1 the whole slice is in order.
    pub parallelism: usize,
    /// The first and the longest pause before a failed record is delivered again.
    pub retry: (Duration, Duration),
}

/// What to ask the shard. The caller answers each exactly once, with a failure if it takes too long.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// Answered by `Reader::on_claimed`.
    Claim(Claim),
    /// Answered by `Reader::on_fetched`.
    Fetch(Fetch),
    /// Answered by `Reader::on_committed`.
    Commit(Commit),
}

/// What a reader needs done for records that fail. There is none if all records succeed and there is no
/// attempt limit. Each is answered like a [`Request`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RetryAction {
    /// Answered by `Reader::on_dead_letter_stored`.
    StoreDeadLetter(StoreDeadLetter),
    /// Answered by `Reader::on_attempts_updated`.
    UpdateAttempts(UpdateAttempts),
    /// Answered by `Reader::on_held_updated`.
    UpdateHeld(UpdateHeld),
    /// Wait for the isolation lock, which one reader in the whole process holds at a time, and then call
    /// `Reader::on_isolation_locked`. A record that may have crashed a process is delivered only under that lock.
    LockIsolation,
    /// Release that lock, or stop waiting for it. The end of the grant implies this.
    UnlockIsolation,
}

/// A record that a stage's handler has emitted, and the stream that it is for.
pub type Output<'a> = (&'a StreamName, EncodedRecord);

/// How a request ended.
pub type Answer<T> = Result<T, RequestError>;

/// Why a request has no result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestError {
    /// The shard refused it.
    Denied(Denied),
    /// Redis gave an error or no answer. It may have run.
    Redis,
    /// Redis will serve this client nothing until someone changes a setting, such as its password.
    /// The grant is lost, and the caller stops the consumer so that others get its shards.
    Unusable,
}

/// What a reader reports to its caller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReaderEvent {
    /// Everything up to the generation's final cut is committed, and its outputs are stored.
    Finished,
    /// The leader may want to split or merge the slice, so pass this to `Membership::report_now`.
    LoadChanged,
    /// Records are gone. The reader goes on.
    DataLoss(Loss),
    /// It relays outputs to this stream, and lacks its latest routing. Call `Reader::on_routing` with each from now on, and
    /// `Reader::set_min_replicas`.
    WantsRouting(StreamName),
}

/// Records that a group will never get, or that Redis no longer has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// Unread records were trimmed or deleted.
    #[error("{count} records were removed before the group read them")]
    Removed {
        /// How many.
        count: u64,
    },
    /// Redis was flushed or rolled back, by an unknown number of records.
    #[error("Redis no longer has record {seen}, which was already read; reading goes on after {position}")]
    RolledBack {
        /// The last record that was read.
        seen: EntryId,
        /// The committed position that Redis has now.
        position: EntryId,
    },
    /// The leader found that Redis lost records of this shard, which this reader had not come to.
    #[error("Redis lost records, which the group may not have read")]
    Unread,
    /// A packed batch cannot be unpacked. It is kept as a dead letter, whose error says why.
    #[error("the packed batch of the records {first} to {last} is damaged, and is kept as a dead letter")]
    Damaged {
        /// The first record that the group does not get.
        first: EntryId,
        /// The last.
        last: EntryId,
    },
    /// Redis was flushed or rolled back where a stage had stored outputs.
    #[error("a stream that takes this stage's outputs has lost some of them")]
    Outputs,
    /// Redis has rolled back a stage's commits after their outputs were stored, or outputs have waited for over 30 days.
    #[error("Redis no longer knows which of this stage's outputs are stored, so some may be stored twice")]
    OutputsMayRepeat,
}

/// How a grant ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GrantEnd {
    /// It was revoked, no record is in progress, and every acknowledgement is committed.
    Released,
    /// It ended without a handover. The next owner repeats what was not committed.
    Lost,
}

/// What became of an acknowledgement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitStatus {
    /// It waits for a commit.
    Pending,
    /// The shard has it.
    Committed,
    /// This reader will never commit it.
    Abandoned,
}
