//! The condition of an append, for optimistic concurrency.

use std::fmt;

/// The version that an append requires of its aggregate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    /// None.
    Any,
    /// It has no event.
    NoStream,
    /// It has an event.
    Exists,
    /// Its last event has this version. `Exact(0)` is the same as `NoStream`.
    Exact(u64),
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any version"),
            Self::NoStream => f.write_str("no event"),
            Self::Exists => f.write_str("an event"),
            Self::Exact(version) => write!(f, "version {version}"),
        }
    }
}
