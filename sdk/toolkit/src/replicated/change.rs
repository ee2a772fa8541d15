//! Elements as a copy holds them, and the changes that listeners get.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec;
use crate::error::{Error, Result};
use crate::origin::Origin;

/// What a replicated structure can hold. Every type that serde can write and read has it.
pub trait Data: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// An element as Redis has it, and decoded.
pub(super) struct Item<V> {
    /// A copy, since a slice would keep its whole entry of the log in memory.
    pub stored: Arc<[u8]>,
    value: Result<Arc<V>, Arc<Error>>,
}

impl<V> Item<V> {
    pub(super) fn new(stored: &[u8], json: &[u8]) -> Self
    where
        V: DeserializeOwned,
    {
        Self { stored: stored.into(), value: codec::decode("value", json).map(Arc::new).map_err(Arc::new) }
    }

    pub(super) fn value(&self) -> Result<Arc<V>> {
        self.value.clone().map_err(Arc::unwrap_or_clone)
    }
}

impl<V> Clone for Item<V> {
    fn clone(&self) -> Self {
        Self { stored: self.stored.clone(), value: self.value.clone() }
    }
}

/// One element's change. Applying each change in turn to a copy of your own keeps it equal to the structure.
///
/// | Structure | `key` | Values |
/// |---|---|---|
/// | Map | The key | The value |
/// | Set | The member | `()` |
/// | Value | `()` | The value |
/// | List | The index at that moment. An addition or a removal shifts what follows | The element |
pub struct Change<K, V> {
    /// Which element changed.
    pub key: K,
    /// Who changed it. `None` if this is part of a net difference: after a reload, for a listener that fell
    /// far behind, or at the start of a `watch`.
    pub origin: Option<Origin>,
    pub(super) is_own: bool,
    pub(super) old: Option<Item<V>>,
    pub(super) new: Option<Item<V>>,
}

impl<K, V> Change<K, V> {
    pub(super) fn new(key: K, old: Option<Item<V>>, new: Option<Item<V>>) -> Self {
        Self { key, origin: None, is_own: false, old, new }
    }

    /// The value before, unless the element was added.
    pub fn old_value(&self) -> Result<Option<Arc<V>>> {
        self.old.as_ref().map(Item::value).transpose()
    }

    /// The value now, unless the element was removed.
    pub fn new_value(&self) -> Result<Option<Arc<V>>> {
        self.new.as_ref().map(Item::value).transpose()
    }

    /// Whether the element was not there before.
    pub fn is_addition(&self) -> bool {
        self.old.is_none()
    }

    /// Whether the element is gone.
    pub fn is_removal(&self) -> bool {
        self.new.is_none()
    }

    /// Whether it is known to have been made through this [`Toolkit`](crate::Toolkit).
    pub fn is_own(&self) -> bool {
        self.is_own
    }
}

impl<K: Clone, V> Clone for Change<K, V> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), old: self.old.clone(), new: self.new.clone(), ..*self }
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for Change<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut change = f.debug_struct("Change");
        change.field("key", &self.key).field("old", &self.old_value()).field("new", &self.new_value());
        change.field("origin", &self.origin).finish()
    }
}

type Next<K, V> = dyn FnMut(&mut Context<'_>) -> Poll<Result<Change<K, V>>> + Send + Sync;

/// A structure's changes, in the order in which every process sees them. It is also a [`Stream`], which never
/// ends.
pub struct Changes<K, V>(pub(super) Box<Next<K, V>>);

impl<K, V> Changes<K, V> {
    /// Waits for the next change. The structure shows it, or something later, already. Cancel-safe.
    ///
    /// An error stands for a change whose key is not a `K`, and the changes go on.
    pub async fn recv(&mut self) -> Result<Change<K, V>> {
        std::future::poll_fn(&mut self.0).await
    }
}

impl<K, V> Stream for Changes<K, V> {
    type Item = Result<Change<K, V>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        (self.0)(context).map(Some)
    }
}

impl<K, V> fmt::Debug for Changes<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}
