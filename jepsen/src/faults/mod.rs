//! What goes wrong. To add a fault, write one file and list it in [`all`].
//!
//! A fault breaks something and returns the proof that it took hold; an error means that it missed. It repairs
//! nothing: the schedule lets it stay for a while, and then heals the whole world.

mod clock;
mod cut_off;
mod data_loss;
mod disk;
mod failover;
mod freeze;
mod freeze_redis;
mod full;
mod handover;
mod incident;
mod kill;
mod membership;
mod migration;
mod outage;
mod packet_loss;
mod partition;
mod quiet_failover;
mod redis_restart;
mod reshard;
mod restart;
mod restore;
mod strike;
mod switchover;
mod zombie;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

pub(crate) use self::strike::Strike;

pub(crate) fn all() -> impl Iterator<Item = &'static Fault> {
    let files = [
        kill::FAULTS,
        freeze::FAULTS,
        zombie::FAULTS,
        restart::FAULTS,
        partition::FAULTS,
        cut_off::FAULTS,
        packet_loss::FAULTS,
        clock::FAULTS,
        redis_restart::FAULTS,
        failover::FAULTS,
        migration::FAULTS,
        full::FAULTS,
        freeze_redis::FAULTS,
        membership::FAULTS,
        disk::FAULTS,
        restore::FAULTS,
        reshard::FAULTS,
        outage::FAULTS,
        handover::FAULTS,
        quiet_failover::FAULTS,
        switchover::FAULTS,
        data_loss::FAULTS,
    ];
    files.into_iter().flatten()
}

pub(crate) struct Fault {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) timing: Timing,
    pub(crate) needs: &'static [Need],
    pub(crate) inject: fn(Strike<'_>) -> LocalBoxFuture<'_, Result<String>>,
}

/// When the schedule uses a fault.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timing {
    /// In turn with the others, alone or with some of them.
    Mixed,
    /// In turn with the others, on a cluster at rest, and with none of them.
    Alone,
    /// Beside each of those.
    Throughout,
    /// Alone, on a cluster at rest, and at least once in every run. It decides itself how long it lasts.
    Drill,
    /// Like a drill, but Redis may discard writes that it had not confirmed. So unless named, it is only in some runs.
    Switchover,
    /// Like a switchover, but it certainly loses data, and strikes once.
    Destructive,
}

impl Timing {
    /// Whether some promises lapse for a while.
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
    /// The workload `event-store`.
    EventStore,
}
