//! Estimates how long a group ordered by shard would wait at the barrier of a reshard that began now.
//!
//! No shard is read in the new generation until all have been read to the end of the old one. So a backlog that is
//! even stops nobody, and one that is in a single shard stops all the others.

use std::collections::VecDeque;
use std::time::Duration;

use rsc_protocol::ShardIndex;

use crate::limits;

/// How far a group was in one shard.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Position {
    /// When the shard was seen.
    pub(crate) at: Duration,
    /// Records that the shard was ever given.
    pub(crate) added: u64,
    /// Those that the group had yet to handle, if that is known.
    pub(crate) lag: Option<u64>,
}

impl Position {
    fn handled(self) -> Option<u64> {
        Some(self.added.saturating_sub(self.lag?))
    }
}

/// A group's last positions in every shard, newest first.
#[derive(Debug, Default)]
pub(crate) struct Backlog(VecDeque<Vec<Position>>);

impl Backlog {
    pub(crate) fn push(&mut self, positions: Vec<Position>) {
        self.0.push_front(positions);
        self.0.truncate(limits::RISE_READINGS + 1);
    }

    /// The seconds in which the group would finish a shard at its recent speed. None if it is not moving there, or if that
    /// is unknown.
    fn seconds_left(&self, shard: usize) -> Option<f64> {
        let at = |age: usize| self.0.get(age)?.get(shard).copied();
        let now = at(0)?;
        let lag = now.lag?;
        if lag == 0 {
            return Some(0.0);
        }
        let (previous, oldest) = (at(1)?, at(self.0.len() - 1)?);
        if now.handled()? <= previous.handled()? {
            // Records that have only just arrived are no sign of trouble.
            return (previous.lag == Some(0)).then_some(0.0);
        }
        let handled = now.handled()?.checked_sub(oldest.handled()?).filter(|&records| records > 0)?;
        Some(lag as f64 * now.at.saturating_sub(oldest.at).as_secs_f64() / handled as f64)
    }

    /// Why a barrier would stop the group, as the rest of a sentence about it.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let (mut fastest, mut slowest) = (f64::MAX, (0.0, ShardIndex(0), 0));
        for (index, position) in self.0.front()?.iter().enumerate() {
            let shard = ShardIndex(index as u32);
            let Some(seconds) = self.seconds_left(index) else {
                return Some(format!("has records in shard {shard}, and has not been seen to move there"));
            };
            fastest = fastest.min(seconds);
            if seconds > slowest.0 {
                slowest = (seconds, shard, position.lag.unwrap_or_default());
            }
        }
        let (seconds, shard, lag) = slowest;
        let allowed = limits::BARRIER_WAIT.as_secs_f64().max(seconds * limits::BARRIER_WAIT_SHARE);
        (seconds - fastest > allowed || seconds > limits::BARRIER_BACKLOG.as_secs_f64()).then(|| {
            format!(
                "needs about {seconds:.0} s for its {lag} records in shard {shard}, and would read no new record until \
                 then; ordered by key, its members could share them"
            )
        })
    }
}
