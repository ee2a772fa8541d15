//! The replicated set: a table whose values are all `()`.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;

use super::replica::Replica;
use super::structure::{spec, structure};
use super::table::{Key, TABLE, Table};
use crate::error::Result;
use crate::open::Open;
use crate::toolkit::Toolkit;

impl Toolkit {
    /// Opens a set, and loads it.
    pub fn set<T: Key>(&self, name: &str) -> Open<Set<T>> {
        Open::new(self, name, spec("set"), |toolkit, log| {
            Box::pin(async move { Replica::open(toolkit.queues.writer(log, &TABLE)).await.map(Set) })
        })
    }
}

/// A set that every process has a copy of. It is read and written as a [`Map`](crate::Map) is.
pub struct Set<T: Key>(Arc<Replica<Table<T, ()>>>);

structure!(Set<T: Key>, changes: <T, ()>);

impl<T: Key> Set<T> {
    /// Whether this is a member.
    pub fn contains<Q: Eq + Hash + ?Sized>(&self, member: &Q) -> bool
    where
        T: Borrow<Q>,
    {
        self.0.read().item(member).is_some()
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.0.read().len()
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All of it at one moment. It is an error if any member cannot be decoded; [`Self::members`] gives the rest.
    pub fn snapshot(&self) -> Result<HashSet<T>> {
        self.members().into_iter().collect()
    }

    /// Each member at one moment, or why it cannot be decoded.
    pub fn members(&self) -> Vec<Result<T>> {
        self.0.read().entries().map(|entry| entry.map(|(member, _)| member)).collect()
    }

    /// Adds a member, and says whether it is new. Of several processes that add it at once, one is told so.
    pub async fn insert(&self, member: T) -> Result<bool> {
        self.0.set(&member, &()).await
    }

    /// Removes a member, and says whether it was one.
    pub async fn remove<Q: Serialize + ?Sized>(&self, member: &Q) -> Result<bool>
    where
        T: Borrow<Q>,
    {
        Ok(self.0.remove(member).await?.is_some())
    }

    /// Removes the members that `remove` picks, and says how many.
    pub async fn remove_if(&self, mut remove: impl FnMut(&T) -> bool) -> Result<usize> {
        self.0.remove_if(|member, ()| remove(member)).await
    }

    /// Queues an [`insert`](Self::insert). [`Self::flush`] reports a failure.
    pub fn queue_insert(&self, member: T) -> Result<()> {
        self.0.queue_set(&member, &())
    }

    /// Queues a [`remove`](Self::remove).
    pub fn queue_remove<Q: Serialize + ?Sized>(&self, member: &Q) -> Result<()>
    where
        T: Borrow<Q>,
    {
        self.0.queue_remove(member)
    }
}
