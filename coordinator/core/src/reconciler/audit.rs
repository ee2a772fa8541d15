//! Paces the audit, which sweeps over all shards to find lost data, lag and records to trim.
//!
//! It bounds the cost to Redis: how many shards are inspected in a second, and how often with their idle groups.

use std::time::Duration;

use rsc_protocol::{Incarnation, ShardIndex};

use crate::limits;
use crate::state::State;

#[derive(Debug, Default)]
pub(super) struct Audit {
    /// Where this sweep goes on, unless it is over.
    pub(super) cursor: Option<(Incarnation, ShardIndex)>,
    sweeps: u64,
    sweep_began: Duration,
    /// The inspections so far have used up the budget until this time.
    spent_until: Duration,
    /// Inspections beyond the budget, granted because losses were found.
    extra: usize,
    /// A shard's idle groups are described in one of this many sweeps.
    idle_period: u64,
    /// When the current tick began, and how many shards clients have asked to prioritise in it.
    prioritized: (Duration, usize),
}

impl Audit {
    pub(super) fn new(now: Duration) -> Self {
        Self { sweep_began: now, ..Self::default() }
    }

    /// Returns whether it began one.
    pub(super) fn begin_sweep_if_due(&mut self, state: &State, now: Duration) -> bool {
        if self.cursor.is_some() || now < self.sweep_began + limits::AUDIT_PERIOD {
            return false;
        }
        (self.cursor, self.sweeps, self.sweep_began) = (Some(Default::default()), self.sweeps + 1, now);
        let (mut shards, mut groups) = (0, 0);
        for stream in state.streams.values() {
            shards += stream.layout.shards.len();
            if stream.groups.len() > limits::FEW_GROUPS {
                groups += stream.layout.shards.len() * stream.groups.len();
            }
        }
        let sweep = limits::AUDIT_PERIOD.max(limits::AUDIT_PACE * shards as u32);
        self.idle_period = groups.div_ceil(limits::IDLE_GROUPS_PER_SECOND * sweep.as_secs() as usize) as u64;
        self.spent_until = self.spent_until.max(now.saturating_sub(limits::AUDIT_PACE * limits::AUDIT_BATCH));
        true
    }

    /// When [`Self::take`] next returns more than 0.
    pub(super) fn due(&self) -> Duration {
        if self.extra > 0 {
            Duration::ZERO
        } else {
            self.spent_until + limits::AUDIT_PACE * limits::AUDIT_BATCH
        }
    }

    /// How many shards to inspect now. A leader that is late catches up on one tick at most.
    pub(super) fn take(&mut self, now: Duration) -> usize {
        if now < self.due() {
            return 0;
        }
        let elapsed = now.saturating_sub(self.spent_until).min(limits::TICK);
        let inspections = elapsed.div_duration_f64(limits::AUDIT_PACE) as u32;
        self.spent_until = now - elapsed + limits::AUDIT_PACE * inspections;
        inspections as usize + std::mem::take(&mut self.extra)
    }

    pub(super) fn note_loss(&mut self) {
        self.extra += limits::AUDIT_AFTER_LOSS;
    }

    /// Whether this sweep describes a shard's idle groups too. Shards take turns at that.
    pub(super) fn includes_idle(&self, stream: Incarnation, shard: ShardIndex) -> bool {
        (self.sweeps + stream.0 + u64::from(shard.0)).is_multiple_of(self.idle_period.max(1))
    }

    /// Whether one more shard that a client asks for may go first.
    pub(super) fn may_prioritize(&mut self, now: Duration) -> bool {
        if now >= self.prioritized.0 + limits::TICK {
            self.prioritized = (now, 0);
        }
        self.prioritized.1 += 1;
        self.prioritized.1 <= limits::PRIORITIZED_SHARDS
    }
}
