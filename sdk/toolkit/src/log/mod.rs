//! The sequenced log under every tool: a stream with consecutive numbers, a meta hash and a Pub/Sub channel, in one
//! slot.
//!
//! One script changes a tool's data, appends the effect and notifies the readers. A [`Writer`] runs each operation
//! once and in order. A [`Reader`] gets every entry once and in order, or is told that it did not.

mod clock;
mod entry;
mod handle;
mod reader;
mod writer;

pub(crate) use clock::Clock;
pub(crate) use entry::{Entry, Position};
pub(crate) use handle::{Log, Spec};
pub(crate) use reader::{Reader, Step};
pub(crate) use writer::{APPEND, WriteQueues, Writer, Written};
