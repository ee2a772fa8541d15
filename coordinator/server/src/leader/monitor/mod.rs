//! The figures behind the monitoring routes and the metrics. They live in the leader's memory, while it leads.
//!
//! The reconciler inspects every shard anyway, and the monitor keeps what it saw. So a viewer asks Redis for
//! nothing but sizes, the ages of held keys and the slot map, which all viewers share. No lock is held on the metadata for longer
//! than one stream or group takes, and none while Redis is asked.

pub(super) mod history;
pub(super) mod measure;
mod readings;
pub(super) mod sample;
mod sampler;

use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use rsc_shard::Shards;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use self::history::{History, Point};
use self::readings::Readings;
use self::sample::Sample;
use self::sampler::Sampler;
use super::state::StateHandle;
use crate::error::Result;
use crate::limits;
use crate::sync::{block_in_place, lock};

pub(crate) struct Monitor {
    pub(super) readings: Readings,
    state: StateHandle,
    shards: Shards,
    history: Arc<Mutex<History>>,
    sampler: tokio::sync::Mutex<Sampler>,
    rendering: tokio::sync::Mutex<()>,
}

impl Monitor {
    pub(super) fn new(state: StateHandle, shards: Shards) -> Self {
        let history = Arc::<Mutex<History>>::default();
        let sampler = Sampler::new(state.clone(), history.clone()).into();
        Self { readings: Readings::default(), state, shards, history, sampler, rendering: Default::default() }
    }

    /// Runs the long computation of a reply, off the runtime's workers and one at a time. So viewers can take
    /// one core at most, and no heartbeat queues behind them.
    pub(crate) async fn render<T>(&self, work: impl FnOnce() -> T) -> T {
        let _only = self.rendering.lock().await;
        block_in_place(work)
    }

    /// A recent sample of the metadata as it is now. Cancel-safe.
    pub(super) async fn sample(&self, deadline: Instant) -> Result<Arc<Sample>> {
        let version = self.state.read_stale(|state| Ok(state.version()))?;
        self.sampler.lock().await.at_least(version, &self.readings, &self.shards, deadline).await
    }

    /// Adds to the history, whether or not anyone looks, and drops old readings and samples.
    pub(super) async fn keep_history(&self) {
        let Self { readings, history, sampler, .. } = self;
        let mut ticks = interval_at(Instant::now() + limits::HISTORY_STEP, limits::HISTORY_STEP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let Ok(streams) = self.state.read_stale(|state| Ok(state.streams().streams)) else { return };
            let (mut point, mut shard_count) = (Point::default(), 0);
            for stream in streams {
                let shards =
                    self.state.read_stale(|state| state.shards(&stream.stream_prefix)).unwrap_or_default();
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
}
