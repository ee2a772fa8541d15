//! Real nodes, on real directories, over loopback HTTP.

mod bootstrap;
mod cluster;
mod early_election;
mod leadership;
mod lifecycle;
mod membership;
mod peers;
mod replication;
mod wiped;
