//! An event store on Redis whose feed can be resharded while it runs.
//!
//! ```no_run
//! use rsc::Client;
//! use rsc::api::Create;
//! use rsc_event_store::{Event, EventStore, Expected, Read};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     // `rscctl dev` starts a cluster and prints RSC_URL, RSC_TOKEN and RSC_REDIS.
//!     let client = Client::from_env().await?;
//!     client.admin().create_category("accounts", Create::default()).await?;
//!     let accounts = EventStore::open(&client, "accounts").await?;
//!
//!     let opened = accounts.append("ada", Expected::NoStream, &[Event::new("Opened", "{}")]).await?;
//!     accounts.append("ada", Expected::Exact(opened.version), &[Event::from_json("Deposited", &50)?]).await?;
//!     assert_eq!(accounts.read_stream("ada", Read::forward()).await?.events.len(), 2);
//!
//!     accounts
//!         .subscribe("statements")
//!         .shutdown_on(tokio::signal::ctrl_c())
//!         .run(|event| async move {
//!             println!("{} {} {}", event.aggregate, event.version, event.event_type);
//!             anyhow::Ok(()) // `Err` retries
//!         })
//!         .await?;
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Append, read, and keep snapshots | [`EventStore`] |
//! | Run commands on typed state | [`Aggregate`] and [`Repository`] |
//! | Build a read model | [`EventStore::subscribe`] |
//!
//! An aggregate lives for good in one of its category's buckets, where one script checks its version and writes its
//! events. A relay copies each commit to the feed, an ordinary sharded stream, so a reshard never moves an
//! aggregate. History is bounded by Redis's memory, and as durable as its settings.

// Each group imports only from itself and the groups above it.
mod error;
mod event;
mod expected;
mod layout;
pub mod limits;

// An open category, and its background tasks.
mod audit;
mod batch;
mod category;
mod commit_log;
mod feed;
mod feed_shard;
mod inspect;
mod relay;

// What applications call.
mod append;
mod projection;
mod read;
mod repository;
mod store;
mod subscribe;

pub use error::{Error, RedisError, Result};
pub use event::{Appended, Commit, Event, Recorded, Snapshot};
pub use expected::Expected;
#[doc(hidden)]
pub use inspect::{Inspection, inspect};
pub use jiff::Timestamp;
pub use projection::Projected;
pub use read::{Loaded, Page, Read};
pub use repository::{Aggregate, CommandError, Repository, Versioned};
pub use store::EventStore;
pub use subscribe::ProjectionBuilder;
pub use uuid::Uuid;
