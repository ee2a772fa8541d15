//! Real nodes, on real directories, over loopback HTTP.

mod changes;
mod cluster;
mod forming;
mod leadership;
mod life;
mod peers;
mod replication;
mod wiped;
