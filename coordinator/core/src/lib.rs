//! The coordinator's decisions, without I/O: metadata, assignment and resharding.
