//! The shard requests and the connections, against real Redis servers and Clusters.

#[macro_use]
mod world;

mod appending;
mod connecting;
mod costs;
mod failing;
mod layout;
mod managed;
mod reading;
mod switchover;
mod syncing;
mod takeover;
mod trimming;
