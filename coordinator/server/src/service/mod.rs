//! What each request does. Nothing here knows of HTTP: a route parses the input, calls one of these functions, and
//! shapes the reply.
//!
//! A function that takes a [`LeaderContext`] runs on the leader. It may be cancelled at any point and repeated on
//! the next leader, so it must be safe to run twice.

pub(crate) mod adoption;
pub(crate) mod bootstrap;
mod caller;
pub(crate) mod categories;
pub(crate) mod cluster;
mod context;
mod coordinator;
mod durability;
pub(crate) mod groups;
pub(crate) mod health;
pub(crate) mod held_keys;
pub(crate) mod letters;
pub(crate) mod metrics;
pub(crate) mod monitoring;
pub(crate) mod producers;
pub(crate) mod records;
mod redis;
mod redis_probe;
pub(crate) mod redrive;
pub(crate) mod reshards;
pub(crate) mod shards;
pub(crate) mod streams;
pub(crate) mod users;

pub(crate) use self::caller::Caller;
pub(crate) use self::context::LeaderContext;
pub(crate) use self::coordinator::Coordinator;
