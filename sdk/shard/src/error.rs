//! Why a call to Redis gave no answer.
//!
//! An error never holds a password or the content of a record.

use std::fmt;
use std::sync::Arc;

use crate::limits;

/// A call to Redis that failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    kind: ErrorKind,
    may_have_run: bool,
    node: Option<Arc<str>>,
    detail: Arc<str>,
}

/// The cause of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, a certificate file or the request itself cannot be used.
    Invalid,
    /// No connection could be made.
    Unreachable,
    /// The server's certificate was not accepted, or it did not accept ours.
    Tls,
    /// The user or the password is wrong or missing.
    Auth,
    /// The user's ACL does not allow the command, the key or the channel.
    Permission,
    /// The connection broke before the answer came.
    Disconnected,
    /// No answer came in time.
    Timeout,
    /// Redis is loading, failing over, moving the slot or unable to write.
    Unavailable,
    /// Redis has reached `maxmemory`.
    OutOfMemory,
    /// Too few replicas confirmed the write in time. The primary has it.
    NotReplicated,
    /// A key holds another type than this program keeps there.
    WrongType,
    /// The server lacks a command, or the data has a layout that this build does not know.
    Unsupported,
    /// Any other error reply, or a reply of an unexpected shape.
    Unexpected,
}

impl Error {
    /// An error for a request that certainly did not run.
    pub fn new(kind: ErrorKind, detail: impl fmt::Display) -> Self {
        // Servers quote parts of a request in their errors, and these texts end up in terminals.
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let detail: String = detail.to_string().chars().take(limits::ERROR_CHARS).map(printable).collect();
        Self { kind, may_have_run: false, node: None, detail: detail.into() }
    }

    /// Marks the request as one that Redis may have executed.
    #[must_use]
    pub fn after_sending(mut self) -> Self {
        self.may_have_run = true;
        self
    }

    /// Marks the failure as one of a step that came before the caller's request.
    #[must_use]
    pub(crate) fn before_sending(mut self) -> Self {
        self.may_have_run = false;
        self
    }

    /// Says what the request was about, such as its key.
    #[must_use]
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { detail: Self::new(self.kind, format_args!("{subject}: {}", self.detail)).detail, ..self }
    }

    /// Names the node, unless one is named already.
    #[must_use]
    pub(crate) fn at(mut self, node: impl fmt::Display) -> Self {
        self.node.get_or_insert_with(|| node.to_string().into());
        self
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// False if this call certainly changed nothing and never will. That says nothing of earlier attempts.
    pub fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    /// Whether the same request can succeed later, with nobody changing a setting or a key.
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind, Unreachable | Disconnected | Timeout | Unavailable | OutOfMemory | NotReplicated)
    }

    /// Whether the request was refused because its keys are in several slots. Proxies each have their own words.
    pub fn spans_slots(&self) -> bool {
        ["CROSSSLOT", "same slot"].iter().any(|sign| self.detail.contains(sign))
    }

    /// The `host:port` of the node, if the call got as far as choosing one.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redis")?;
        if let Some(node) = &self.node {
            write!(f, " at {node}")?;
        }
        let what = match self.kind {
            ErrorKind::Invalid => "cannot be used as asked",
            ErrorKind::Unreachable => "is unreachable",
            ErrorKind::Tls => "failed the TLS handshake",
            ErrorKind::Auth => "refused the user or password",
            ErrorKind::Permission => "denied the request by its ACL",
            ErrorKind::Disconnected => "closed the connection",
            ErrorKind::Timeout => "did not answer in time",
            ErrorKind::Unavailable => "is unavailable for now",
            ErrorKind::OutOfMemory => "has reached `maxmemory`",
            ErrorKind::NotReplicated => "could not replicate a write",
            ErrorKind::WrongType => "holds a key of the wrong type",
            ErrorKind::Unsupported => "is not supported",
            ErrorKind::Unexpected => "gave an unexpected reply",
        };
        write!(f, " {what}: {}", self.detail)
    }
}
