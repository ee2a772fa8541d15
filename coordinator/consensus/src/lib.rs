//! A Raft node over HTTP that replicates any state machine.
