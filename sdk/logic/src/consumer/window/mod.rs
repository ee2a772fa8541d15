//! The records between a reader's acknowledged prefix and its cursor, and which of them may be delivered.
//!
//! Records that must stay in order form a queue: one for each key, or one for the whole slice at a parallelism of 1.
//! Only a queue's oldest unacknowledged record is ever ready, in progress or waiting for a retry. Among ready records
//! the oldest goes first, which keeps the prefix moving.
//!
//! A held key's records are *diverted* from those queues. They come back as a *run*: a queue of its own, made either of
//! the diverted records or of *copies* of the records that Redis holds for the key. Copies lie outside the prefix.

// `state` has the data. `delivery` and then `runs` add methods to it.
mod delivery;
mod record;
mod runs;
mod state;

pub use record::AckHandle;
pub(super) use record::{Buffered, Prefix, buffered_size};
pub(super) use state::Window;
