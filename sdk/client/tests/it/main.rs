//! The SDK against real coordinator processes and real Redis.

mod admin;
mod consumer;
mod discovery;
mod examples;
mod full_shard;
mod metrics;
mod named;
mod old_node;
mod peeking;
mod producer;
mod resharding;
mod sign_in;
#[cfg(feature = "opentelemetry")]
mod traces;
mod warnings;
mod world;
