//! What the users of the toolkit's caches record. It is part of the stored format.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::peer::Tag;

/// The terms of the indexed cache.
const TERMS: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CacheName {
    Plain,
    Indexed,
    /// Its values are only loaded and expire, so nothing may take a loader's lease away.
    Unwritten,
}

impl CacheName {
    pub(crate) const ALL: [Self; 3] = [Self::Plain, Self::Indexed, Self::Unwritten];
}

/// A cached value: its key, and the call that put or loaded it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Item(pub(crate) u32, pub(crate) Tag);

impl Item {
    pub(crate) fn term(self) -> u64 {
        self.1.1 % TERMS
    }

    pub(crate) fn terms() -> impl Iterator<Item = u64> {
        0..TERMS
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Query {
    Key(u32),
    /// By key, through the handle that keeps copies. Its process makes all its writes through that handle.
    Near(u32),
    Term(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum CacheOp {
    Put { call: Tag, key: u32, ttl_ms: u64 },
    /// Of one key, or of all.
    Invalidate { call: Tag, key: Option<u32> },
    Written { call: Tag },
    NotWritten { call: Tag },
    InDoubt { call: Tag },
    Read { call: Tag, query: Query },
    /// The read's loader has started.
    Load { call: Tag, key: u32 },
    /// It is about to return its value, or to fail.
    Loaded { call: Tag, succeeds: bool },
    Got { call: Tag, items: Vec<Item> },
    /// Every peer has stopped writing. `copy` is what the near copies or the index give. Both are sorted.
    AtRest { copy: Vec<Item>, redis: Vec<Item> },
}

impl Display for CacheOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Put { call, key, ttl_ms } => write!(f, "puts {call} under key {key} for {ttl_ms} ms"),
            Self::Invalidate { call, key: Some(key) } => write!(f, "call {call}: invalidates key {key}"),
            Self::Invalidate { call, key: None } => write!(f, "call {call}: clears"),
            Self::Written { call } => write!(f, "hears that {call} is done"),
            Self::NotWritten { call } => write!(f, "hears that {call} is not done"),
            Self::InDoubt { call } => write!(f, "hears that {call} is in doubt"),
            Self::Read { call, query } => write!(f, "call {call}: reads {query:?}"),
            Self::Load { call, key } => write!(f, "starts to load {call} for key {key}"),
            Self::Loaded { call, succeeds: true } => write!(f, "has loaded {call}"),
            Self::Loaded { call, succeeds: false } => write!(f, "fails to load {call}"),
            Self::Got { call, items } => write!(f, "call {call}: gets {items:?}"),
            Self::AtRest { copy, redis } => write!(f, "has {copy:?} at rest, and Redis has {redis:?}"),
        }
    }
}
