//! Writes, reads and loads a few keys of each cache. Every value names the call that it came from.

use std::time::Duration;

use anyhow::Result;
use rsc_toolkit::limits::NEAR_STALENESS;
use rsc_toolkit::{Cache, Error, IndexedCache, Toolkit};
use tokio::time::sleep;

use super::common::{Calls, is_transient, pause, retry_transient};
use crate::client::context::ClientContext;
use crate::history::CacheName::{self, Indexed, Plain, Unwritten};
use crate::history::{CacheOp, Item, Kind, Query, Tag};
use crate::limits::{
    CACHE_KEYS, LONG_TTL, NEAR_BYTES, OVERTAKEN_ONE_IN, PEER_FAILS_ONE_IN, PEER_GAP_MS, PEER_WORK_MS,
    RELOAD_TTL, SHORT_TTL,
};

const INDEX: &str = "term";

/// The error of a read. It is `None` if the loader failed on purpose.
type Failure = Option<Error>;

pub(super) struct Caches<'a> {
    ctx: &'a ClientContext,
    calls: Calls,
    /// Two handles of one cache.
    near: Cache<u32, Item>,
    plain: Cache<u32, Item>,
    indexed: IndexedCache<u32, Item>,
    unwritten: Cache<u32, Item>,
}

impl<'a> Caches<'a> {
    pub(super) async fn open(ctx: &'a ClientContext, toolkit: &Toolkit) -> Result<Self> {
        let indexed =
            || toolkit.indexed_cache("indexed", LONG_TTL, |item: &Item| item.0).index(INDEX, |it| it.term());
        Ok(Self {
            ctx,
            calls: Calls::new(ctx.config.process),
            near: retry_transient(async || toolkit.cache("plain", LONG_TTL).near(NEAR_BYTES).await).await?,
            plain: retry_transient(async || toolkit.cache("plain", LONG_TTL).await).await?,
            indexed: retry_transient(async || indexed().await).await?,
            unwritten: retry_transient(async || toolkit.cache("unwritten", RELOAD_TTL).await).await?,
        })
    }

    /// Reads have loops of their own, so that they go on while a write waits for Redis.
    pub(super) async fn work(&self) -> Result<()> {
        tokio::try_join!(
            self.repeat(|call, key| self.write_plain(call, key)),
            self.repeat(|call, key| self.read_key(Plain, &self.near, call, Query::Near(key), key)),
            self.repeat(|call, key| self.read_key(Plain, &self.plain, call, Query::Key(key), key)),
            self.repeat(|call, key| self.read_key(Unwritten, &self.unwritten, call, Query::Key(key), key)),
            self.repeat(|call, key| self.write_indexed(call, key)),
            self.repeat(|call, key| self.read_indexed(call, key)),
        )
        .map(drop)
    }

    async fn repeat<F: Future<Output = Result<(), Failure>>>(
        &self,
        step: impl Fn(Tag, u32) -> F,
    ) -> Result<()> {
        while !self.ctx.leave.is_cancelled() {
            match step(self.calls.next(), fastrand::u32(..CACHE_KEYS)).await {
                Err(Some(error)) if !is_transient(&error) => return Err(error.into()),
                _ => pause(PEER_GAP_MS).await,
            }
        }
        Ok(())
    }

    fn record(&self, cache: CacheName, op: CacheOp) {
        self.ctx.journal.record(Kind::Cache(cache, op));
    }

    async fn write<T>(
        &self,
        (cache, call): (CacheName, Tag),
        intent: CacheOp,
        write: impl Future<Output = Result<T, Error>>,
    ) -> Result<(), Failure> {
        self.record(cache, intent);
        let outcome = write.await.map(drop);
        let ended = match &outcome {
            Ok(()) => CacheOp::Written { call },
            Err(Error::InDoubt(_)) => CacheOp::InDoubt { call },
            Err(_) => CacheOp::NotWritten { call },
        };
        self.record(cache, ended);
        Ok(outcome?)
    }

    async fn write_plain(&self, call: Tag, key: u32) -> Result<(), Failure> {
        let (id, cache) = ((Plain, call), &self.near);
        let ttl = match fastrand::u32(..16) {
            0 => return self.write(id, CacheOp::Invalidate { call, key: None }, cache.clear()).await,
            1..=6 => {
                return self
                    .write(id, CacheOp::Invalidate { call, key: Some(key) }, cache.invalidate(&key))
                    .await;
            }
            7..=9 => SHORT_TTL,
            _ => LONG_TTL,
        };
        self.write(id, put(call, key, ttl), cache.put_for(&key, &Item(key, call), ttl)).await
    }

    async fn write_indexed(&self, call: Tag, key: u32) -> Result<(), Failure> {
        let (id, cache) = ((Indexed, call), &self.indexed);
        match fastrand::u32(..16) {
            0 => self.write(id, CacheOp::Invalidate { call, key: None }, cache.clear()).await,
            1..=7 => self.write(id, CacheOp::Invalidate { call, key: Some(key) }, cache.remove(&key)).await,
            _ => self.write(id, put(call, key, LONG_TTL), cache.upsert(&Item(key, call))).await,
        }
    }

    async fn read<T: IntoIterator<Item = Item>, E: Into<Failure>>(
        &self,
        (cache, call): (CacheName, Tag),
        query: Query,
        read: impl Future<Output = Result<T, E>>,
    ) -> Result<(), Failure> {
        self.record(cache, CacheOp::Read { call, query });
        let items = read.await.map_err(Into::into)?.into_iter().collect();
        self.record(cache, CacheOp::Got { call, items });
        Ok(())
    }

    async fn load(&self, (cache, call): (CacheName, Tag), key: u32) -> Result<Item, Failure> {
        self.record(cache, CacheOp::Load { call, key });
        pause(PEER_WORK_MS).await;
        // Where a round trip takes longer than a load, other peers' writes seldom overtake one.
        if cache != Unwritten && fastrand::u32(..OVERTAKEN_ONE_IN) == 0 {
            let call = self.calls.next();
            let intent = CacheOp::Invalidate { call, key: Some(key) };
            match cache {
                Indexed => self.write((cache, call), intent, self.indexed.remove(&key)).await?,
                _ => self.write((cache, call), intent, self.near.invalidate(&key)).await?,
            }
        }
        let succeeds = fastrand::u32(..PEER_FAILS_ONE_IN) > 0;
        self.record(cache, CacheOp::Loaded { call, succeeds });
        if succeeds { Ok(Item(key, call)) } else { Err(None) }
    }

    async fn read_key(
        &self,
        name: CacheName,
        cache: &Cache<u32, Item>,
        call: Tag,
        query: Query,
        key: u32,
    ) -> Result<(), Failure> {
        let id = (name, call);
        if fastrand::u32(..3) > 0 {
            let load = async || self.load(id, key).await.map(Some);
            self.read(id, query, cache.get_or_load(&key, load)).await?;
        }
        // After a load, this shows whether it was stored.
        self.read((name, self.calls.next()), query, cache.get(&key)).await
    }

    async fn read_indexed(&self, call: Tag, key: u32) -> Result<(), Failure> {
        let (id, cache, term) = ((Indexed, call), &self.indexed, Item(key, call).term());
        let (one, all) = (
            async || self.load(id, key).await.map(Some),
            async || self.load(id, key).await.map(|it| vec![it]),
        );
        match fastrand::u32(..4) {
            0 => self.read(id, Query::Key(key), cache.get(&key)).await,
            1 => self.read(id, Query::Key(key), cache.get_or_load(&key, one)).await,
            2 => self.read(id, Query::Term(term), cache.find(INDEX, &term)).await,
            _ => self.read(id, Query::Term(term), cache.find_or_load(INDEX, &term, all)).await,
        }
    }

    /// Records the near copies beside Redis's values, and the index beside the values that it is of.
    pub(super) async fn compare_at_rest(&self) -> Result<()> {
        let keys = || 0..CACHE_KEYS;
        let near = async || gather(keys(), async |key| self.near.get(&key).await).await;
        self.compare(Plain, near, async || gather(keys(), async |key| self.plain.get(&key).await).await)
            .await?;
        let index = async || gather(Item::terms(), async |term| self.indexed.find(INDEX, &term).await).await;
        self.compare(Indexed, index, async || gather(keys(), async |key| self.indexed.get(&key).await).await)
            .await
    }

    /// A copy may be behind for a while, and a value may expire. So one that differs counts only if Redis has been the same
    /// for as long as that may last.
    async fn compare(
        &self,
        cache: CacheName,
        copy: impl AsyncFn() -> Result<Vec<Item>>,
        stored: impl AsyncFn() -> Result<Vec<Item>>,
    ) -> Result<()> {
        loop {
            let (redis, mut seen) = (stored().await?, copy().await?);
            if seen != redis {
                sleep(NEAR_STALENESS).await;
                seen = copy().await?;
            }
            if seen == redis || stored().await? == redis {
                self.record(cache, CacheOp::AtRest { copy: seen, redis });
                return Ok(());
            }
        }
    }
}

fn put(call: Tag, key: u32, ttl: Duration) -> CacheOp {
    CacheOp::Put { call, key, ttl_ms: ttl.as_millis() as u64 }
}

/// What all the queries give, sorted.
async fn gather<Q: Copy, T: IntoIterator<Item = Item>>(
    queries: impl Iterator<Item = Q>,
    read: impl AsyncFn(Q) -> Result<T, Error>,
) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for query in queries {
        items.extend(retry_transient(async || read(query).await).await?);
    }
    items.sort_unstable();
    Ok(items)
}
