//! Stores a source's numbered records exactly once, through crashes and reshards.
//!
//! A [`NamedSource`] gets its records from the application, and a stage's outbox gets them from Redis. Both pass them to a
//! relay, which knows where each may already be. [`rsc_protocol::shard::Route`] has the terms.

mod history;
mod named;
mod outbox;
mod relay;
mod sender;
mod types;

pub use named::{NamedConfig, NamedError, NamedSource, fingerprint};
pub(crate) use outbox::Outbox;
pub use types::{RelayId, Request};
