//! Why a call failed. An error concerns one call, item or handle, and never quotes a user's value.

#[doc(inline)]
pub use rsc_redis::RedisError;
/// The result of a call, with [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A write that fails has changed nothing, unless the error is [`Error::InDoubt`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, an option or a variable is missing or not valid.
    #[error("{0}")]
    Config(String),
    /// The name is in use for something else.
    #[error("{name:?} is of the kind {found:?}, not {wanted:?}; open it as that, or use another name")]
    WrongKind {
        /// The name.
        name: String,
        /// What Redis holds under it.
        found: String,
        /// What it was opened as.
        wanted: &'static str,
    },
    /// A newer version of this library wrote the data.
    #[error("{name:?} is stored in format {found:?}, which this version cannot read; upgrade this program")]
    UnknownFormat {
        /// The name.
        name: String,
        /// The format.
        found: String,
    },
    /// Something is larger than its [limit](crate::limits).
    #[error("the {what} takes {size} bytes, and the limit is {limit}")]
    TooLarge {
        /// What it is.
        what: &'static str,
        /// Its size.
        size: usize,
        /// The limit.
        limit: usize,
    },
    /// A value cannot be written as JSON.
    #[error("cannot encode the {what}: {cause}")]
    Encode {
        /// What it is.
        what: &'static str,
        /// Why not.
        cause: String,
    },
    /// One item is not of the type that it was read as. The others are not affected.
    #[error("cannot decode the {what} as {wanted}: {cause}")]
    Decode {
        /// What it is.
        what: &'static str,
        /// The Rust type.
        wanted: &'static str,
        /// Why not.
        cause: String,
    },
    /// The write would take a structure beyond [`STRUCTURE_BYTES`](crate::limits::STRUCTURE_BYTES).
    #[error("{0:?} has reached the size limit of a replicated structure; remove something, or use a cache")]
    Full(String),
    /// `incr` met something other than an integer, or its result would not fit an `i64`.
    #[error("cannot increment in {0:?}: the value is not an integer, or the result would overflow 64 bits")]
    NotIncrementable(String),
    /// Writes were queued faster than Redis took them, up to [`QUEUE_BYTES`](crate::limits::QUEUE_BYTES).
    #[error("too many writes to {0:?} are waiting for Redis; await `flush`, or await each write")]
    QueueFull(String),
    /// Others kept changing the item until the timeout had passed.
    #[error("{0:?} kept changing under an update until the timeout; for a counter, use `incr`")]
    Contended(String),
    /// A subscriber fell so far behind that this many events, of any type, were gone. It goes on after them.
    #[error(
        "missed {0} event(s), which were trimmed before they were read; read faster, or keep more history"
    )]
    Lagged(u64),
    /// Redis lost events, so a subscriber may have missed some. It goes on with what Redis has now.
    #[error("Redis lost its latest events, by a flush, a restart or a failover; some may have been missed")]
    Reset,
    /// Another caller's load of the same thing had not ended by the timeout.
    #[error(
        "another caller is still loading this into {0:?}; if loads take so long, raise the toolkit's timeout"
    )]
    StillLoading(String),
    /// An indexed cache was opened or used with other indexes than it has.
    #[error("{name:?} has the indexes {found}, not {wanted}; declare the same ones, or use another name")]
    IndexesDiffer {
        /// The name.
        name: String,
        /// Those in Redis, as JSON.
        found: String,
        /// Those of the handle.
        wanted: String,
    },
    /// The write would take an indexed cache beyond [`INDEXED_BYTES`](crate::limits::INDEXED_BYTES).
    #[error("{0:?} has reached the size limit of an indexed cache; shorten its TTL, or split it by name")]
    CacheFull(String),
    /// Redis refused the call, or was out of reach until the timeout.
    #[error(transparent)]
    Redis(RedisError),
    /// A write was sent and not confirmed until the timeout. It takes effect once or not at all.
    #[error("the write may or may not have been applied: {0}")]
    InDoubt(RedisError),
}

#[doc(hidden)]
impl From<rsc_redis::Error> for Error {
    fn from(error: rsc_redis::Error) -> Self {
        Self::Redis(RedisError(error))
    }
}

impl Error {
    /// For a reply or an entry that none of our scripts would have made.
    pub(crate) fn malformed(what: &str) -> Self {
        rsc_redis::Error::new(rsc_redis::ErrorKind::Unexpected, format_args!("a malformed {what}")).into()
    }

    /// Whether the same call may succeed later without anyone changing anything.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Redis(error) => error.is_retryable(),
            other => matches!(other, Self::QueueFull(_) | Self::Contended(_) | Self::StillLoading(_)),
        }
    }
}
