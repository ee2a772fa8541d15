//! Reading a stream as a member of a group.
//!
//! [`Client::consumer`](crate::Client::consumer) starts a [`ConsumerBuilder`], which ends in one of four
//! forms: a handler ([`run`](ConsumerBuilder::run)), a batch handler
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
//! Every decision is made in `rsc_logic::consumer`. This module only carries its requests and timers.

mod assignments;
mod bounds;
mod builder;
mod handler;
mod member;
mod message;
mod metrics;
mod run;
mod shard;
mod subscription;
mod tenure;

pub use assignments::{Assignments, Change, Revocation};
pub use builder::ConsumerBuilder;
pub use message::{DataLoss, Message, ShardLease};
pub use rsc_logic::consumer::Loss;
pub use subscription::{Delivery, Subscription};
