//! Reading a stream as a member of a group.
//!
//! [`Client::consumer`](crate::Client::consumer) starts a [`ConsumerBuilder`], which starts in one of four
//! ways: a handler ([`run`](ConsumerBuilder::run)), a batch handler
//! ([`run_batch`](ConsumerBuilder::run_batch)), a stream of deliveries
//! ([`subscribe`](ConsumerBuilder::subscribe)), or shards alone
//! ([`assignments`](ConsumerBuilder::assignments)).
//!
//! ```no_run
//! # async fn charge(order: serde_json::Value) -> anyhow::Result<()> { Ok(()) }
//! # async fn example(client: rsc::Client) -> rsc::Result<()> {
//! client
//!     .consumer("orders", "billing")
//!     .shutdown_on(tokio::signal::ctrl_c())
//!     .run(|message| async move { charge(message.json()?).await })
//!     .await
//! # }
//! ```
//!
//! [`testing`](crate::testing) runs a handler with no server.

// A consumer is a tree of tasks: `supervisor` starts one for each `member`, a member starts a `shard_task` for each
// grant, and that runs the `driver` of a `shard_reader`, from which `handler` or `subscription` takes records.
// Every decision is made in `rsc_logic::consumer`; these only perform its I/O and keep its timers.

mod assignments;
pub(crate) mod builder;
pub(crate) mod delivery;
mod driver;
pub(crate) mod handler;
mod member;
mod metrics;
#[doc(hidden)]
pub mod offers;
mod options;
mod relaying;
mod routings;
mod shard_reader;
mod shard_task;
mod shared;
mod subscription;
mod supervisor;

pub use assignments::{Assignments, Change, Revocation};
pub use builder::ConsumerBuilder;
pub use delivery::Delivery;
pub use rsc_logic::consumer::Loss;
pub use subscription::Subscription;

pub use crate::message::{DataLoss, Message, ShardLease};
