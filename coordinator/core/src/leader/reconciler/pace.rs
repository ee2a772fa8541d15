//! Bounds what looking at shards costs Redis: how many in a second, and how often with their idle groups.

use std::time::Duration;

use crate::{State, tuning};

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The looks so far have used up the time until here.
    spent_until: Duration,
    /// Looks that losses have earned.
    extra: usize,
    /// A shard's idle groups are described in one of this many sweeps.
    idle_period: u64,
    /// When the count of shards that clients have asked for began, and that count.
    hurried: (Duration, usize),
}

impl Pace {
    pub(super) fn begin_sweep(&mut self, state: &State, now: Duration) {
        let (mut shards, mut groups) = (0, 0);
        for stream in state.streams.values() {
            shards += stream.layout.shards.len();
            if stream.groups.len() > tuning::FEW_GROUPS {
                groups += stream.layout.shards.len() * stream.groups.len();
            }
        }
        let sweep = tuning::AUDIT_PERIOD.max(tuning::AUDIT_PACE * shards as u32);
        self.idle_period = groups.div_ceil(tuning::IDLE_GROUPS_PER_SECOND * sweep.as_secs() as usize) as u64;
        self.spent_until = self.spent_until.max(now.saturating_sub(tuning::AUDIT_PACE * tuning::AUDIT_BATCH));
    }

    /// When [`Self::take`] next gives any.
    pub(super) fn due(&self) -> Duration {
        if self.extra > 0 {
            Duration::ZERO
        } else {
            self.spent_until + tuning::AUDIT_PACE * tuning::AUDIT_BATCH
        }
    }

    /// How many shards to look at now. A leader that is late catches up on one tick at most.
    pub(super) fn take(&mut self, now: Duration) -> usize {
        if now < self.due() {
            return 0;
        }
        let elapsed = now.saturating_sub(self.spent_until).min(tuning::TICK);
        let looks = elapsed.div_duration_f64(tuning::AUDIT_PACE) as u32;
        self.spent_until = now - elapsed + tuning::AUDIT_PACE * looks;
        looks as usize + std::mem::take(&mut self.extra)
    }

    pub(super) fn note_loss(&mut self) {
        self.extra += tuning::AUDIT_AFTER_LOSS;
    }

    /// Whether a shard's idle groups are described. `turn` rises by one with each sweep, and differs between shards.
    pub(super) fn includes_idle(&self, turn: u64) -> bool {
        turn.is_multiple_of(self.idle_period.max(1))
    }

    /// Whether one more shard that a client asks for may go first.
    pub(super) fn may_hurry(&mut self, now: Duration) -> bool {
        if now >= self.hurried.0 + tuning::TICK {
            self.hurried = (now, 0);
        }
        self.hurried.1 += 1;
        self.hurried.1 <= tuning::HURRIED_SHARDS
    }
}
