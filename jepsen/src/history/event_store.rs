//! What the event store's clients record. It is part of the stored format.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// An event is named by a number that no other has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum StoreOp {
    /// The category exists.
    Category,
    /// With no outcome after it, it may or may not have been stored.
    Append { aggregate: u32, expect: Expect, events: Vec<u64> },
    /// The outcome of the append that begins with `event`.
    Outcome { event: u64, outcome: Outcome },
    Projected { projection: String, aggregate: u32, version: u64, event: u64 },
    /// The feed has this generation.
    Resharded { generation: u64 },
    /// The store says that Redis lost events.
    Halted { cause: String },
    /// All that an aggregate held at the end.
    Final { aggregate: u32, events: Vec<u64> },
    /// A projection says that it has nothing left to handle.
    Drained { projection: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Expect {
    Any,
    Exists,
    Exact(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    /// The version of its first event.
    Appended(u64),
    /// The aggregate's version.
    Conflict(u64),
    NotStored,
}

impl Display for StoreOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Category => write!(f, "creates the category"),
            Self::Append { aggregate, expect, events } => {
                write!(f, "appends {events:?} to aggregate {aggregate}, expecting {expect:?}")
            }
            Self::Outcome { event, outcome } => write!(f, "hears of the append of {event}: {outcome:?}"),
            Self::Projected { projection, aggregate, version, event } => {
                write!(f, "projects {event} into {projection} as version {version} of aggregate {aggregate}")
            }
            Self::Resharded { generation } => write!(f, "sees the feed in generation {generation}"),
            Self::Halted { cause } => write!(f, "is stopped by the event store: {cause}"),
            Self::Final { aggregate, events } => {
                write!(f, "reads {} events of aggregate {aggregate}", events.len())
            }
            Self::Drained { projection } => write!(f, "finds that {projection} has caught up"),
        }
    }
}
