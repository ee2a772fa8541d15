//! The figures behind the monitoring routes and the metrics. They live in the leader's memory, for one term.
//!
//! The reconciler looks at every shard anyway, and the monitor keeps what it saw. So a viewer asks Redis for
//! nothing but sizes and the slot map, which all viewers share. No lock is held on the metadata for longer
//! than one stream or group takes, and none while Redis is asked.

mod history;
mod metrics;
mod readings;
mod sample;
mod sampler;
mod tallies;

use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use rsc_protocol::shard::ShardRef;
use rsc_protocol::{ShardIndex, StreamName};
use rsc_shard::Shards;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub(crate) use self::history::History;
pub(crate) use self::metrics::{LeaderFigures, Requests, Scrape};
pub(crate) use self::readings::Readings;
pub(crate) use self::sample::{GroupSample, Sample, StreamSample, share};
use self::sampler::Sampler;
pub(crate) use self::tallies::Tallies;
use crate::bounds;
use crate::http::ApiError;
use crate::leader::Term;
use crate::sync::{block_in_place, lock};

pub(crate) struct Monitor {
    pub(crate) readings: Readings,
    history: Mutex<History>,
    sampler: tokio::sync::Mutex<Sampler>,
    rendering: tokio::sync::Mutex<()>,
}

impl Monitor {
    pub(crate) fn new() -> Self {
        Self {
            readings: Readings::default(),
            history: Mutex::default(),
            sampler: Sampler::new().into(),
            rendering: Default::default(),
        }
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.history)
    }

    /// Runs the long computation of a reply, off the runtime's workers and one at a time. So viewers can take
    /// one core at most, and no heartbeat queues behind them.
    pub(crate) async fn render<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.rendering.lock().await;
        block_in_place(work)
    }
}

impl Term {
    /// A recent sample that has every change acknowledged before the call. Cancel-safe.
    pub(crate) async fn sample(&self, redis: &Shards, deadline: Instant) -> Result<Arc<Sample>, ApiError> {
        self.leased(deadline).await?;
        let version = self.glance(|state| Ok(state.version()))?;
        self.monitor.sampler.lock().await.at_least(version, self, redis, deadline).await
    }

    /// Adds to the history, whether or not anyone looks, and lets go of what has grown old.
    pub(crate) async fn keep_history(self: Arc<Self>) {
        let Monitor { readings, history, sampler, .. } = &self.monitor;
        let mut ticks = interval_at(Instant::now() + bounds::HISTORY_STEP, bounds::HISTORY_STEP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let Ok(streams) = self.glance(|state| Ok(state.streams().streams)) else { return };
            let (mut point, mut shard_count) = (history::Point::default(), 0);
            for stream in streams {
                let shards = self.shards_of(&stream.stream_prefix);
                shard_count += shards.len();
                point.add(stream.incarnation, shards.iter().map(|(_, shard)| readings.get(shard)));
                tokio::task::coop::consume_budget().await;
            }
            lock(history).push(Timestamp::now(), point);
            readings.expire(shard_count);
            if let Ok(mut sampler) = sampler.try_lock() {
                sampler.expire();
            }
        }
    }

    /// None if the stream or the term has just ended.
    fn shards_of(&self, stream: &StreamName) -> Vec<(ShardIndex, ShardRef)> {
        self.glance(|state| state.shards(stream)).unwrap_or_default()
    }
}
