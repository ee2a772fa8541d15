//! Why a call to Redis failed.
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

/// Declares each kind together with the phrase that messages use for it.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $phrase:literal,)+) => {
        /// The cause of an [`Error`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)+
        }

        /// Indexed by kind.
        const PHRASES: &[(ErrorKind, &str)] = &[$((ErrorKind::$kind, $phrase)),+];
    };
}

kinds! {
    /// A URL, a certificate file or the request itself cannot be used.
    Invalid = "cannot be used as asked",
    /// No connection could be made.
    Unreachable = "is unreachable",
    /// The server's certificate was not accepted, or it did not accept ours.
    Tls = "failed the TLS handshake",
    /// The user or the password is wrong or missing.
    Auth = "refused the user or password",
    /// The user's ACL does not allow the command, the key or the channel.
    Permission = "denied the request by its ACL",
    /// The connection broke before the answer came.
    Disconnected = "closed the connection",
    /// No answer came in time.
    Timeout = "did not answer in time",
    /// Redis is loading, failing over, moving the slot or unable to write.
    Unavailable = "is unavailable for now",
    /// Redis has reached `maxmemory`.
    OutOfMemory = "has reached `maxmemory`",
    /// Too few replicas confirmed the write in time. The primary has it.
    NotReplicated = "could not replicate a write",
    /// A key holds another type than this program keeps there.
    WrongType = "holds a key of the wrong type",
    /// The server lacks a command, or the data has a layout that this build does not know.
    Unsupported = "is not supported",
    /// Any other error reply, or a reply of an unexpected shape.
    Unexpected = "gave an unexpected reply",
}

impl ErrorKind {
    /// The kind of the first [`Error`] that `text` quotes. The coordinators pass theirs on as text.
    pub fn quoted_in(text: &str) -> Option<Self> {
        let found = PHRASES.iter().filter_map(|&(kind, phrase)| Some((text.find(phrase)?, kind)));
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

    /// Marks the request as certainly not executed, as when a step before it failed.
    #[must_use]
    pub fn before_sending(mut self) -> Self {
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

    /// Whether Redis has reached `maxmemory`.
    pub fn is_out_of_memory(&self) -> bool {
        self.kind == ErrorKind::OutOfMemory
    }

    /// Whether the request was refused because its keys are in several slots. Proxies word this differently.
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

/// An error of the kind [`ErrorKind::Invalid`].
pub(crate) fn invalid(problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, problem)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redis")?;
        if let Some(node) = &self.node {
            write!(f, " at {node}")?;
        }
        write!(f, " {}: {}", PHRASES[self.kind as usize].1, self.detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_gives_back_the_kind_of_its_outermost_error() {
        let inner = Error::new(ErrorKind::Auth, "WRONGPASS");
        for &(kind, _) in PHRASES {
            assert_eq!(ErrorKind::quoted_in(&Error::new(kind, &inner).to_string()), Some(kind));
        }
        assert_eq!(ErrorKind::quoted_in("the disk is full"), None);
    }
}
