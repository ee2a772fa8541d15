//! Decides whether what one shard shows is a loss of data.
//!
//! Whenever a shard has grown, it is verified against its last watermark, and gets a new one. A view that is behind
//! the one before is weaker evidence: in a planned failover, the old primary shows writes that are never acknowledged
//! and are rightly discarded. Where sends wait for replicas, that alone is no loss.

use std::time::Duration;

use rsc_protocol::EntryId;
use rsc_protocol::shard::{Evidence, ShardRef, ShardView, Verified, Verify};

use crate::layout::{Checkpoint, Shard};
use crate::stream::Stream;

/// What a step's result showed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Symptom {
    Missing,
    LostGroup,
    OlderGuard,
    FewerEntries,
    Verified(Evidence),
}

/// A symptom that counts as a loss.
#[derive(Debug)]
pub(super) struct LossSignal {
    pub(super) symptom: Symptom,
    /// The shard has shown this loss before.
    pub(super) is_repeat: bool,
}

impl Symptom {
    /// The rest of a sentence that begins with the shard's key.
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::Missing => "or its guard is gone",
            Self::LostGroup => "lost a consumer group",
            Self::OlderGuard => "has an older guard than it had",
            Self::FewerEntries | Self::Verified(Evidence::Watermark) => "lost records",
            Self::Verified(Evidence::Producer { .. }) => "lost records that a producer had stored",
            Self::Verified(Evidence::Reader { .. }) => "lost records that a consumer had read",
        }
    }

    /// The age of the lost record, if a client reported it.
    pub(super) fn age(self) -> Option<Duration> {
        match self {
            Self::Verified(Evidence::Producer { age_ms } | Evidence::Reader { age_ms }) => {
                Some(Duration::from_millis(age_ms))
            }
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Verifier {
    pub(super) checkpoint: Checkpoint,
    /// A verification is wanted.
    pub(super) is_due: bool,
    /// The last id in the latest view.
    last: Option<EntryId>,
    /// A symptom that counts only if the next verification finds that Redis has no replicas.
    suspicion: Option<Symptom>,
    /// It has signalled a loss since the last verification.
    has_shown_loss: bool,
}

/// Version 1 members suggest version 1 producers, which wait for no replica.
fn waits_for_replicas(stream: &Stream) -> bool {
    stream.settings.replicas().waits() && stream.groups.values().all(|group| group.unguarded == 0)
}

impl Verifier {
    /// Takes the state's checkpoint, if that is later or the shard is being deleted.
    pub(super) fn follow(&mut self, shard: &Shard) {
        if shard.retiring.is_some() || shard.checkpoint > self.checkpoint {
            self.checkpoint = shard.checkpoint;
        }
    }

    pub(super) fn observe(&mut self, view: &ShardView) {
        let watermark = self.checkpoint.watermark;
        let has_moved = self.last.replace(view.last) != Some(view.last);
        self.is_due |= (view.entries_added, view.loss_reports, view.arrivals)
            != (watermark.added, watermark.reports, watermark.arrivals)
            || has_moved && watermark.added > 0
            || self.has_shown_loss
            || self.suspicion.is_some();
    }

    pub(super) fn start(&mut self, stream: &Stream, shard: ShardRef) -> Verify {
        self.is_due = false;
        Verify { shard, watermark: self.checkpoint.watermark, waits_for_replicas: waits_for_replicas(stream) }
    }

    pub(super) fn judge(&mut self, stream: &Stream, symptom: Symptom) -> Option<LossSignal> {
        self.is_due = true;
        if matches!(symptom, Symptom::OlderGuard | Symptom::FewerEntries) && waits_for_replicas(stream) {
            self.suspicion = Some(symptom);
            return None;
        }
        self.has_shown_loss = true;
        Some(LossSignal { symptom, is_repeat: false })
    }

    /// Without an answer, the next view asks for another verification.
    pub(super) fn finish(&mut self, verified: Option<Verified>) -> Option<LossSignal> {
        let Some(verified) = verified else {
            self.last = None;
            return None;
        };
        let suspicion = self.suspicion.take().filter(|_| !verified.replicated);
        let is_repeat = std::mem::take(&mut self.has_shown_loss);
        let symptom =
            verified.loss.map(Symptom::Verified).or(suspicion).or(is_repeat.then_some(Symptom::Missing));
        self.checkpoint.watermark = verified.watermark;
        self.checkpoint.resets += u64::from(symptom.is_some());
        Some(LossSignal { symptom: symptom?, is_repeat })
    }
}
