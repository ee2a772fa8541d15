//! The SDK against real coordinator processes and real Redis.
