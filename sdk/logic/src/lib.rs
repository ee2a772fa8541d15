//! The SDK's decisions, without I/O: producing, membership and reading.

pub mod consumer;
pub mod discovery;
pub mod producer;
