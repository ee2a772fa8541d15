//! Takes samples: one at a time, only when asked, and only if the last will not do.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::StreamExt;
use rsc_protocol::Version;
use rsc_protocol::http::Stream;
use rsc_protocol::shard::ShardRef;
use rsc_shard::{Shards, SlotOwner};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::readings::Reading;
use super::sample::{Held, Sample, StreamSample};
use crate::bounds;
use crate::http::ApiError;
use crate::leader::Term;
use crate::sync::block_in_place;

pub(super) struct Sampler {
    began: Instant,
    latest: Option<(Instant, Version, Arc<Sample>)>,
    sizes: HashMap<ShardRef, Size>,
    /// The last that Redis told. While it is down, they show which primary is meant.
    owners: Vec<SlotOwner>,
    owners_asked: Option<Instant>,
}

struct Size {
    at: Instant,
    /// The shard's counts then. While they stay, so does its size.
    counts: (u64, u64),
    bytes: Option<u64>,
}

fn counts(reading: &Reading) -> (u64, u64) {
    (reading.view.entries_added, reading.view.length)
}

impl Sampler {
    pub(super) fn new() -> Self {
        Self {
            began: Instant::now(),
            latest: None,
            sizes: HashMap::new(),
            owners: vec![],
            owners_asked: None,
        }
    }

    pub(super) fn expire(&mut self) {
        self.latest.take_if(|(at, ..)| at.elapsed() >= bounds::SAMPLE_LIFE);
    }

    pub(super) async fn at_least(
        &mut self,
        version: Version,
        term: &Term,
        redis: &Shards,
        deadline: Instant,
    ) -> Result<Arc<Sample>, ApiError> {
        self.expire();
        match &self.latest {
            Some((_, taken_at, sample)) if *taken_at >= version => return Ok(sample.clone()),
            Some((at, ..)) => sleep_until(*at + bounds::SAMPLE_GAP).await,
            None => {}
        }
        let give_up = (deadline - 2 * bounds::MARGIN).min(Instant::now() + bounds::SAMPLE_PATIENCE);
        let (version, streams) = loop {
            let (version, streams) = term.glance(|state| Ok((state.version(), state.streams().streams)))?;
            let read = |(index, shard)| Held { index, reading: term.monitor.readings.get(&shard), shard };
            let streams = Vec::from_iter(streams.into_iter().map(|stream| {
                let shards = Vec::from_iter(term.shards_of(&stream.stream_prefix).into_iter().map(read));
                (stream, shards)
            }));
            // A new leader has not yet seen every shard, which must not pass for a Redis that is down.
            let is_whole = streams.iter().flat_map(|(_, shards)| shards).all(|held| held.reading.is_some());
            if is_whole || Instant::now() >= give_up.min(self.began + bounds::SAMPLE_PATIENCE) {
                break (version, streams);
            }
            sleep(bounds::MARGIN).await;
        };
        self.ask(redis, &streams, give_up).await;

        let streams = block_in_place(|| {
            let size = |shard: &ShardRef| self.sizes.get(shard)?.bytes;
            let sampled = streams.into_iter().map(|(stream, shards)| {
                let problem = term.peek(|_, desk| Ok(desk.leader().trouble(&stream.stream_prefix)))?;
                Ok((
                    stream.stream_prefix.clone(),
                    StreamSample::new(stream, problem, shards, size, &self.owners),
                ))
            });
            sampled.collect::<Result<BTreeMap<_, _>, ApiError>>()
        })?;
        let sample = Arc::new(Sample::new(streams, self.owners.clone()));
        self.latest = Some((Instant::now(), version, sample.clone()));
        Ok(sample)
    }

    /// Asks Redis for what the reconciler does not: the slot map, and the sizes of shards that have changed.
    async fn ask(&mut self, redis: &Shards, streams: &[(Stream, Vec<Held>)], give_up: Instant) {
        let (mut old, mut due) = (std::mem::take(&mut self.sizes), Vec::new());
        for Held { shard, reading, .. } in streams.iter().flat_map(|(_, shards)| shards) {
            let Some(counts) = reading.as_deref().map(counts) else { continue };
            let holds = |size: &Size| {
                size.at.elapsed() < bounds::SIZE_LIFE || (size.counts == counts && size.bytes.is_some())
            };
            match old.remove(shard).filter(holds) {
                Some(size) => drop(self.sizes.insert(shard.clone(), size)),
                None => due.push((shard.clone(), counts)),
            }
        }
        let sizes = futures_util::stream::iter(due)
            .map(|(shard, counts)| async move {
                let bytes = redis.memory(&shard.key).await.ok().flatten();
                (shard, Size { at: Instant::now(), counts, bytes })
            })
            .buffer_unordered(bounds::INSPECTIONS_AT_ONCE)
            .take_until(sleep_until(give_up));
        let life = if self.owners.is_empty() { bounds::SAMPLE_LIFE } else { bounds::SIZE_LIFE };
        let owners = async {
            if self.owners_asked.is_none_or(|asked| asked.elapsed() >= life) {
                if let Ok(Ok(owners)) = timeout_at(give_up, redis.redis().slot_owners()).await {
                    self.owners = owners;
                }
                self.owners_asked = Some(Instant::now());
            }
        };
        let (sizes, ()) = tokio::join!(sizes.collect::<Vec<_>>(), owners);
        self.sizes.extend(sizes);
    }
}
