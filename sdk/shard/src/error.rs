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

impl ErrorKind {
    fn phrase(self) -> &'static str {
        match self {
            Self::Invalid => "cannot be used as asked",
            Self::Unreachable => "is unreachable",
            Self::Tls => "failed the TLS handshake",
            Self::Auth => "refused the user or password",
            Self::Permission => "denied the request by its ACL",
            Self::Disconnected => "closed the connection",
            Self::Timeout => "did not answer in time",
            Self::Unavailable => "is unavailable for now",
            Self::OutOfMemory => "has reached `maxmemory`",
            Self::NotReplicated => "could not replicate a write",
            Self::WrongType => "holds a key of the wrong type",
            Self::Unsupported => "is not supported",
            Self::Unexpected => "gave an unexpected reply",
        }
    }

    /// The kind of the first [`Error`] that `text` quotes. The coordinators pass theirs on as text.
    pub fn quoted_in(text: &str) -> Option<Self> {
        use ErrorKind::*;
        let kinds = [
            Invalid,
            Unreachable,
            Tls,
            Auth,
            Permission,
            Disconnected,
            Timeout,
            Unavailable,
            OutOfMemory,
            NotReplicated,
            WrongType,
            Unsupported,
            Unexpected,
        ];
        let found = kinds.into_iter().filter_map(|kind| Some((text.find(kind.phrase())?, kind)));
        found.min_by_key(|(at, _)| *at).map(|(_, kind)| kind)
    }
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

    /// Whether the server takes no writes at all, for a full disk or for `min-replicas-to-write`.
    pub(crate) fn is_write_refusal(&self) -> bool {
        ["MISCONF", "NOREPLICAS"].iter().any(|code| self.detail.starts_with(code))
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
        write!(f, " {}: {}", self.kind.phrase(), self.detail)
    }
}
