//! The kit against real processes. Coordinator clusters are covered by the crates that build the binary.

mod cleanup;
mod proxy;
mod redis;
