//! Durable Raft log, vote and snapshots for openraft.
