//! The SDK's decisions, without I/O: producing, membership and reading.
