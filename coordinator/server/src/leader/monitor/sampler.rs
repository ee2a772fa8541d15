//! Takes samples: one at a time, only when asked, and only if the last is too old.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use rsc_protocol::Version;
use rsc_protocol::http::Stream;
use rsc_protocol::shard::ShardRef;
use rsc_redis::SlotOwner;
use rsc_shard::Shards;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::history::History;
use super::measure::Measurement;
use super::readings::Readings;
use super::sample::{Sample, SampledShard, StreamSample};
use crate::error::Result;
use crate::leader::state::StateHandle;
use crate::limits;
use crate::sync::block_in_place;

pub(super) struct Sampler {
    state: StateHandle,
    history: Arc<Mutex<History>>,
    began: Instant,
    latest: Option<(Instant, Version, Arc<Sample>)>,
    measured: HashMap<ShardRef, Arc<Measurement>>,
    /// The last slot map that Redis gave. It is kept while Redis is down, to show which primary has each shard.
    owners: Vec<SlotOwner>,
    owners_asked: Option<Instant>,
}

impl Sampler {
    pub(super) fn new(state: StateHandle, history: Arc<Mutex<History>>) -> Self {
        Self {
            state,
            history,
            began: Instant::now(),
            latest: None,
            measured: HashMap::new(),
            owners: vec![],
            owners_asked: None,
        }
    }

    pub(super) fn expire(&mut self) {
        self.latest.take_if(|(at, ..)| at.elapsed() >= limits::SAMPLE_LIFE);
    }

    pub(super) async fn at_least(
        &mut self,
        version: Version,
        readings: &Readings,
        redis: &Shards,
        deadline: Instant,
    ) -> Result<Arc<Sample>> {
        self.expire();
        match &self.latest {
            Some((_, taken_at, sample)) if *taken_at >= version => return Ok(sample.clone()),
            Some((at, ..)) => sleep_until(*at + limits::SAMPLE_GAP).await,
            None => {}
        }
        let give_up = (deadline - 2 * limits::MARGIN).min(Instant::now() + limits::SAMPLE_TIMEOUT);
        let (version, streams) = loop {
            let (version, streams) =
                self.state.read_stale(|state| Ok((state.version(), state.streams().streams)))?;
            let read = |(index, shard)| SampledShard { index, reading: readings.get(&shard), shard };
            let streams = Vec::from_iter(streams.into_iter().map(|stream| {
                // The stream may have just been deleted.
                let shards =
                    self.state.read_stale(|state| state.shards(&stream.stream_prefix)).unwrap_or_default();
                (stream, Vec::from_iter(shards.into_iter().map(read)))
            }));
            // A new leader has not yet seen every shard, which must not pass for a Redis that is down.
            let is_whole = streams.iter().flat_map(|(_, shards)| shards).all(|shard| shard.reading.is_some());
            if is_whole || Instant::now() >= give_up.min(self.began + limits::SAMPLE_TIMEOUT) {
                break (version, streams);
            }
            sleep(limits::MARGIN).await;
        };
        self.ask(redis, &streams, give_up).await;

        let streams = block_in_place(|| {
            let sampled = streams.into_iter().map(|(stream, shards)| {
                Ok((
                    stream.stream_prefix.clone(),
                    StreamSample::new(stream, &self.state, shards, &self.measured, &self.owners)?,
                ))
            });
            sampled.collect::<Result<BTreeMap<_, _>>>()
        })?;
        let sample = Arc::new(Sample::new(streams, self.owners.clone(), self.history.clone()));
        self.latest = Some((Instant::now(), version, sample.clone()));
        Ok(sample)
    }

    /// Asks Redis for what the reconciler does not: the slot map, and the measurements of shards that have changed.
    async fn ask(&mut self, redis: &Shards, streams: &[(Stream, Vec<SampledShard>)], give_up: Instant) {
        let (mut old, mut due) = (std::mem::take(&mut self.measured), Vec::new());
        for SampledShard { shard, reading, .. } in streams.iter().flat_map(|(_, shards)| shards) {
            let Some(reading) = reading else { continue };
            match old.remove(shard).filter(|it| it.holds(&reading.view)) {
                Some(measured) => drop(self.measured.insert(shard.clone(), measured)),
                None => due.push((shard.clone(), reading.clone())),
            }
        }
        let measured = futures_util::stream::iter(due)
            .map(|(shard, reading)| async move {
                let measured = Measurement::take(redis, &shard, &reading.view).await;
                (shard, Arc::new(measured))
            })
            .buffer_unordered(limits::INSPECTIONS_AT_ONCE)
            .take_until(sleep_until(give_up));
        let life = if self.owners.is_empty() { limits::SAMPLE_LIFE } else { limits::SIZE_LIFE };
        let owners = async {
            if self.owners_asked.is_none_or(|asked| asked.elapsed() >= life) {
                if let Ok(Ok(owners)) = timeout_at(give_up, redis.redis().slot_owners()).await {
                    self.owners = owners;
                }
                self.owners_asked = Some(Instant::now());
            }
        };
        let (measured, ()) = tokio::join!(measured.collect::<Vec<_>>(), owners);
        self.measured.extend(measured);
    }
}
