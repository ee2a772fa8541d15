//! The requests, each a method of [`Shards`](crate::Shards).
//!
//! Each is one script, or for a fetch one pipeline, so Redis makes the decision and this side only encodes and decodes.

pub(crate) mod append;
pub(crate) mod browse;
pub(crate) mod buckets;
mod claim;
mod count;
mod dead_letters;
pub(crate) mod existing;
mod fetch;
mod grant;
mod guards;
pub(crate) mod held;
mod held_reply;
mod losses;
pub(crate) mod manage;
mod move_held;
mod outputs;
mod relay;
mod source;
mod store;
mod usage;
