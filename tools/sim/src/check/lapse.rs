//! When Redis loses data, the first four promises lapse until the guards are repaired, and no longer.
//!
//! The repair is read from Redis, not from the leader: every guard is back at the highest version and epochs
//! that it ever had. Each record sent after that is checked in full.

use std::fmt::Display;
use std::time::Duration;

use rsc_logic::consumer::Loss;
use rsc_protocol::shard::{Grant, ShardRef};

use super::{Book, Mark, Promise, Serial, Violation};
use crate::coverage::Seen;
use crate::features::Feature;
use crate::world::World;

#[derive(Default)]
pub(super) enum Lapse {
    #[default]
    Never,
    Ongoing,
    Repaired {
        at: Duration,
        /// The first record sent since.
        first: Serial,
    },
}

impl Lapse {
    pub(super) fn has_occurred(&self) -> bool {
        !matches!(self, Self::Never)
    }

    /// Whether nothing is promised for this record.
    pub(super) fn covers(&self, serial: Serial) -> bool {
        match self {
            Self::Never => false,
            Self::Ongoing => true,
            Self::Repaired { first, .. } => serial < *first,
        }
    }

    /// Since when the guards have been sound, if they are.
    pub(super) fn sound_since(&self) -> Option<Duration> {
        match self {
            Self::Never => Some(Duration::ZERO),
            Self::Ongoing => None,
            Self::Repaired { at, .. } => Some(*at),
        }
    }
}

impl World {
    pub(crate) fn note_data_loss(&mut self) {
        self.oracle.lapse = Lapse::Ongoing;
        for book in &mut self.oracle.books {
            book.marks.fill(Mark::Free);
            // Entries that a version 1 member had acknowledged may be pending again.
            self.oracle.haunted.insert(book.name.clone());
        }
    }

    pub(crate) fn look_for_repair(&mut self) {
        if matches!(self.oracle.lapse, Lapse::Ongoing)
            && let Ok(shards) = self.coordinator.state.shards(&self.stream)
            && shards.iter().all(|(_, shard)| self.is_sound(shard))
        {
            trace!(self, "the guards are repaired");
            self.saw(Seen::Repaired);
            self.oracle.lapse = Lapse::Repaired { at: self.now, first: Serial(self.oracle.sends.len()) };
        }
    }

    fn is_sound(&self, shard: &ShardRef) -> bool {
        let Some(view) = self.redis.view(shard) else { return false };
        let is_fenced = |book: &Book| {
            let group = view.groups.iter().find(|group| group.incarnation == book.incarnation);
            let highest = book.takeovers.get(&shard.key).and_then(|takeovers| takeovers.last());
            group.map(|group| group.epoch) >= highest.map(|(epoch, _)| *epoch)
        };
        Some(&view.version) >= self.oracle.versions.get(shard) && self.oracle.books.iter().all(is_fenced)
    }

    /// Someone reports lost data.
    pub(crate) fn check_alarm(&mut self, seen: Seen, report: &dyn Display) {
        self.saw(seen);
        if !self.oracle.lapse.has_occurred() {
            let detail = format!("Redis lost nothing, and yet: {report}");
            self.false_alarm.get_or_insert(Violation { promise: Promise::Sanity, at: self.now, detail });
        }
    }

    pub(crate) fn check_reader_loss(&mut self, grant: &Grant, loss: Loss) {
        if let Loss::RolledBack { seen, .. } = loss {
            self.note_client_saw(&grant.shard.key, seen);
        }
        // A deposed version 1 member can acknowledge records behind the owner's back, which lets them be trimmed.
        if matches!(loss, Loss::Removed { .. })
            && (self.plan.has(Feature::DropOldest) || self.is_mixed(&grant.group))
        {
            self.saw(Seen::ReaderLoss);
        } else {
            self.check_alarm(Seen::ReaderLoss, &format!("{} on {}: {loss}", grant.group, grant.shard.key));
        }
    }
}
