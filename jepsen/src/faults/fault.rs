//! What a fault is, and the macro that declares some.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::attempt::Attempt;

pub(crate) struct Fault {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) timing: Timing,
    pub(crate) needs: &'static [Need],
    pub(crate) inject: fn(Attempt<'_>) -> LocalBoxFuture<'_, Result<String>>,
}

/// When the schedule uses a fault.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timing {
    /// Scheduled in turn, alone or together with other mixed faults.
    Mixed,
    /// Scheduled in turn, alone, on a cluster that has converged.
    Alone,
    /// Runs alongside every `Mixed` and `Alone` fault.
    Throughout,
    /// Runs alone on a cluster that has converged, at least once in every run. It decides itself how long it lasts.
    Drill,
    /// A drill that takes too long for every run, so it must be selected.
    LongDrill,
    /// Like a drill, but Redis may discard writes that it had not confirmed. So unless named, it is only in some runs.
    Switchover,
    /// Like a switchover, but it certainly loses data, and is injected only once.
    Destructive,
}

impl Timing {
    /// Whether it suspends some promises for a while.
    pub(crate) fn loses_writes(self) -> bool {
        matches!(self, Self::Switchover | Self::Destructive)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Root,
    Libfaketime,
    /// A record of what the coordinators sync.
    Power,
    /// No other fault of Redis beside it.
    WholeRedis,
    Cluster,
    Sentinel,
    /// Two replicas for each primary, of which sends need only one.
    SpareReplica,
    /// A workload with producers and consumers.
    Records,
    /// The workload `keys`.
    Keys,
    /// The workload `pipeline`.
    Pipeline,
    /// The workload `toolkit`.
    Toolkit,
    /// The workload `event-store`.
    EventStore,
}

/// Declares a module's `FAULTS`. Each has one line of doc comment, which is its `--help` text.
macro_rules! faults {
    ($(#[doc = $about:literal] $name:literal: $timing:ident, needs [$($need:ident),*]
        => |$attempt:pat_param| $inject:expr;)*) => {
        pub(super) const FAULTS: &[$crate::faults::fault::Fault] = &[$($crate::faults::fault::Fault {
            name: $name,
            about: $about.trim_ascii_start(),
            timing: $crate::faults::fault::Timing::$timing,
            needs: &[$($crate::faults::fault::Need::$need),*],
            inject: |$attempt| Box::pin(async move { $inject.await }),
        }),*];
    };
}
pub(super) use faults;
