//! The promises that a run checks, and how a broken one is reported.

use std::fmt;
use std::time::Duration;

/// What can be broken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Promise {
    /// A stored record reaches every group.
    NoLoss,
    /// A send is stored once, as its outcome says.
    StoredOnce,
    /// A record starts only after the one before it of its producer and key.
    KeyOrder,
    /// A key has one owner in a group, its fencing tokens rise, and a deposed owner can do nothing.
    OneOwner,
    /// A graceful change repeats nothing and pauses no shard that stays.
    QuietHandover,
    /// In a group ordered by key, every member gets a share of a backlog.
    ElasticDrain,
    /// In such a group, a key that fails or waits holds up only itself, and waits as long as its handler asked.
    KeyIsolation,
    /// A stage's outputs and a named producer's records are stored once, and in order for each key.
    ExactlyOnce,
    /// Records flow with no coordinator.
    DataPlaneIndependence,
    /// Every replica has every change, and each acts once.
    DurableMetadata,
    /// Once faults stop, every slice has an owner, spare slices merge, and every reshard ends.
    Convergence,
    /// A planned failover loses no acknowledged write.
    SafeSwitchover,
    /// A loss in Redis reaches health, and the clients that it touched.
    ReportedLoss,
    /// The autoscaler reshards only as the load and the stream's settings of that moment allow.
    Autoscale,
    /// A busy group's members get about equal work with few moves, and a steady load then moves nothing.
    Balance,
    /// A group is not given what a seek or its start put behind it.
    Seek,
    /// No panic, no broken invariant of the state, no wrong lag, and no false report of lost data.
    Sanity,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        clap::ValueEnum::to_possible_value(self).map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

/// The first thing that went wrong in a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// What was broken.
    pub promise: Promise,
    /// When, on the virtual clock.
    pub at: Duration,
    /// How.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "violates {} at {:.4} s: {}", self.promise, self.at.as_secs_f64(), self.detail)
    }
}
