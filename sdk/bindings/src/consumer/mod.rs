//! A consumer whose handlers run in the host.
//!
//! Locks are taken in this order: the list of workers, one worker's records, a shard's reader or the `queue`.

pub(crate) mod handle;
mod queue;
mod session;
pub(crate) mod worker;
