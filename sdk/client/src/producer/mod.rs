//! Sending records to a stream.
//!
//! Handles admit records to a bounded buffer and pass them to one task, the driver. Every decision is made in
//! `rsc_logic::producer`; the driver only performs its I/O and keeps its timers.

pub(crate) mod builder;
mod driver;
pub(crate) mod handle;
mod inbox;
mod metrics;
pub(crate) mod named;
mod named_driver;
pub(crate) mod pending;
