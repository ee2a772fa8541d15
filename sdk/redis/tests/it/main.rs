//! The router, against real Redis servers, Sentinels and Clusters.

mod connecting;
mod managed;
mod switchover;
mod world;
