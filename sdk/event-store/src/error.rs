//! Why a call failed. Unless the error is [`Error::Unknown`] or [`Error::Forked`], a failed append stored nothing.

use rsc::StreamName;
use uuid::Uuid;

use crate::expected::Expected;
#[doc(inline)]
pub use rsc_redis::RedisError;

/// The result of a call, with [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The aggregate is not at the expected version.
    #[error("aggregate {aggregate:?} is at version {actual}, and the append expected {expected}")]
    Conflict {
        /// The aggregate.
        aggregate: String,
        /// What the append expected.
        expected: Expected,
        /// Its version, which is 0 if it has no event.
        actual: u64,
    },
    /// The aggregate has an event with this id, and the append is no repeat of the one that stored it. Or the
    /// append itself has the id twice.
    #[error("event id {0} is already used in this aggregate; give each event an id of its own")]
    ReusedEventId(Uuid),
    /// An append has no event.
    #[error("an append needs at least one event")]
    EmptyAppend,
    /// Something is over one of the [`limits`](crate::limits).
    #[error("{what}: {size}, and the limit is {limit}")]
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// Its count.
        size: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// An id, a type or an option is not valid.
    #[error("{0}")]
    Invalid(String),
    /// A snapshot is of a version that the aggregate has not reached.
    #[error("the snapshot is of version {version}, and the aggregate is only at {actual}")]
    SnapshotAhead {
        /// The snapshot's version.
        version: u64,
        /// The aggregate's.
        actual: u64,
    },
    /// A payload cannot be made from a value, or read as one.
    #[error("{0}")]
    Json(String),
    /// The append may or may not be stored. Send the same events again to find out: they are stored once.
    #[error("the append may or may not be stored; send the same events again to find out: {0}")]
    Unknown(Box<Error>),
    /// Redis lost commits that someone had already seen, so going on would give their versions to other events.
    /// The bucket takes no more appends, and can still be read.
    #[error(
        "Redis lost commits of bucket {bucket} of category `{category}` that were already seen, so it has \
         stopped; to accept the loss and rebuild every projection, delete the category and create it again"
    )]
    Forked {
        /// The category.
        category: StreamName,
        /// The bucket.
        bucket: u32,
    },
    /// Redis lost a whole bucket, so it cannot tell which of its aggregates exist.
    #[error(
        "bucket {bucket} of category `{category}` is missing from Redis; restore Redis, or accept the loss by \
         deleting the category and creating it again"
    )]
    MissingBucket {
        /// The category.
        category: StreamName,
        /// The bucket.
        bucket: u32,
    },
    /// Redis may evict an aggregate, whose versions would then start again. Reads and exports go on.
    #[error(
        "Redis at {node} has maxmemory-policy {policy}, which can evict events, so appends are refused; set it to \
         noeviction or a volatile-* policy"
    )]
    MayEvict {
        /// The primary's `host:port`.
        node: String,
        /// Its policy.
        policy: String,
    },
    /// The category was deleted since it was opened.
    #[error("category `{0}` was deleted; if it was created again, open it again")]
    Deleted(StreamName),
    /// What Redis holds is not what this library writes.
    #[error("{0} is missing from Redis, damaged, or written by a newer release")]
    Damaged(String),
    /// The feed did not take every commit in time. They are stored, and any open store goes on relaying them.
    #[error("the commits are stored, but not all are in the feed yet: {0}")]
    NotRelayed(String),
    /// Redis is down or refused the call.
    #[error(transparent)]
    Redis(RedisError),
    /// A call to the coordinators failed, or a projection's consumer did.
    #[error(transparent)]
    Client(#[from] rsc::Error),
}

#[doc(hidden)]
impl From<rsc_redis::Error> for Error {
    fn from(error: rsc_redis::Error) -> Self {
        Self::Redis(RedisError(error))
    }
}

pub(crate) fn within(what: &'static str, size: usize, limit: usize) -> Result<()> {
    if size > limit { Err(Error::TooLarge { what, size, limit }) } else { Ok(()) }
}
