//! Applies the autoscaler's decisions to a stream, and keeps the latest for people to read.

use std::collections::VecDeque;
use std::time::Duration;

use rsc_protocol::http::AutoscaleVerdict;
use rsc_protocol::{SlotMap, Version};
use serde::{Deserialize, Serialize};

use super::Stream;
use crate::changes::{Event, Tx};
use crate::decision::Decision;
use crate::limits;
use crate::rejection::{Rejection, check_text};

/// What the autoscaler has decided for a stream.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Decisions {
    /// With their times, oldest first.
    pub(crate) latest: VecDeque<(i64, Decision)>,
    /// How many there have been.
    pub(crate) count: u64,
    pub(crate) growths: u64,
    pub(crate) shrinks: u64,
    /// Its last reshard removed shards.
    has_shrunk: bool,
    /// Shrinks in a row that it soon had to undo.
    regrets: u32,
}

impl Decisions {
    /// How long the rate must stay low before a shrink. Each regret doubles it, until a load that comes and goes keeps
    /// its shards.
    pub(crate) fn shrink_after(&self) -> Duration {
        limits::SHRINK_AFTER * (1 << self.regrets.min(limits::SHRINK_REGRETS))
    }

    fn note_reshard(&mut self, decision: &Decision) {
        let grows = decision.to > decision.from;
        *(if grows { &mut self.growths } else { &mut self.shrinks }) += 1;
        if grows && self.has_shrunk {
            self.regrets = if decision.is_early { self.regrets.saturating_add(1) } else { 0 };
        }
        self.has_shrunk = !grows;
    }
}

impl Stream {
    /// Logs decision `number`, and carries it out. It does nothing unless the stream is still at `version`.
    pub(crate) fn autoscale(
        &mut self,
        (version, number): (Version, u64),
        decision: Decision,
        slots: &SlotMap,
        placed: &mut u64,
        tx: &mut Tx,
    ) -> Result<(), Rejection> {
        check_text("the decision", &decision.message, limits::TEXT_BYTES)?;
        if version != self.version || number != self.decisions.count + 1 {
            return Ok(());
        }
        if decision.verdict == AutoscaleVerdict::Scale {
            // A join does not raise the stream's version.
            if self.groups.values().any(|group| group.unguarded > 0) {
                return Ok(());
            }
            self.scale(decision.to, slots, placed, tx)?;
            self.decisions.note_reshard(&decision);
        }
        tx.changes.review = true;
        tx.changes.events.insert(0, Event::Autoscale(decision.view(Some(tx.at_ms))));
        if self.decisions.latest.len() >= limits::DECISION_HISTORY {
            self.decisions.latest.pop_front();
        }
        self.decisions.latest.push_back((tx.at_ms, decision));
        self.decisions.count = number;
        Ok(())
    }
}
