//! Producer, consumer and admin client for Redis Stream Coordinator.

mod admin;
mod client;
pub mod consumer;
mod error;
mod producer;
mod transport;

pub use admin::Admin;
pub use client::{Client, ClientBuilder};
pub use consumer::{ConsumerBuilder, DataLoss, Delivery, Message, ShardLease, Subscription};
pub use error::{Error, Result};
pub use producer::{Pending, Producer, ProducerBuilder, Unreported};
pub use rsc_logic::producer::{Cause, LostWrites, Receipt, SendError};
/// The bodies of the coordinator's API, which [`Admin`] takes and returns.
pub use rsc_protocol::http as api;
pub use rsc_protocol::{
    EntryId, Generation, GrantEpoch, GroupName, Incarnation, InvalidName, InvalidRecord, KeyLayout, MemberId,
    Overflow, PAYLOAD_FIELD, Record, ShardIndex, ShardKey, StartFrom, StreamName, StreamSettings, Version,
    limits,
};
