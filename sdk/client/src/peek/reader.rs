//! Reads a stream's shards, one generation after another.
//!
//! A key is in one shard for a whole generation. So each key comes in order if a generation is begun only once every
//! shard of the one before was read to its end, by a read made after that generation was known to have ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::{self, SelectAll, Stream};
use futures_util::{FutureExt, StreamExt};
use rsc_protocol::http::{Direction, Generations};
use rsc_protocol::shard::ShardRef;
use rsc_protocol::{EntryId, Generation, Incarnation, ShardIndex, ShardKey, StreamName, shard_for_key};
use rsc_shard::{GenerationRead, RangeRead, Records, ShardExtent, Shards};
use tokio::time::{Instant, sleep, timeout_at};

use super::position::Position;
use super::record::PeekedRecord;
use crate::error::{Error, Result};
use crate::limits::{PEEK_BACKOFF, PEEK_POLL, PEEK_READ_BYTES, PEEK_ROUND_BYTES, WARNING_INTERVAL};
use crate::transport::connections::Connections;
use crate::transport::coordinators::Coordinators;
use crate::transport::request::Request;

#[derive(Default)]
pub(super) struct Options {
    pub(super) key: Option<Bytes>,
    pub(super) since_ms: Option<u64>,
    pub(super) until_ms: Option<u64>,
    pub(super) follow: bool,
}

type Notifications = Pin<Box<dyn Stream<Item = ShardIndex> + Send + Sync>>;

struct Source {
    key: ShardKey,
    position: Position,
    /// Whether it is in [`Reader::due`].
    is_due: bool,
}

pub(super) struct Reader {
    coordinators: Arc<Coordinators>,
    redis: Shards,
    stream: StreamName,
    options: Options,
    incarnation: Incarnation,
    /// The shards that the coordinator last listed.
    listed: BTreeSet<ShardIndex>,
    /// The generation being read.
    generation: Generation,
    /// The key's shard in that generation and in each later one. Without a key or a shard, `None`.
    generations: BTreeMap<Generation, Option<ShardIndex>>,
    /// Whether Redis has shown something that the coordinator must explain, such as a later generation.
    is_outdated: bool,
    sources: BTreeMap<ShardIndex, Source>,
    /// The shards of this generation that may have records to read.
    due: VecDeque<ShardIndex>,
    reads: VecDeque<(ShardIndex, Records, ShardExtent)>,
    trimmed: Vec<ShardIndex>,
    notifications: SelectAll<Notifications>,
    next_poll: Instant,
    has_ended: bool,
}

async fn fetch_generations(coordinators: &Coordinators, stream: &StreamName) -> Result<Generations> {
    coordinators.call(&Request::stream(stream, &["generations"])).await
}

fn listed(known: &Generations) -> BTreeSet<ShardIndex> {
    known.shards.iter().map(|shard| shard.shard_index).collect()
}

impl Reader {
    pub(super) async fn start(
        connections: &Connections,
        stream: StreamName,
        options: Options,
    ) -> Result<Self> {
        let (redis, coordinators) = (connections.shards()?.clone(), connections.coordinators.clone());
        let known = fetch_generations(&coordinators, &stream).await?;
        let mut reader = Self {
            coordinators,
            redis,
            stream,
            options,
            incarnation: known.incarnation,
            listed: listed(&known),
            generation: known.oldest,
            generations: BTreeMap::new(),
            is_outdated: false,
            sources: BTreeMap::new(),
            due: VecDeque::new(),
            reads: VecDeque::new(),
            trimmed: Vec::new(),
            notifications: SelectAll::new(),
            next_poll: Instant::now() + PEEK_POLL,
            has_ended: false,
        };
        reader.learn(&known);
        // A first look at every shard fixes where the reader begins and ends.
        let all = Vec::from_iter(reader.sources.keys().copied());
        for shards in all.chunks(PEEK_ROUND_BYTES / PEEK_READ_BYTES) {
            reader.read_all(Vec::from_iter(shards.iter().map(|&shard| (shard, 0)))).await?;
        }
        for (shard, records, extent) in std::mem::take(&mut reader.reads) {
            let Some(Source { position, .. }) = reader.sources.get_mut(&shard) else { continue };
            if !reader.options.follow {
                position.end_at(extent.last);
            }
            position.finish_read(records.upcoming(), &extent);
        }
        reader.begin(reader.generation);
        Ok(reader)
    }

    pub(super) async fn next(&mut self) -> Option<Result<PeekedRecord>> {
        while !self.has_ended {
            if let Some(shard) = self.trimmed.pop() {
                return Some(Err(Error::Trimmed { shard }));
            } else if self.reads.is_empty() {
                if let Err(error) = self.step_through_outages().await {
                    self.has_ended = true;
                    return Some(Err(error));
                }
            } else if let Some(record) = self.take_record() {
                return Some(record);
            } else {
                // A search for a key can pass over many records.
                tokio::task::coop::consume_budget().await;
            }
        }
        None
    }

    /// Passes one record of the first read, or ends that read.
    fn take_record(&mut self) -> Option<Result<PeekedRecord>> {
        let (shard, records, extent) = self.reads.front_mut()?;
        let shard = *shard;
        let position = &mut self.sources.get_mut(&shard).expect("a shard that was read is kept").position;
        let Some((id, record)) = records.next() else {
            let next = records.upcoming();
            position.finish_read(next, extent);
            if next.is_some_and(|next| records.range().contains(&next.id)) {
                self.mark_due(shard);
            }
            self.reads.pop_front();
            return None;
        };
        position.pass(id);
        match record {
            Ok(record) if self.options.key.is_some() && record.key != self.options.key => None,
            Ok(mut record) => {
                let is_redriven = record.take_redrive_target().is_some();
                Some(Ok(PeekedRecord { shard, id, record, is_redriven }))
            }
            Err(batch) => (id == batch.last).then(|| {
                Err(Error::DamagedBatch { shard, first: batch.first, last: id, cause: batch.to_string() })
            }),
        }
    }

    async fn step_through_outages(&mut self) -> Result<()> {
        let (began, mut backoff) = (Instant::now(), PEEK_BACKOFF);
        let mut warned = began;
        loop {
            match self.step().await {
                Err(error)
                    if error.is_retryable()
                        && (self.options.follow || began.elapsed() < self.coordinators.timeout()) =>
                {
                    if warned.elapsed() >= WARNING_INTERVAL {
                        warned = Instant::now();
                        rsc_redis::warning!(stream = %self.stream, %error, "peeking waits");
                    }
                    sleep(backoff.next_jittered()).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Does the next thing, once every read has been passed. After an error it can be called again.
    async fn step(&mut self) -> Result<()> {
        if self.is_outdated {
            self.refresh().await?;
        }
        if let Some(next) = self.next_generation() {
            if self.due.is_empty() {
                self.begin(next);
            }
        } else if self.options.follow {
            self.look_for_news().await?;
        } else {
            self.has_ended = self.due.is_empty();
        }
        self.read_due().await
    }

    /// Marks the shards of the newest generation that may have grown. If none is due, it waits for that.
    async fn look_for_news(&mut self) -> Result<()> {
        if self.due.is_empty() && self.is_past_until().await? {
            // A reshard may have been published just before that time.
            self.refresh().await?;
            self.has_ended = self.next_generation().is_none();
            return Ok(());
        }
        if self.due.is_empty()
            && let Ok(Some(shard)) = timeout_at(self.next_poll, self.notifications.next()).await
        {
            self.mark_due(shard);
        }
        for _ in 0..self.sources.len() {
            let Some(Some(shard)) = self.notifications.next().now_or_never() else { break };
            self.mark_due(shard);
        }
        if Instant::now() >= self.next_poll {
            self.next_poll = Instant::now() + PEEK_POLL;
            self.mark_all_due();
            // With no shard to read, no guard can tell of a reshard.
            self.is_outdated |= self.due.is_empty();
        }
        Ok(())
    }

    async fn is_past_until(&mut self) -> Result<bool> {
        let Some(until_ms) = self.options.until_ms else { return Ok(false) };
        match &self.current()[..] {
            [] => Ok(self.redis.time(&ShardKey::plain(&self.stream, ShardIndex(0))).await? >= until_ms),
            shards => Ok(shards.iter().all(|shard| self.sources[shard].position.rest().is_none())),
        }
    }

    /// Reads the first shards that are due, as many as the bound on memory allows.
    async fn read_due(&mut self) -> Result<()> {
        let (mut round, mut total) = (Vec::new(), 0);
        for &shard in &self.due {
            let bytes = self.sources[&shard].position.entry_bytes().max(PEEK_READ_BYTES);
            total += bytes;
            if total > PEEK_ROUND_BYTES && !round.is_empty() {
                break;
            }
            round.push((shard, bytes));
        }
        let count = round.len();
        self.read_all(round).await?;
        for shard in self.due.drain(..count) {
            self.sources.entry(shard).and_modify(|source| source.is_due = false);
        }
        Ok(())
    }

    /// Reads up to so many bytes of each shard. After an error, none of them counts as read.
    async fn read_all(&mut self, round: Vec<(ShardIndex, usize)>) -> Result<()> {
        let reads = try_join_all(round.into_iter().map(|(shard, bytes)| self.read(shard, bytes))).await?;
        for (shard, read) in &reads {
            match read {
                GenerationRead::Gone => return Err(Error::UnknownStream(self.stream.clone())),
                GenerationRead::Missing if self.listed.contains(shard) => {
                    self.is_outdated = true;
                    let key = &self.sources[shard].key;
                    let cause = format!("it lacks shard `{key}`, and no coordinator has rebuilt it yet");
                    return Err(Error::RedisUnavailable(cause));
                }
                _ => {}
            }
        }
        reads.into_iter().for_each(|(shard, read)| self.accept(shard, read));
        Ok(())
    }

    async fn read(&self, shard: ShardIndex, bytes: usize) -> Result<(ShardIndex, GenerationRead)> {
        let Source { key, position, .. } = &self.sources[&shard];
        let range = position.rest().unwrap_or(EntryId::ZERO..=EntryId::ZERO);
        let read = RangeRead { range, direction: Direction::Forward, records: usize::MAX, bytes };
        let target = ShardRef { key: key.clone(), incarnation: self.incarnation };
        Ok((shard, self.redis.read_generation(&target, self.generation, &read).await?))
    }

    fn accept(&mut self, shard: ShardIndex, read: GenerationRead) {
        let Some(Source { position, .. }) = self.sources.get_mut(&shard) else { return };
        let last = match read {
            GenerationRead::Found(records, extent) => {
                self.trimmed.extend(position.was_overtaken(&extent).then_some(shard));
                self.is_outdated |=
                    self.options.follow && self.generations.range(extent.generation..).next().is_none();
                return self.reads.push_back((shard, *records, extent));
            }
            GenerationRead::Removed { last } => Some(last),
            GenerationRead::Missing | GenerationRead::Gone => None,
        };
        self.trimmed.extend(position.finish_removed(last).then_some(shard));
        self.is_outdated |= self.options.follow;
        if !self.listed.contains(&shard) {
            self.sources.remove(&shard);
        }
    }

    async fn refresh(&mut self) -> Result<()> {
        let known = fetch_generations(&self.coordinators, &self.stream).await?;
        if known.incarnation != self.incarnation {
            return Err(Error::UnknownStream(self.stream.clone()));
        }
        let was_newest = self.next_generation().is_none();
        if self.options.follow {
            self.learn(&known);
        }
        (self.listed, self.is_outdated) = (listed(&known), false);
        if was_newest && self.next_generation().is_some() {
            self.mark_all_due();
        }
        Ok(())
    }

    /// Adds the generations and shards that are new.
    fn learn(&mut self, known: &Generations) {
        let Options { key, since_ms, until_ms, .. } = &self.options;
        let generations = (known.oldest.0..).map(Generation).zip(&known.shard_counts);
        for (generation, &count) in generations.filter(|(generation, _)| *generation >= self.generation) {
            let shard = || Some(shard_for_key(key.as_ref()?, NonZeroU32::new(count)?));
            self.generations.entry(generation).or_insert_with(shard);
        }
        let used = BTreeSet::from_iter(self.generations.values().flatten());
        for shard in known.shards.iter().filter(|shard| key.is_none() || used.contains(&shard.shard_index)) {
            let (ids, is_new) =
                (EntryId::period(*since_ms, *until_ms), !self.listed.contains(&shard.shard_index));
            let position = if is_new { Position::in_new_shard(ids) } else { Position::new(ids) };
            let source = Source { key: shard.stream_key.clone(), position, is_due: false };
            self.sources.entry(shard.shard_index).or_insert(source);
        }
    }

    fn next_generation(&self) -> Option<Generation> {
        self.generations.range(self.generation.next()..).next().map(|(generation, _)| *generation)
    }

    /// The shards to read in this generation. Without a key that is all, since a version 1 producer can write to any.
    fn current(&self) -> Vec<ShardIndex> {
        let of_key = self.generations.get(&self.generation).copied().flatten();
        self.sources.keys().copied().filter(|&it| self.options.key.is_none() || of_key == Some(it)).collect()
    }

    fn begin(&mut self, generation: Generation) {
        (self.generation, self.generations) = (generation, self.generations.split_off(&generation));
        if self.options.key.is_some() {
            let used = BTreeSet::from_iter(self.generations.values().flatten());
            let left = self.sources.iter_mut().filter(|(shard, _)| !used.contains(shard));
            left.for_each(|(_, source)| source.position.look_away());
        }
        if self.options.follow && self.next_generation().is_none() {
            let notifications = self.current().into_iter().map(|shard| {
                let watch = self.redis.watch(&self.sources[&shard].key);
                Box::pin(stream::unfold(watch, move |mut watch| async move {
                    watch.notified().await;
                    Some((shard, watch))
                })) as Notifications
            });
            // An empty set would be ready at once.
            self.notifications =
                notifications.chain([Box::pin(stream::pending()) as Notifications]).collect();
        }
        self.mark_all_due();
    }

    fn mark_all_due(&mut self) {
        self.current().into_iter().for_each(|shard| self.mark_due(shard));
    }

    fn mark_due(&mut self, shard: ShardIndex) {
        if let Some(source) = self.sources.get_mut(&shard)
            && !source.is_due
            && source.position.rest().is_some()
        {
            source.is_due = true;
            self.due.push_back(shard);
        }
    }
}
