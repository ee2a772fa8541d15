//! Keys with values: the contents of a map, a set and a value, and the writes that they share.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use rsc_redis::Script;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::change::{Change, Data, Item};
use super::copy::{Contents, SizedChange};
use super::replica::Replica;
use crate::codec;
use crate::codec::encode_checked;
use crate::error::{Error, Result};
use crate::limits;
use crate::scripts::structure_script;

pub(super) static TABLE: LazyLock<Script> =
    LazyLock::new(|| structure_script(include_str!("../lua/table.lua")));

/// What can be a key of a map or a member of a set. Keys that are equal must serialize alike.
pub trait Key: Data + Clone + Eq + Hash {}

impl<T: Data + Clone + Eq + Hash> Key for T {}

pub(super) struct Table<K, V> {
    /// Each with the size of its key.
    items: HashMap<K, (Item<V>, usize)>,
    /// The keys that are not a `K`, and why not.
    undecodable: HashMap<Box<[u8]>, Error>,
}

impl<K: Key, V: Data> Table<K, V> {
    pub(super) fn item<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&Item<V>>
    where
        K: Borrow<Q>,
    {
        self.items.get(key).map(|(item, _)| item)
    }

    pub(super) fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Result<Option<Arc<V>>>
    where
        K: Borrow<Q>,
    {
        self.item(key).map(Item::value).transpose()
    }

    pub(super) fn len(&self) -> usize {
        self.items.len() + self.undecodable.len()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Result<(K, Arc<V>)>> {
        let entries = self.items.iter().map(|(key, (item, _))| Ok((key.clone(), item.value()?)));
        entries.chain(self.undecodable.values().cloned().map(Err))
    }

    /// An empty `json` removes the key.
    fn put(&mut self, stored_key: &[u8], json: &[u8]) -> SizedChange<Self> {
        let (new, size) = ((!json.is_empty()).then(|| Item::new(json, json)), stored_key.len());
        let change = match (decode_key::<K>(stored_key), new) {
            (Ok(key), Some(new)) => {
                let old = self.items.insert(key.clone(), (new.clone(), size));
                Ok(Change::new(key, old.map(|(old, _)| old), Some(new)))
            }
            (Ok(key), None) => {
                let old = self.items.remove(&key);
                Ok(Change::new(key, old.map(|(old, _)| old), None))
            }
            (Err(error), new) => {
                match new {
                    Some(_) => self.undecodable.insert(stored_key.into(), error.clone()),
                    None => self.undecodable.remove(stored_key),
                };
                Err(error)
            }
        };
        (change, size)
    }
}

/// Two fields in Redis must not decode to one key here, so a key is accepted only in the encoding that we would
/// write.
fn decode_key<K: Key>(stored: &[u8]) -> Result<K> {
    let key = codec::decode("key", stored)?;
    if codec::encode_key("key", &key)? == stored {
        return Ok(key);
    }
    let cause = "it is stored in another form than this type writes".into();
    Err(Error::Decode { what: "key", wanted: std::any::type_name::<K>(), cause })
}

/// Encodes a key, and checks that every copy will decode it as the same key.
pub(super) fn encode_new_key<K: Key>(key: &K) -> Result<Vec<u8>> {
    let stored = codec::encode_key("key", key)?;
    match decode_key::<K>(&stored) {
        Ok(decoded) if decoded == *key => Ok(stored),
        _ => Err(Error::Encode { what: "key", cause: "it would not read back as the same key".into() }),
    }
}

impl<K: Key, V: Data> Contents for Table<K, V> {
    type Key = K;
    type Value = V;

    fn load(stored: Vec<Bytes>) -> Self {
        let mut table = Self::default();
        stored.as_chunks().0.iter().for_each(|[key, json]| _ = table.put(key, json));
        table
    }

    fn apply(&mut self, effect: Bytes, emit: &mut dyn FnMut(SizedChange<Self>)) -> Option<()> {
        let [key, json] = codec::unpack(effect)?;
        emit(self.put(&key, &json));
        Some(())
    }

    fn difference(&self, new: &Self, emit: &mut dyn FnMut(SizedChange<Self>)) {
        for (key, (old, size)) in self.items.iter().filter(|(key, _)| !new.items.contains_key(key)) {
            emit((Ok(Change::new(key.clone(), Some(old.clone()), None)), *size));
        }
        for (key, (item, size)) in &new.items {
            let old = self.item(key);
            if old.is_none_or(|old| old.stored != item.stored) {
                emit((Ok(Change::new(key.clone(), old.cloned(), Some(item.clone()))), *size));
            }
        }
        for (_, error) in new.undecodable.iter().filter(|(key, _)| !self.undecodable.contains_key(*key)) {
            emit((Err(error.clone()), 0));
        }
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { items: HashMap::new(), undecodable: HashMap::new() }
    }
}

impl<K: Clone, V> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), undecodable: self.undecodable.clone() }
    }
}

impl<K: Key, V: Data> Replica<Table<K, V>> {
    /// Says whether the key is new.
    pub(super) async fn set(&self, key: &K, value: &V) -> Result<bool> {
        Ok(!self.write(&[b"set", &encode_new_key(key)?, &encode_checked("value", value)?]).await?.is_empty())
    }

    pub(super) fn queue_set(&self, key: &K, value: &V) -> Result<()> {
        self.queue(&[b"set", &encode_new_key(key)?, &encode_checked("value", value)?])
    }

    pub(super) async fn remove<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>> {
        let result = self.write(&[b"remove", &codec::encode_key("key", key)?]).await?;
        result.strip_prefix(b"=").map(|json| codec::decode("removed value", json)).transpose()
    }

    pub(super) fn queue_remove<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<()> {
        self.queue(&[b"remove", &codec::encode_key("key", key)?])
    }

    pub(super) async fn incr(&self, key: &K, by: i64) -> Result<i64> {
        let sum = self.write(&[b"incr", &encode_new_key(key)?, by.to_string().as_bytes()]).await?;
        codec::parse(&sum).ok_or_else(|| Error::malformed("sum"))
    }

    pub(super) fn queue_incr(&self, key: &K, by: i64) -> Result<()> {
        self.queue(&[b"incr", &encode_new_key(key)?, by.to_string().as_bytes()])
    }

    /// Values are compared here and not as JSON, which equal values need not share.
    pub(super) async fn compare_and_set(&self, key: &K, expected: Option<&V>, new: Option<&V>) -> Result<bool>
    where
        V: PartialEq,
    {
        let new = new.map(|new| encode_checked("value", new)).transpose()?.unwrap_or_default();
        let decide = |old: Option<&V>| Ok((old == expected).then(|| (new.clone(), ())));
        Ok(self.swap(key, decide).await?.is_some())
    }

    pub(super) async fn update(&self, key: &K, mut change: impl FnMut(Option<&V>) -> V) -> Result<V> {
        let decide = |old: Option<&V>| {
            let new = change(old);
            Ok(Some((encode_checked("value", &new)?, new)))
        };
        Ok(self.swap(key, decide).await?.expect("every value leads to a new one"))
    }

    /// Replaces a value with what `decide` makes of it, and asks again if Redis had another by then.
    async fn swap<T>(
        &self,
        key: &K,
        mut decide: impl FnMut(Option<&V>) -> Result<Option<(Vec<u8>, T)>>,
    ) -> Result<Option<T>> {
        let (log, stored_key) = (self.writer.log(), encode_new_key(key)?);
        let deadline = Instant::now() + log.namespace().timeout;
        let (mut backoff, mut is_fresh) = (limits::CONFLICT_BACKOFF, false);
        loop {
            let old = self.read().item(key).cloned();
            match old.as_ref().map(Item::value).transpose().and_then(|old| decide(old.as_deref())) {
                Ok(Some((new, outcome))) => {
                    let expected = old.as_ref().map_or(&[][..], |old| &old.stored);
                    if !self.write(&[b"swap", &stored_key, expected, &new]).await?.is_empty() {
                        return Ok(Some(outcome));
                    }
                    if Instant::now() >= deadline {
                        return Err(Error::Contended(log.name().to_owned()));
                    }
                    sleep(backoff.next_jittered()).await;
                }
                // The refusal may be based on a stale copy, so catch up and decide again.
                refusal if is_fresh => return refusal.map(|_| None),
                _ => {
                    self.sync().await?;
                    is_fresh = true;
                }
            }
        }
    }

    pub(super) async fn remove_if(&self, mut remove: impl FnMut(&K, &V) -> bool) -> Result<usize> {
        self.sync().await?;
        let (table, mut operations) = (self.read().clone(), Vec::new());
        for (key, (item, _)) in &table.items {
            if item.value().is_ok_and(|value| remove(key, &value)) {
                operations.push(codec::pack(&[b"swap", &codec::encode_key("key", key)?, &item.stored, b""]));
            }
        }
        self.write_all(operations).await
    }
}
