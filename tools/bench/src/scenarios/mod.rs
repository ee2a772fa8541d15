//! Every scenario, in the order of the table in the docs.

mod coordination;
mod event_store;
mod idle;
mod latency;
mod memory;
mod near_cache;
mod neighbours;
mod parallel_keys;
mod throughput;
mod toolkit;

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
    neighbours::SCENARIO,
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
    toolkit::LOCAL_READ,
    near_cache::SCENARIO,
    toolkit::CHANGE,
    toolkit::EVENTS,
    toolkit::REQUEST,
    toolkit::CHURN,
    // Event store
    event_store::APPEND,
    event_store::LOAD,
];
