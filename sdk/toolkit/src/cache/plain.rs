//! The cache: values by key, spread over Redis's slots, with copies in the process if asked.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all, try_join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::expiry::Expiry;
use super::loads::{Loadable, Loads};
use super::near::{NearCache, NearEntry};
use super::partition::{Partition, PartitionKey, partition_of};
use crate::codec::{decode, encode_checked, encode_key};
use crate::error::{Error, Result};
use crate::keys::check_name;
use crate::limits;
use crate::toolkit::Toolkit;

/// Values by key, which expire. Clones share everything.
///
/// ```no_run
/// # async fn example(toolkit: rsc_toolkit::Toolkit) -> anyhow::Result<()> {
/// # async fn price_in_database(_: &str) -> anyhow::Result<Option<u64>> { Ok(None) }
/// # use std::time::Duration;
/// let prices = toolkit.cache::<String, u64>("prices", Duration::from_secs(300)).near(16 << 20).await?;
/// let price = prices.get_or_load("sku-1", || price_in_database("sku-1")).await?;
/// prices.invalidate("sku-1").await?; // after the database has changed
/// # Ok(()) }
/// ```
pub struct Cache<K, V> {
    inner: Arc<Inner<V>>,
    key: PhantomData<fn(K)>,
}

struct Inner<V> {
    expiry: Expiry,
    absence: Option<Expiry>,
    partitions: Vec<Partition>,
    /// One for each partition, or none.
    near: Vec<Arc<NearCache<V>>>,
    loads: Loads,
    _followers: Vec<AbortOnDropHandle<()>>,
}

/// The options of a [`Cache`]. Await it to open the cache.
#[derive(Debug)]
#[must_use = "nothing is opened until this is awaited"]
pub struct CacheBuilder<K, V> {
    toolkit: Toolkit,
    name: String,
    expiry: Expiry,
    absence: Option<Duration>,
    near: usize,
    types: PhantomData<fn(K) -> V>,
}

impl Toolkit {
    /// Opens a cache. Handles of one name may differ in their options; a value keeps its writer's.
    pub fn cache<K, V>(&self, name: &str, expiry: impl Into<Expiry>) -> CacheBuilder<K, V> {
        let (toolkit, name, expiry) = (self.clone(), name.to_owned(), expiry.into());
        CacheBuilder { toolkit, name, expiry, absence: None, near: 0, types: PhantomData }
    }
}

impl<K, V: Send + 'static> CacheBuilder<K, V> {
    /// Remembers for so long that a loader found nothing. Unless set, it is asked again each time.
    pub fn remember_absence(self, ttl: Duration) -> Self {
        Self { absence: Some(ttl), ..self }
    }

    /// Keeps about so many bytes of values in this process, where a hit does no I/O. A change through another
    /// handle reaches them within [`NEAR_STALENESS`](crate::limits::NEAR_STALENESS), even if Redis is cut off.
    pub fn near(self, bytes: usize) -> Self {
        Self { near: bytes, ..self }
    }

    async fn open(self) -> Result<Cache<K, V>> {
        check_name("name", &self.name)?;
        let expiry = self.expiry.check()?;
        let absence = self.absence.map(|ttl| Expiry::fixed(ttl).check()).transpose()?;
        let count = limits::PARTITIONS.get() as usize;
        let partitions =
            Vec::from_iter((0..count).map(|index| Partition::new(&self.toolkit, &self.name, index)));
        partitions[0].key("").open(expiry).await?;

        let (mut near, mut followers) = (Vec::new(), Vec::new());
        if self.near > 0 {
            for reader in try_join_all(partitions.iter().map(|partition| partition.log.reader())).await? {
                let copies = Arc::new(NearCache::new(self.near / count));
                followers.push(AbortOnDropHandle::new(tokio::spawn(copies.clone().follow(reader))));
                near.push(copies);
            }
        }
        let inner =
            Inner { expiry, absence, partitions, near, loads: Loads::default(), _followers: followers };
        Ok(Cache { inner: Arc::new(inner), key: PhantomData })
    }
}

impl<K: 'static, V: Send + 'static> IntoFuture for CacheBuilder<K, V> {
    type Output = Result<Cache<K, V>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.open())
    }
}

/// All calls are cancel-safe, but a write that is cancelled may still take effect.
impl<K, V: Serialize + DeserializeOwned + Clone> Cache<K, V> {
    /// The value, if it is cached.
    pub async fn get<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>>
    where
        K: Borrow<Q>,
    {
        let key = encode_key("key", key)?;
        match self.inner.get_near(&key) {
            Some(value) => Ok(value),
            // Boxed, so that a hit does not pay for the size of this future.
            None => Ok(Box::pin(self.inner.fetch(&self.inner.key(key))).await?.flatten()),
        }
    }

    /// The value, from `load` if it is not cached. One caller in all processes loads, and the others wait for
    /// it, up to the toolkit's timeout. If it fails, is cancelled or dies, the next one loads.
    ///
    /// What was loaded is returned but not stored if the key was put, invalidated or cleared meanwhile.
    pub async fn get_or_load<Q, E, F>(&self, key: &Q, load: impl FnOnce() -> F) -> Result<Option<V>, E>
    where
        K: Borrow<Q>,
        Q: Serialize + ?Sized,
        E: From<Error>,
        F: Future<Output = Result<Option<V>, E>>,
    {
        let key = encode_key("key", key)?;
        match self.inner.get_near(&key) {
            Some(value) => Ok(value),
            None => Box::pin(self.inner.fetch_or_load(self.inner.key(key), load)).await,
        }
    }

    /// Stores a value.
    pub async fn put<Q: Serialize + ?Sized>(&self, key: &Q, value: &V) -> Result<()>
    where
        K: Borrow<Q>,
    {
        self.put_for(key, value, self.inner.expiry).await
    }

    /// Stores a value with an expiry of its own.
    pub async fn put_for<Q: Serialize + ?Sized>(
        &self,
        key: &Q,
        value: &V,
        expiry: impl Into<Expiry>,
    ) -> Result<()>
    where
        K: Borrow<Q>,
    {
        let (entry, json) = (self.inner.key(encode_key("key", key)?), encode_checked("value", value)?);
        let outcome = entry.put(&json, expiry.into().check()?).await;
        self.inner.forget(&entry.key);
        outcome
    }

    /// Removes a value, and keeps a load that is under way from storing one. It works with full memory too.
    pub async fn invalidate<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<()>
    where
        K: Borrow<Q>,
    {
        let entry = self.inner.key(encode_key("key", key)?);
        let outcome = entry.remove(self.inner.expiry).await;
        self.inner.forget(&entry.key);
        outcome
    }

    /// Invalidates every key, in constant time. Redis gets the memory back as the values would have expired.
    pub async fn clear(&self) -> Result<()> {
        let Inner { partitions, near, expiry, .. } = &*self.inner;
        let keys = Vec::from_iter(partitions.iter().map(|partition| partition.key("")));
        let outcomes = join_all(keys.iter().map(|entry| entry.remove(*expiry))).await;
        near.iter().for_each(|near| near.forget(b""));
        let partly = outcomes.iter().any(Result::is_ok);
        outcomes.into_iter().collect::<Result<()>>().map_err(|error| match error {
            Error::Redis(error) if partly => Error::InDoubt(error),
            error => error,
        })
    }
}

impl<V: Serialize + DeserializeOwned + Clone> Inner<V> {
    fn key(&self, key: Vec<u8>) -> PartitionKey {
        self.partitions[partition_of(&key)].key(key)
    }

    fn near(&self, key: &[u8]) -> Option<&NearCache<V>> {
        self.near.get(partition_of(key)).map(Arc::as_ref)
    }

    fn get_near(&self, key: &[u8]) -> Option<Option<V>> {
        self.near(key)?.get(key, Instant::now())
    }

    /// Lets this handle read its own write, without waiting for the log.
    fn forget(&self, key: &[u8]) {
        if let Some(near) = self.near(key) {
            near.forget(key);
        }
    }

    /// `Some(None)` is a cached absence.
    async fn fetch(&self, entry: &PartitionKey) -> Result<Option<Option<V>>> {
        let (near, sent) = (self.near(&entry.key).map(|near| (near, near.change_count())), Instant::now());
        let Some(found) = entry.get(true).await? else { return Ok(None) };
        let value = (!found.json.is_empty()).then(|| decode::<V>("cached value", &found.json)).transpose()?;
        if let Some((near, change_count)) = near {
            let keep = if found.idle.is_zero() {
                found.left
            } else {
                found.left.min(found.idle / limits::REFRESHES_PER_IDLE)
            };
            let (value, bytes) = (value.clone(), found.json.len());
            near.insert_if_current(
                &entry.key,
                change_count,
                NearEntry { value, bytes, position: found.position, until: sent + keep },
            );
        }
        Ok(Some(value))
    }

    async fn fetch_or_load<E: From<Error>, F: Future<Output = Result<Option<V>, E>>>(
        &self,
        entry: PartitionKey,
        load: impl FnOnce() -> F,
    ) -> Result<Option<V>, E> {
        let lease = match self.loads.find_or_claim(&entry, || self.fetch(&entry)).await? {
            Ok(cached) => return Ok(cached),
            Err(lease) => lease,
        };
        let loaded = load().await?;
        let (json, expiry) = match (&loaded, self.absence) {
            (Some(value), _) => (encode_checked("value", value)?, self.expiry),
            (None, Some(absence)) => (Vec::new(), absence),
            (None, None) => {
                lease.found_nothing();
                return Ok(None);
            }
        };
        let stored = entry.fill(&lease, &json, expiry).await;
        lease.end(entry.log(), stored);
        Ok(loaded)
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), key: PhantomData }
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.inner.partitions[0].log.name()).finish()
    }
}
