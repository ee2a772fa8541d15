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

mod cache;
mod codec;
mod error;
mod events;
mod keys;
pub mod limits;
mod log;
mod open;
mod replicated;
mod requests;
mod toolkit;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cache::{Cache, CacheBuilder, CacheEntry, Expiry, IndexedCache, IndexedCacheBuilder};
pub use error::{Error, Result};
pub use events::{AnyEvent, Event, Events, Received, Subscription};
pub use open::Open;
pub use replicated::{Change, Changes, Data, Key, List, Map, Set, Stored, Value};
pub use requests::{Gathered, Incoming, RequestError, Requests, Responder, Service};
pub use rsc_redis::{Credentials as RedisCredentials, CredentialsProvider};
pub use toolkit::{Origin, Toolkit, ToolkitBuilder};

/// No code here can panic halfway through a change, so a poisoned lock is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
