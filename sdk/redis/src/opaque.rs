//! The error that the toolkit and the event store show their users, which keeps the router's own out of their APIs.

use crate::error::{Error, ErrorKind};

/// A call to Redis that failed. Its message names the server and the cause, and never a password or a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct RedisError(#[doc(hidden)] pub Error);

impl RedisError {
    /// Whether the same call may succeed later without anyone changing anything.
    pub fn is_retryable(&self) -> bool {
        self.0.is_retryable()
    }

    /// Whether Redis has reached `maxmemory`.
    pub fn is_out_of_memory(&self) -> bool {
        self.0.is_out_of_memory()
    }

    /// Whether the call may have taken effect.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run()
    }

    #[doc(hidden)]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind()
    }
}
