//! What a client of the toolkit records. It is part of the stored format: add variants, change nothing.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::ids::ProcessId;

/// A process and its count of writes in one dataset, of requests, or of calls to caches. No two events, values or elements have the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Tag(pub(crate) ProcessId, pub(crate) u64);

/// What happened in one *dataset*: a topic, a map, a list and a counter, all on one Redis primary.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum Peer {
    /// It has subscribed, and its copies are loaded.
    Ready,
    Publish { event: Tag },
    Published { event: Tag },
    /// The publish certainly changed nothing.
    NotPublished { event: Tag },
    Saw { event: Tag, sequence: u64 },
    Lagged { events: u64 },
    Reset,
    Increment { write: Tag },
    Incremented { write: Tag },
    NotIncremented { write: Tag },
    /// A change of the map. It is `net` if it is part of a difference.
    Changed { key: u32, old: Option<Tag>, new: Option<Tag>, net: bool },
    /// Every peer has stopped writing.
    AtRest { copy: Box<Contents>, redis: Box<Contents> },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// Sorted.
    pub(crate) map: Vec<(u32, Tag)>,
    pub(crate) list: Vec<Tag>,
    pub(crate) count: i64,
}

impl Display for Tag {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Display for Peer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let value = |tag: &Option<Tag>| tag.map_or("nothing".into(), |tag| tag.to_string());
        match self {
            Self::Ready => write!(f, "has subscribed and loaded"),
            Self::Publish { event } => write!(f, "publishes event {event}"),
            Self::Published { event } => write!(f, "hears that event {event} is published"),
            Self::NotPublished { event } => write!(f, "hears that event {event} is not published"),
            Self::Saw { event, sequence } => write!(f, "sees event {event} as number {sequence}"),
            Self::Lagged { events } => write!(f, "is told that it missed {events} events"),
            Self::Reset => write!(f, "is told that Redis lost events"),
            Self::Increment { write } => write!(f, "begins increment {write}"),
            Self::Incremented { write } => write!(f, "hears that increment {write} is done"),
            Self::NotIncremented { write } => write!(f, "hears that increment {write} is not done"),
            Self::Changed { key, old, new, .. } => {
                write!(f, "sees key {key} go from {} to {}", value(old), value(new))
            }
            Self::AtRest { copy, redis } => write!(f, "has {copy:?} at rest, and Redis has {redis:?}"),
        }
    }
}
