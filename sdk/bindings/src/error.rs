//! The table of errors. Each [`Kind`] is one class of exception, with the same meaning in every language.

use rsc::api::ErrorCode;
use rsc::{NamedError, SendError, Unreported};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A class of exception.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Kind {
    /// An option, a name or a variable is missing or not valid.
    Config,
    /// The token or password is missing, wrong or expired, or its roles do not allow the call.
    Auth,
    /// No such stream, group or other object.
    NotFound,
    /// It exists already.
    AlreadyExists,
    /// The coordinator or Redis refused for another reason. Trying again will not help.
    Refused,
    /// The coordinators or Redis are down or busy. The same call may succeed later.
    Unavailable,
    /// The record is not stored and never will be.
    NotStored,
    /// The record may be stored.
    OutcomeUnknown,
    /// Records failed, and nobody had looked at their outcomes before a flush or a close.
    Flush,
    /// A newer consumer has joined with this member id, or a newer producer has taken this name.
    Superseded,
    /// A consumer stopped at its deadline, with work unfinished.
    ShutdownTimeout,
    /// A shard was lost before an acknowledgement was committed.
    NotCommitted,
    /// Records are gone or damaged.
    DataLoss,
    /// An aggregate is not at the expected version, or a named producer's input differs from what is stored.
    Conflict,
    /// No reply came in time.
    Timeout,
    /// The service that was asked answered with an error.
    Remote,
    /// The object was closed.
    Closed,
    /// The object was made before the process forked.
    Forked,
    /// A fault in the SDK.
    Internal,
}

/// Why a call failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize)]
#[error("{message}")]
pub struct Error {
    /// The class of exception.
    pub kind: Kind,
    /// The cause, and the next step if there is one.
    pub message: String,
    /// The API's code, if it has one.
    pub code: Option<ErrorCode>,
    /// For [`Kind::Flush`], the records that are certainly not stored.
    pub not_stored: u64,
    /// For [`Kind::Flush`], the records that may be stored.
    pub unknown: u64,
}

impl Error {
    /// An error without a code.
    pub fn new(kind: Kind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), code: None, not_stored: 0, unknown: 0 }
    }

    /// What a panic becomes.
    pub fn panicked() -> Self {
        Self::new(Kind::Internal, "the SDK panicked, and has written the cause to standard error")
    }
}

impl From<rsc::Error> for Error {
    fn from(error: rsc::Error) -> Self {
        use ErrorCode::{CategoryAlreadyExists, GroupAlreadyExists, StreamPrefixAlreadyExists};
        let kind = match (&error, error.code()) {
            _ if error.is_retryable() => Kind::Unavailable,
            (rsc::Error::Named(named), _) => return named.clone().into(),
            (rsc::Error::Config(_) | rsc::Error::InvalidName(_) | rsc::Error::NotEmitted { .. }, _) => {
                Kind::Config
            }
            (rsc::Error::Superseded(_), _) => Kind::Superseded,
            (rsc::Error::ShutdownTimedOut { .. }, _) => Kind::ShutdownTimeout,
            (rsc::Error::NotCommitted { .. }, _) => Kind::NotCommitted,
            (rsc::Error::Trimmed { .. } | rsc::Error::DamagedBatch { .. }, _) => Kind::DataLoss,
            (rsc::Error::ConsumerFailed(_), _) => Kind::Internal,
            (_, Some(StreamPrefixAlreadyExists | GroupAlreadyExists | CategoryAlreadyExists)) => {
                Kind::AlreadyExists
            }
            (_, code) => match code.map(ErrorCode::status) {
                Some(400) => Kind::Config,
                Some(401 | 403) => Kind::Auth,
                Some(404) => Kind::NotFound,
                _ => Kind::Refused,
            },
        };
        Self { code: error.code(), ..Self::new(kind, error) }
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        match error {
            SendError::NotStored(_) => Self::new(Kind::NotStored, error),
            SendError::Unknown(_) => Self::new(Kind::OutcomeUnknown, error),
        }
    }
}

impl From<Unreported> for Error {
    fn from(error: Unreported) -> Self {
        Self { not_stored: error.not_stored, unknown: error.unknown, ..Self::new(Kind::Flush, error) }
    }
}

impl From<NamedError> for Error {
    fn from(error: NamedError) -> Self {
        let kind = match error {
            NamedError::Superseded => Kind::Superseded,
            NamedError::DifferentInput { .. } | NamedError::ShorterInput { .. } => Kind::Conflict,
            NamedError::OutOfOrder { .. } => Kind::Config,
            NamedError::LostWrites(_) => Kind::DataLoss,
            NamedError::Send(rsc::Cause::Invalid(_)) => Kind::NotStored,
            NamedError::Send(_) => Kind::OutcomeUnknown,
            _ => Kind::Refused,
        };
        Self::new(kind, error)
    }
}
