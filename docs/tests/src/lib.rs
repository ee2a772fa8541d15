//! Checks the manual. Every Rust block of every page is a doctest of this crate, named for its page and line.
//!
//! The examples call functions that belong to the reader's application, such as `charge`. This crate has
//! stand-ins for them, which every example can use without importing them. They only need to type-check.

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/doctests.rs"));

/// The payload of the examples' records.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The record's key.
    pub customer: String,
}

/// A value in an indexed cache.
#[derive(Serialize, Deserialize)]
pub struct Car {
    /// Its id.
    pub plate: String,
    /// An index with one term.
    pub color: String,
    /// An index with many terms.
    pub options: Vec<String>,
}

/// A handler's work.
pub async fn charge(_: Order) -> Result<()> {
    Ok(())
}

/// A write to a database.
pub async fn store<T>(_: &T) -> Result<()> {
    Ok(())
}

/// Starts a task that reads a shard's Redis key.
pub fn start_reading<K>(_: &K) {}

/// Lets that task finish its records.
pub async fn finish_reading<K>(_: &K) {}

/// Cancels that task.
pub fn stop_reading<K>(_: &K) {}

/// Rebuilds whatever a subscriber derives from events.
pub async fn reload_everything() {}

/// A query by key.
pub async fn query_price(_: &str) -> Result<Option<u32>> {
    Ok(None)
}

/// A query by field.
pub async fn query_cars(_: &str) -> Result<Vec<Car>> {
    Ok(Vec::new())
}

/// Fetches a token for Redis.
pub async fn token() -> Result<String> {
    Ok(String::new())
}

/// Whether a customer has to wait.
pub fn is_rate_limited(_: &str) -> bool {
    false
}
