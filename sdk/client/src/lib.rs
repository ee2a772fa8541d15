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
//! | Send them once, however often the program is run | [`NamedProducer`] |
//! | Handle records | [`ConsumerBuilder`] |
//! | Turn them into other records, exactly once | [`ConsumerBuilder::output`], [`Message::emit`] |
//! | Look at records without a group | [`PeekBuilder`] |
//! | Manage streams and groups | [`Admin`] |
//! | Test a handler with no server | [`testing`] |
//!
//! Records travel straight between the client and Redis, so running producers and consumers carry on while
//! no coordinator is reachable. Everything here needs a Tokio runtime.
//!
//! # Building a record
//!
//! A [`Record`] is an optional key and some named fields, all of them bytes. Records with the same key are
//! handled in the order sent, and those with none are spread over the shards.
//!
//! ```
//! use rsc::Record;
//!
//! let order = serde_json::to_vec(&serde_json::json!({ "amount": 5 }))?;
//! let record = Record::new(order) // the field `payload`
//!     .with_key("customer-42")
//!     .with_field("content-type", "application/json");
//! assert_eq!(record.field("payload").unwrap(), r#"{"amount":5}"#);
//! # anyhow::Ok(())
//! ```
//!
//! # Traces
//!
//! With the feature `opentelemetry`, `ClientBuilder::tracer_provider` turns on spans for sends and handlers. A record carries
//! its context in the fields [`TRACEPARENT_FIELD`] and [`TRACESTATE_FIELD`].
//!
//! # Logs
//!
//! The SDK logs through [`tracing`]. Without a subscriber, its warnings and errors go to standard error. Set
//! one, such as `tracing_subscriber::fmt::init()`, to format or filter them.

mod admin;
mod client;
pub mod consumer;
mod emit;
mod error;
pub mod limits;
mod message;
mod peek;
mod producer;
pub mod testing;
mod traces;
mod transport;

pub use admin::handle::Admin;
pub use client::{Client, ClientBuilder};
pub use consumer::{ConsumerBuilder, DataLoss, Delivery, Message, ShardLease, Subscription};
pub use error::{Error, Result};
pub use peek::{Peek, PeekBuilder, PeekedRecord};
pub use producer::builder::ProducerBuilder;
pub use producer::handle::Producer;
pub use producer::named::{NamedProducer, NamedProducerBuilder};
pub use producer::pending::{Pending, Unreported};
pub use rsc_logic::producer::{Cause, LostWrites, Receipt, SendError};
pub use rsc_logic::source::NamedError;
/// The bodies of the coordinator's API, which [`Admin`] takes and returns.
pub use rsc_protocol::http as api;
pub use rsc_protocol::{
    Autoscale, EntryId, Generation, GrantEpoch, GroupName, GroupOrder, Incarnation, InvalidAutoscale,
    InvalidHash, InvalidName, InvalidRecord, KeyHash, KeyLayout, KeyRange, MemberId, MinReplicas, Overflow,
    PAYLOAD_FIELD, ProducerName, Record, Sequence, ShardIndex, ShardKey, StartFrom, StreamFormat, StreamName,
    StreamSettings, TRACEPARENT_FIELD, TRACESTATE_FIELD, Version,
};
pub use rsc_redis::{Credentials as RedisCredentials, CredentialsProvider};
