//! Carries many requests to a coordinator node on one connection, each with its own reply.
//!
//! A client upgrades an HTTP/1.1 connection, and then both sides exchange [frames](frame). The SDK uses a [`Channel`]
//! for its heartbeats, routing requests and changes, and a follower uses one to forward them.
//!
//! It is not HTTP/2, because a node must be able to hold a heartbeat in a few kilobytes, and to answer many with one
//! write. An upgrade also needs no negotiation in TLS, and fails cleanly at a node or a proxy that does not know it.

mod channel;
pub mod frame;
pub mod limits;

pub use channel::{Channel, Failure};

/// The route that upgrades a connection, under the API's prefix.
pub const PATH: &str = "/multiplex";
/// The value of the `Upgrade` header.
pub const PROTOCOL: &str = "rsc-multiplex/1";
