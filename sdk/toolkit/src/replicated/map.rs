//! The replicated map.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;

use super::change::Data;
use super::replica::Replica;
use super::structure::{spec, structure};
use super::table::{Key, TABLE, Table};
use crate::error::Result;
use crate::open::Open;
use crate::toolkit::Toolkit;

impl Toolkit {
    /// Opens a map, and loads it.
    pub fn map<K: Key, V: Data>(&self, name: &str) -> Open<Map<K, V>> {
        Open::new(self, name, spec("map"), |toolkit, log| {
            Box::pin(async move { Replica::open(toolkit.queues.writer(log, &TABLE)).await.map(Map) })
        })
    }
}

/// A map that every process has a copy of. Clones share one copy.
///
/// Reads do no I/O. An awaited write shows in this copy when it returns, and may still happen if it is cancelled.
/// A queued write never waits, and shows once Redis has it. One process's writes keep their order.
pub struct Map<K: Key, V: Data>(Arc<Replica<Table<K, V>>>);

structure!(Map<K: Key, V: Data>, changes: <K, V>);

impl<K: Key, V: Data> Map<K, V> {
    /// A key's value. It is an error if that one is not a `V`.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Result<Option<Arc<V>>>
    where
        K: Borrow<Q>,
    {
        self.0.read().get(key)
    }

    /// Whether the key has a value.
    pub fn contains_key<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.read().item(key).is_some()
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.read().len()
    }

    /// Whether it has no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All of it at one moment. It is an error if any entry cannot be decoded; [`Self::entries`] gives the rest.
    pub fn snapshot(&self) -> Result<HashMap<K, Arc<V>>> {
        self.0.read().entries().collect()
    }

    /// Each entry at one moment, or why it cannot be decoded.
    pub fn entries(&self) -> Vec<Result<(K, Arc<V>)>> {
        self.0.read().entries().collect()
    }

    /// Sets a key's value, and says whether the key is new.
    pub async fn insert(&self, key: K, value: V) -> Result<bool> {
        self.0.set(&key, &value).await
    }

    /// Removes a key, and gives the value that Redis had. If that is not a `V`, it is removed all the same.
    pub async fn remove<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>>
    where
        K: Borrow<Q>,
    {
        self.0.remove(key).await
    }

    /// Sets or removes a key's value if Redis has `expected` there, and says whether it had. `None` is absence.
    pub async fn compare_and_set(&self, key: K, expected: Option<&V>, new: Option<&V>) -> Result<bool>
    where
        V: PartialEq,
    {
        self.0.compare_and_set(&key, expected, new).await
    }

    /// Replaces a key's value with what `change` makes of it, and gives that. No other write is lost: if one
    /// comes in between, `change` runs again.
    pub async fn update(&self, key: K, change: impl FnMut(Option<&V>) -> V) -> Result<V> {
        self.0.update(&key, change).await
    }

    /// Removes the entries that `remove` picks, and says how many. It spares one that changes meanwhile, or that
    /// cannot be decoded. Other processes may see some of the removals before the rest.
    pub async fn remove_if(&self, remove: impl FnMut(&K, &V) -> bool) -> Result<usize> {
        self.0.remove_if(remove).await
    }

    /// Queues an [`insert`](Self::insert). [`Self::flush`] reports a failure.
    pub fn queue_insert(&self, key: K, value: V) -> Result<()> {
        self.0.queue_set(&key, &value)
    }

    /// Queues a [`remove`](Self::remove).
    pub fn queue_remove<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<()>
    where
        K: Borrow<Q>,
    {
        self.0.queue_remove(key)
    }
}

impl<K: Key> Map<K, i64> {
    /// Adds to a key's value, or to 0, in one step in Redis, and gives the sum.
    pub async fn incr(&self, key: K, by: i64) -> Result<i64> {
        self.0.incr(&key, by).await
    }

    /// Queues an [`incr`](Self::incr).
    pub fn queue_incr(&self, key: K, by: i64) -> Result<()> {
        self.0.queue_incr(&key, by)
    }
}
