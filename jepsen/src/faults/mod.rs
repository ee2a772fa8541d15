//! The faults. To add one, declare it with `faults!` in a file that is listed in [`all`].
//!
//! A fault breaks something and returns the proof that it took effect. An error means that it missed. It repairs
//! nothing: the schedule leaves it in place for a while, and then heals the whole world.

mod autoscale;
mod balance;
mod clock;
mod data_loss;
mod disk;
mod failover;
mod fault;
mod firewall;
mod format;
mod freeze;
mod freeze_redis;
mod full;
mod handover;
mod incident;
mod isolate;
mod keys;
mod kill;
mod membership;
mod migration;
mod order;
mod outage;
mod packet_loss;
mod partition;
mod quiet_failover;

mod attempt;
mod reshard;
mod restart;
mod restore;
mod switchover;
mod zombie;

pub(crate) use self::attempt::Attempt;
pub(crate) use self::fault::{Fault, Need, Timing};

pub(crate) fn all() -> impl Iterator<Item = &'static Fault> {
    let files = [
        kill::FAULTS,
        freeze::FAULTS,
        zombie::FAULTS,
        restart::FAULTS,
        partition::FAULTS,
        isolate::FAULTS,
        packet_loss::FAULTS,
        clock::FAULTS,
        failover::FAULTS,
        migration::FAULTS,
        full::FAULTS,
        freeze_redis::FAULTS,
        membership::FAULTS,
        disk::FAULTS,
        restore::FAULTS,
        reshard::FAULTS,
        autoscale::FAULTS,
        balance::FAULTS,
        format::FAULTS,
        order::FAULTS,
        outage::FAULTS,
        handover::FAULTS,
        keys::FAULTS,
        quiet_failover::FAULTS,
        switchover::FAULTS,
        data_loss::FAULTS,
    ];
    files.into_iter().flatten()
}
