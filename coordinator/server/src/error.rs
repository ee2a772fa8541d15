//! The one error that a request can end in. `http::reply` gives it its status and headers.

use std::fmt::Display;

use rsc_consensus::{CallError, ChangeError};
use rsc_core::Rejection;
use rsc_protocol::InvalidName;
use rsc_protocol::http::ErrorCode;

use crate::limits;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    pub(crate) code: ErrorCode,
    message: String,
    /// The client should send the same request again shortly.
    pub(crate) retry: bool,
}

impl Error {
    pub(crate) fn new(code: ErrorCode, message: impl Display) -> Self {
        // Parsers quote their input, and messages end up in terminals.
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let message = message.to_string().chars().take(limits::MESSAGE_CHARS).map(printable).collect();
        Self { code, message, retry: false }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(ErrorCode::InternalError, message)
    }

    pub(crate) fn rate_limited(cause: impl Display) -> Self {
        Self::new(ErrorCode::RateLimitExceeded, format!("{cause}; try again in a second"))
    }

    pub(crate) fn redis(message: impl Display) -> Self {
        Self::new(ErrorCode::RedisStreamProvisioningFailed, message)
    }

    /// Redis needs more time than one request has. A repeat under the same id acts once, and waits again.
    pub(crate) fn redis_is_slow(message: impl Display) -> Self {
        Self { retry: true, ..Self::redis(message) }
    }

    pub(crate) fn terminating() -> Self {
        Self::new(ErrorCode::CoordinatorTerminating, "this node is shutting down; use another")
    }

    /// Reaches the client only at the deadline. Before that, the request is tried again at whichever node leads.
    pub(crate) fn no_quorum() -> Self {
        Self::new(
            ErrorCode::QuorumUnavailable,
            "no leader with a quorum of coordinator nodes answered in time; check that most nodes are up and \
             reach each other. A change may yet take effect: send it again with the same X-Request-Id",
        )
    }
}

impl From<InvalidName> for Error {
    fn from(error: InvalidName) -> Self {
        Self::invalid(error)
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        Self::new(rejection.code(), rejection)
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotLeader | CallError::TimedOut | CallError::Stopped(_) => Self::no_quorum(),
            CallError::TooLarge(_) => Self::new(ErrorCode::PayloadTooLarge, error),
        }
    }
}

impl From<ChangeError> for Error {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(why) => Self::new(ErrorCode::NodeChangeRefused, why),
            ChangeError::Call(error) => error.into(),
        }
    }
}
