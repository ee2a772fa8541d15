//! The shard requests, against real Redis servers and Clusters.

#[macro_use]
mod world;
#[path = "../../../redis/tests/it/world.rs"]
mod redis_world;

mod appending;
mod browsing;
mod connecting;
mod costs;
mod failing;
mod held;
mod layout;
mod moving;
mod notifications;
mod owner;
mod packed;
mod reading;
mod slices;
mod sources;
mod switchover;
mod syncing;
mod takeover;
mod trimming;
