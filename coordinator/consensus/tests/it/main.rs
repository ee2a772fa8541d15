//! Real nodes, on real directories, over loopback HTTP.

mod changes;
mod cluster;
mod forming;
mod leadership;
mod peers;
mod replication;
mod wiped;
