//! Producer, consumer and admin client for Redis Stream Coordinator: Redis Streams split into shards, with
//! order for each key, safe handover between consumers, and resharding while running.
//!
//! ```no_run
//! use rsc::api::Create;
//! use rsc::{Client, Record};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     // `rscctl dev` starts a cluster and prints RSC_URL, RSC_TOKEN and RSC_REDIS.
//!     let client = Client::from_env().await?;
//!     client.admin().create_group("orders", "billing", Create::default()).await?;
//!
//!     let orders = client.producer("orders").await?;
//!     orders.send("customer-42", "first order").await?; // stored
//!     for number in 0..1000 {
//!         orders.enqueue(Record::new(format!("order {number}")).with_key("customer-7")).await?;
//!     }
//!     orders.close().await?; // all stored
//!
//!     client
//!         .consumer("orders", "billing")
//!         .shutdown_on(tokio::signal::ctrl_c())
//!         .run(|message| async move {
//!             println!("{}", std::str::from_utf8(message.payload())?);
//!             anyhow::Ok(()) // `Ok` acknowledges, `Err` retries
//!         })
//!         .await?;
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Connect | [`Client`] |
//! | Send records | [`Producer`]; a send ends in a [`Receipt`] or a [`SendError`] |
//! | Handle records | [`ConsumerBuilder`] |
//! | Manage streams and groups | [`Admin`] |
//!
//! Records travel straight between the client and Redis, so running producers and consumers carry on while
//! no coordinator is reachable. Everything here needs a Tokio runtime.

mod admin;
mod categories;
mod client;
pub mod consumer;
mod error;
mod monitoring;
mod nodes;
mod producer;
mod steering;
mod transport;
mod users;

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
    MinReplicas, Overflow, PAYLOAD_FIELD, Record, ShardIndex, ShardKey, StartFrom, StreamName,
    StreamSettings, Version, limits,
};
pub use rsc_shard::connection::{Credentials as RedisCredentials, CredentialsProvider};
