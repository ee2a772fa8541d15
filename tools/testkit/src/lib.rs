//! Starts real coordinator clusters and Redis servers on loopback, and breaks them on request.
//!
//! Everything lives in a temporary directory and ends when its handle is dropped. No process or directory
//! outlives the program that started it, even if that program is killed.
//!
//! ```no_run
//! use rsc_testkit::{Coordinators, Redis};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let redis = Redis::start().await?;
//! let cluster = Coordinators::start(3, &redis.url()).await?;
//! let (url, token) = (cluster.url(), cluster.token());
//!
//! cluster.leader().await?.kill();
//! let successor = cluster.leader().await?;
//! # Ok(()) }
//! ```

mod authority;
mod coordinator;
mod disk;
mod fuzz;
mod host;
mod limits;
mod port;
mod proxy;
mod ready;
mod redis;
mod sandbox;
pub mod version_1;
mod wait;

pub use self::authority::Authority;
pub use self::coordinator::{Coordinator, Coordinators, CoordinatorsBuilder};
pub use self::disk::{Damage, Power, SmallDisk, copy_tree};
pub use self::fuzz::fuzz;
pub use self::host::Host;
pub use self::port::Port;
pub use self::proxy::{DroppedReply, HeldRequest, Proxy};
pub use self::ready::sign_in_when_ready;
pub use self::redis::{Redis, RedisBuilder, RedisCluster, Sentinel};
pub use self::sandbox::{Process, Sandbox};
pub use self::wait::{eventually, eventually_ok, eventually_some, retry};
