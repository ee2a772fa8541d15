//! The coordinator node of Redis Stream Coordinator.
