//! A shard's Redis layout and scripts, and the connections that run them.
