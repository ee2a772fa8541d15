//! Routes commands and scripts to standalone Redis, Sentinel or Redis Cluster.
//!
//! Every call ends within the timeout, and a request that Redis may have run is never sent again behind the
//! caller's back. All calls are cancel-safe: a dropped one leaves the connections usable, though its request may
//! still run.
//!
//! ```no_run
//! use rsc_redis::{ConnectionKind, Redis, Script};
//!
//! # async fn example() -> Result<(), rsc_redis::Error> {
//! let redis = Redis::connect("redis://127.0.0.1:6379").await?;
//! let add = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
//! let total: u64 = redis.run(ConnectionKind::Control, add.call(&["visits"]).arg(2)).await?.decode()?;
//! # Ok(()) }
//! ```
//!
//! The `redis` crate provides the protocol and single connections. Routing is done here, because the guarantees
//! above this crate need more than a cluster client gives: no silent resend, `WAIT` on the connection that wrote,
//! the identity of the connection behind each reply, and a cap on a reply's bytes.
//!
//! This crate is internal to rsc. Of its types, applications see only [`Credentials`] and [`CredentialsProvider`].

// Each group imports only from itself and the groups above it.
mod error;
mod limits;
pub mod log;
mod opaque;
mod retry;
mod singleflight;
pub mod sync;

// Settings, requests and replies.
mod channels;
mod config;
mod credentials;
mod info;
mod reply;
mod script;
mod tls;

// One connection.
mod connection;
mod dial;
mod lazy_connection;
mod probe;
mod reply_limiter;

// One node.
mod node;
mod replicas;
mod wait_batcher;

// Which node serves a slot.
mod deployment;
mod routes;
mod sentinels;

// Requests to the whole deployment.
mod clock;
mod confirm;
mod pubsub;
mod router;
mod scan;
mod topology;

pub use channels::{Listener, Watch};
pub use config::Options;
pub use credentials::{Credentials, CredentialsProvider};
pub use deployment::Redis;
pub use error::{Error, ErrorKind};
pub use node::ConnectionKind;
pub use opaque::RedisError;
pub use redis::{Cmd, Value, cmd};
pub use reply::{Reply, decode};
pub use retry::RetryBudget;
pub use routes::SlotOwner;
pub use script::{Script, ScriptCall, lua_constants};
pub use topology::{Primary, Topology};
