//! The replicated value: a table with one key.

use std::sync::Arc;

use super::change::Data;
use super::replica::Replica;
use super::structure::{spec, structure};
use super::table::{TABLE, Table};
use crate::error::Result;
use crate::open::Open;
use crate::toolkit::Toolkit;

impl Toolkit {
    /// Opens a value, and loads it.
    pub fn value<T: Data>(&self, name: &str) -> Open<Value<T>> {
        Open::new(self, name, spec("value"), |toolkit, log| {
            Box::pin(async move { Replica::open(toolkit.queues.writer(log, &TABLE)).await.map(Value) })
        })
    }
}

/// One value, or none, that every process has a copy of. It is read and written as a [`Map`](crate::Map) is.
pub struct Value<T: Data>(Arc<Replica<Table<(), T>>>);

structure!(Value<T: Data>, changes: <(), T>);

impl<T: Data> Value<T> {
    /// The value, if one is set. It is an error if that is not a `T`.
    pub fn get(&self) -> Result<Option<Arc<T>>> {
        self.0.read().get(&())
    }

    /// Sets it.
    pub async fn set(&self, value: T) -> Result<()> {
        self.0.set(&(), &value).await.map(drop)
    }

    /// Unsets it, and gives what Redis had.
    pub async fn take(&self) -> Result<Option<T>> {
        self.0.remove(&()).await
    }

    /// Sets or unsets it if Redis has `expected`, and says whether it had. `None` is absence.
    pub async fn compare_and_set(&self, expected: Option<&T>, new: Option<&T>) -> Result<bool>
    where
        T: PartialEq,
    {
        self.0.compare_and_set(&(), expected, new).await
    }

    /// Replaces it with what `change` makes of it, and gives that. No other write is lost: if one comes in
    /// between, `change` runs again.
    pub async fn update(&self, change: impl FnMut(Option<&T>) -> T) -> Result<T> {
        self.0.update(&(), change).await
    }

    /// Queues a [`set`](Self::set). [`Self::flush`] reports a failure.
    pub fn queue_set(&self, value: T) -> Result<()> {
        self.0.queue_set(&(), &value)
    }
}

impl Value<i64> {
    /// Adds to it, or to 0, in one step in Redis, and gives the sum.
    pub async fn incr(&self, by: i64) -> Result<i64> {
        self.0.incr(&(), by).await
    }

    /// Queues an [`incr`](Self::incr).
    pub fn queue_incr(&self, by: i64) -> Result<()> {
        self.0.queue_incr(&(), by)
    }
}
