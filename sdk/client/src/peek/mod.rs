//! Reads a stream's records without a group.

mod builder;
mod position;
mod reader;
mod record;

pub use builder::{Peek, PeekBuilder};
pub use record::PeekedRecord;
