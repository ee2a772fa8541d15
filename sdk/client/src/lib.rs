//! Producer, consumer and admin client for Redis Stream Coordinator.
