//! What goes wrong. To add a fault, write one file and list it in [`all`].
//!
//! A fault breaks something and returns the proof that it took hold; an error means that it missed. It repairs
//! nothing: the schedule lets it stay for a while, and then heals the whole world.

mod clock;
mod cut_off;
mod freeze;
mod handover;
mod kill;
mod outage;
mod packet_loss;
mod partition;
mod reshard;
mod restart;
mod strike;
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
        reshard::FAULTS,
        outage::FAULTS,
        handover::FAULTS,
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
    /// Beside each of those.
    Throughout,
    /// Alone, on a cluster at rest, and at least once in every run. It decides itself how long it lasts.
    Drill,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Root,
    Libfaketime,
    /// A workload with producers and consumers.
    Records,
}
