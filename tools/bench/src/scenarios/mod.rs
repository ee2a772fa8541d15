//! Every scenario, in the order of the table in the docs.

mod coordination;
mod event_store;
mod idle;
mod latency;
mod memory;
mod parallel_keys;
mod throughput;

use crate::bench::Scenario;

#[rustfmt::skip]
pub(crate) const ALL: &[Scenario] = &[
    // Records
    throughput::PRODUCE,
    throughput::CONSUME,
    throughput::END_TO_END,
    throughput::CLUSTER,
    #[cfg(feature = "nats")]
    throughput::NATS,
    latency::SCENARIO,
    parallel_keys::SCENARIO,
    idle::SCENARIO,
    memory::SCENARIO,
    // Coordination
    coordination::handover::SCENARIO,
    coordination::takeover::SCENARIO,
    coordination::reshard::SCENARIO,
    coordination::failover::SCENARIO,
    coordination::busy::SCENARIO,
    coordination::changes::SCENARIO,
    coordination::members::SCENARIO,
    coordination::joins::SCENARIO,
    coordination::assignor::SCENARIO,
    // Toolkit
    // Event store
    event_store::APPEND,
    event_store::LOAD,
];
