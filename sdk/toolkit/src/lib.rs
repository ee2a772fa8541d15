//! Events, requests, replicated structures and caches on Redis: standalone, Sentinel or Cluster.
//!
//! ```no_run
//! use rsc_toolkit::{Event, Toolkit};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct OrderPlaced {
//!     item: String,
//! }
//!
//! impl Event for OrderPlaced {
//!     const NAME: &'static str = "order.placed";
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     // Or `Toolkit::new(&client, "shop")`, to share the connections of an `rsc::Client`.
//!     let shop = Toolkit::connect("redis://127.0.0.1:6379", "shop").await?;
//!
//!     let orders = shop.events("orders").await?;
//!     let mut placed = orders.subscribe::<OrderPlaced>().await?;
//!     orders.publish(&OrderPlaced { item: "tea".into() }).await?;
//!
//!     let sold = shop.map::<String, i64>("sold").await?;
//!     sold.incr(placed.recv().await?.event.item, 1).await?;
//!     println!("{:?}", sold.get("tea")?); // from memory
//!
//!     let lengths = shop.requests::<String, usize>("lengths").await?;
//!     let _service = lengths.serve(async |word| anyhow::Ok(word.len())).await?;
//!     assert_eq!(lengths.one(&"tea".into()).await?, 3);
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Tell every running process | [`Events`] |
//! | Ask one process, or all | [`Requests`] |
//! | Share small state, and read it from memory | [`Value`], [`List`], [`Set`], [`Map`] |
//! | Keep what is slow to get | [`Cache`], [`IndexedCache`] |
//!
//! Every handle can be opened at any time, and no call waits for a coordinator. Everything here needs a Tokio
//! runtime.
//!
//! The default feature `client` adds `Toolkit::new`. Without it, this crate does not depend on `rsc-sdk`.

// Each group imports only from itself and the groups above it.
mod codec;
mod error;
mod keys;
pub mod limits;
mod origin;
mod scripts;

// A namespace in Redis, and its logs.
mod inbox;
mod log;
mod namespace;
mod sweeper;

// The handle that tools are opened from.
#[cfg(feature = "client")]
mod client;
mod open;
mod toolkit;

// The tools.
mod cache;
mod events;
mod replicated;
mod requests;

pub use cache::{Cache, CacheBuilder, CacheEntry, Expiry, IndexedCache, IndexedCacheBuilder};
pub use error::{Error, RedisError, Result};
pub use events::{AnyEvent, Event, Events, Received, Subscription};
pub use open::Open;
pub use origin::Origin;
pub use replicated::{Change, Changes, Data, Key, List, Map, Set, Stored, Value};
pub use requests::{Gathered, Incoming, RequestError, Requests, Responder, Service};
pub use rsc_redis::{Credentials as RedisCredentials, CredentialsProvider};
pub use toolkit::{Toolkit, ToolkitBuilder};
