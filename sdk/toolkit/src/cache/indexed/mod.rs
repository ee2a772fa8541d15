//! The indexed cache: values by id and by the terms of its indexes, all in one slot.

mod schema;
pub(super) mod store;

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::schema::Schema;
use self::store::{ALL, Load, Store, StoredValue};
use super::expiry::Expiry;
use super::loads::Loads;
use crate::codec::{decode, encode_key};
use crate::error::{Error, Result};
use crate::keys::check_name;
use crate::toolkit::Toolkit;

/// Values that expire, found by their id or by a term. Clones share everything.
///
/// ```no_run
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Car { vin: String, color: String, options: Vec<String> }
/// # async fn example(toolkit: rsc_toolkit::Toolkit, car: Car) -> rsc_toolkit::Result<()> {
/// let cars = toolkit
///     .indexed_cache("cars", std::time::Duration::from_secs(300), |car: &Car| car.vin.clone())
///     .index("color", |car| car.color.clone())
///     .multi_index("option", |car| car.options.clone())
///     .await?;
/// cars.upsert(&car).await?;
/// let red = cars.find("color", "red").await?;
/// # Ok(()) }
/// ```
pub struct IndexedCache<I, V> {
    inner: Arc<Inner<V>>,
    id: PhantomData<fn(I)>,
}

struct Inner<V> {
    store: Store,
    schema: Schema<V>,
    expiry: Expiry,
    loads: Loads,
}

/// The indexes of an [`IndexedCache`]. Await it to open the cache.
#[must_use = "nothing is opened until this is awaited"]
pub struct IndexedCacheBuilder<I, V> {
    toolkit: Toolkit,
    name: String,
    expiry: Expiry,
    schema: Schema<V>,
    id: PhantomData<fn(I)>,
}

impl Toolkit {
    /// Opens an indexed cache. Every handle of one name must declare the same indexes.
    pub fn indexed_cache<I: Serialize, V>(
        &self,
        name: &str,
        expiry: impl Into<Expiry>,
        id: impl Fn(&V) -> I + Send + Sync + 'static,
    ) -> IndexedCacheBuilder<I, V> {
        let (toolkit, name, expiry) = (self.clone(), name.to_owned(), expiry.into());
        IndexedCacheBuilder { toolkit, name, expiry, schema: Schema::new(id), id: PhantomData }
    }
}

impl<I, V> IndexedCacheBuilder<I, V> {
    /// Adds an index in which each value has one term. Terms are equal if their JSON is.
    pub fn index<T: Serialize>(
        mut self,
        name: impl Into<String>,
        term: impl Fn(&V) -> T + Send + Sync + 'static,
    ) -> Self {
        self.schema.add(name.into(), "single", move |value| [term(value)]);
        self
    }

    /// Adds an index in which a value has any number of terms.
    pub fn multi_index<T: IntoIterator<Item: Serialize>>(
        mut self,
        name: impl Into<String>,
        terms: impl Fn(&V) -> T + Send + Sync + 'static,
    ) -> Self {
        self.schema.add(name.into(), "multi", terms);
        self
    }

    async fn open(self) -> Result<IndexedCache<I, V>> {
        check_name("name", &self.name)?;
        let expiry = self.expiry.check()?;
        let store = Store::new(&self.toolkit, &self.name, &self.schema.definition()?);
        store.open(expiry).await?;
        let inner = Inner { store, schema: self.schema, expiry, loads: Loads::default() };
        Ok(IndexedCache { inner: Arc::new(inner), id: PhantomData })
    }
}

impl<I: 'static, V: 'static> IntoFuture for IndexedCacheBuilder<I, V> {
    type Output = Result<IndexedCache<I, V>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.open())
    }
}

/// All calls are cancel-safe, but a write that is cancelled may still take effect.
///
/// A call that covers many values takes them a page at a time, in the order of their ids' JSON. It meets no id
/// twice, and misses no value that matched all the while.
impl<I, V: Serialize + DeserializeOwned> IndexedCache<I, V> {
    /// Stores a value in place of any with its id, and moves it to its terms.
    pub async fn upsert(&self, value: &V) -> Result<()> {
        self.upsert_all([value]).await
    }

    /// Stores several values in one step.
    pub async fn upsert_all<'a>(&self, values: impl IntoIterator<Item = &'a V>) -> Result<()>
    where
        V: 'a,
    {
        let Inner { store, schema, expiry, .. } = &*self.inner;
        store.store(&schema.pack(values)?, *expiry, None).await
    }

    /// The value with this id.
    pub async fn get<Q: Serialize + ?Sized>(&self, id: &Q) -> Result<Option<V>>
    where
        I: Borrow<Q>,
    {
        self.by_id(&encode_key("id", id)?).await
    }

    /// The values that have a term. It fails if one cannot be decoded; [`Self::find_each`] does not.
    pub async fn find(&self, index: &str, term: &(impl Serialize + ?Sized)) -> Result<Vec<V>> {
        self.find_each(index, term).await?.into_iter().collect()
    }

    /// The values that have a term, with an error in place of each that cannot be decoded.
    pub async fn find_each(&self, index: &str, term: &(impl Serialize + ?Sized)) -> Result<Vec<Result<V>>> {
        self.by_prefix(&self.inner.schema.prefix(index, term)?).await
    }

    /// The values that meet a condition, and an error for each that cannot be decoded. It reads the whole
    /// cache, and keeps no sliding value alive.
    pub async fn find_if(&self, mut condition: impl FnMut(&V) -> bool) -> Result<Vec<Result<V>>> {
        let (mut found, mut after) = (Vec::new(), Some(Bytes::new()));
        while let Some(page) = self.inner.store.page(ALL, &mut after, false).await? {
            found.extend(
                page.iter().map(value_of).filter(|value| value.as_ref().map_or(true, &mut condition)),
            );
        }
        Ok(found)
    }

    /// The value with this id, from `load` if it is not cached, as in [`Self::find_or_load`].
    pub async fn get_or_load<Q, E, F>(&self, id: &Q, load: impl FnOnce() -> F) -> Result<Option<V>, E>
    where
        I: Borrow<Q>,
        Q: Serialize + ?Sized,
        E: From<Error>,
        F: Future<Output = Result<Option<V>, E>>,
    {
        let id = encode_key("id", id)?;
        let find = || async { Ok(self.by_id(&id).await?.map(|value| vec![value])) };
        let load = || async { load().await.map(Vec::from_iter) };
        Ok(self.loaded([ALL, &id].concat(), find, load).await?.pop())
    }

    /// The values that have a term, from `load` if none is cached. One caller in all processes loads, and the
    /// others wait for it, up to the toolkit's timeout.
    ///
    /// A loaded value is returned but not stored if it was upserted or removed meanwhile, in whatever way.
    pub async fn find_or_load<E: From<Error>, F: Future<Output = Result<Vec<V>, E>>>(
        &self,
        index: &str,
        term: &(impl Serialize + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<Vec<V>, E> {
        let prefix = self.inner.schema.prefix(index, term)?;
        let find = || async {
            let found = self.by_prefix(&prefix).await?.into_iter().collect::<Result<Vec<_>>>()?;
            Ok((!found.is_empty()).then_some(found))
        };
        self.loaded(prefix.clone(), find, load).await
    }

    /// Removes the value with this id, and says whether there was one.
    pub async fn remove<Q: Serialize + ?Sized>(&self, id: &Q) -> Result<bool>
    where
        I: Borrow<Q>,
    {
        Ok(self.inner.store.remove(&[&encode_key("id", id)?, b""]).await? > 0)
    }

    /// Removes the values that have a term, and counts them. A failure can leave some.
    pub async fn remove_by(&self, index: &str, term: &(impl Serialize + ?Sized)) -> Result<usize> {
        self.inner.store.remove_by(&self.inner.schema.prefix(index, term)?).await
    }

    /// Removes the values that meet a condition, and counts them. One that is written again after it was
    /// judged stays. One that cannot be decoded stays too, and is the error once all others are done.
    pub async fn remove_if(&self, mut condition: impl FnMut(&V) -> bool) -> Result<usize> {
        let store = &self.inner.store;
        store.invalidate_loads().await?;
        let (mut removed, mut after, mut undecodable) = (0, Some(Bytes::new()), None);
        while let Some(page) = store.page(ALL, &mut after, false).await? {
            let mut selected = Vec::new();
            for stored in &page {
                match value_of(stored) {
                    Ok(value) if condition(&value) => selected.extend([&stored.id[..], &stored.version[..]]),
                    Ok(_) => {}
                    Err(error) => undecodable = Some(error),
                }
            }
            if !selected.is_empty() {
                removed += store.remove(&selected).await?;
            }
        }
        undecodable.map_or(Ok(removed), Err)
    }

    /// Removes every value.
    pub async fn clear(&self) -> Result<()> {
        self.inner.store.clear().await
    }

    async fn by_id(&self, id: &[u8]) -> Result<Option<V>> {
        self.inner.store.get(id, true).await?.as_ref().map(value_of).transpose()
    }

    async fn by_prefix(&self, prefix: &[u8]) -> Result<Vec<Result<V>>> {
        let (mut found, mut after) = (Vec::new(), Some(Bytes::new()));
        while let Some(page) = self.inner.store.page(prefix, &mut after, true).await? {
            found.extend(page.iter().map(value_of));
        }
        Ok(found)
    }

    async fn loaded<E: From<Error>, Find, F>(
        &self,
        subject: Vec<u8>,
        find: impl Fn() -> Find,
        load: impl FnOnce() -> F,
    ) -> Result<Vec<V>, E>
    where
        Find: Future<Output = Result<Option<Vec<V>>>>,
        F: Future<Output = Result<Vec<V>, E>>,
    {
        let Inner { store, schema, expiry, loads } = &*self.inner;
        let subject = Load { store: store.clone(), subject };
        let lease = match loads.find_or_claim(&subject, find).await? {
            Ok(cached) => return Ok(cached),
            Err(lease) => lease,
        };
        let loaded = load().await?;
        if loaded.is_empty() {
            lease.found_nothing();
        } else {
            let stored = store.store(&schema.pack(&loaded)?, *expiry, Some((&subject, &lease))).await;
            lease.end(store.log(), stored);
        }
        Ok(loaded)
    }
}

fn value_of<V: DeserializeOwned>(stored: &StoredValue) -> Result<V> {
    decode("cached value", &stored.json)
}

impl<I, V> Clone for IndexedCache<I, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), id: PhantomData }
    }
}

impl<I, V> fmt::Debug for IndexedCache<I, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IndexedCache").field(&self.inner.store.log().name()).finish()
    }
}
