//! After Redis loses data, no-loss, stored-once, key-order and one-owner are suspended until the guards are repaired.
//!
//! The repair is detected in Redis, without asking the leader: every guard is back at the highest version and epochs
//! that it ever had. Each record sent after that is checked in full.

use std::fmt::Display;

use rsc_logic::consumer::Loss;
use rsc_protocol::shard::{Grant, GroupView, ShardRef};
use rsc_protocol::{GrantEpoch, KeyRange};

use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Serial;
use crate::oracle::{Expect, GroupModel, Recovery};
use crate::promise::{Promise, Violation};
use crate::world::World;

/// The lowest epoch that the guard has for any of these keys.
fn lowest_epoch(group: &GroupView, keys: KeyRange) -> GrantEpoch {
    let slices = group.slices.iter().filter(|slice| slice.keys.intersection(keys).is_some());
    slices.map(|slice| slice.epoch).min().unwrap_or(group.epoch)
}

impl World {
    pub(crate) fn note_data_loss(&mut self) {
        self.oracle.recovery = Recovery::Ongoing;
        for model in &mut self.oracle.models {
            model.expectations.fill(Expect::Optional);
            // Entries that a version 1 member had acknowledged may be pending again.
            self.oracle.with_stray_pending.insert(model.name.clone());
        }
    }

    pub(crate) fn detect_repair(&mut self) {
        if matches!(self.oracle.recovery, Recovery::Ongoing)
            && let Ok(shards) = self.coordinator.state.shards(&self.stream)
            && let results = self.coordinator.state.shards(&self.results).unwrap_or_default()
            && shards.iter().chain(&results).all(|(_, shard)| self.is_repaired(shard))
        {
            trace!(self, "the guards are repaired");
            self.hit(Probe::Repaired);
            self.oracle.recovery =
                Recovery::Repaired { at: self.now, first: Serial(self.oracle.sends.len()) };
        }
    }

    fn is_repaired(&self, shard: &ShardRef) -> bool {
        let Some(view) = self.redis.view(shard) else { return false };
        let is_fenced = |model: &GroupModel| {
            let group = view.groups.iter().find(|group| group.incarnation == model.incarnation);
            let mut takeovers = model.takeovers.get(&shard.key).into_iter().flatten();
            takeovers.all(|&(keys, epoch, _)| group.is_some_and(|group| lowest_epoch(group, keys) >= epoch))
        };
        Some(&view.version) >= self.oracle.versions.get(shard) && self.oracle.models.iter().all(is_fenced)
    }

    /// A report of lost data is a false alarm unless Redis has lost some.
    pub(crate) fn check_loss_report(&mut self, probe: Probe, report: &dyn Display) {
        self.hit(probe);
        if !self.oracle.recovery.has_lost_data() {
            let detail = format!("Redis lost nothing, and yet: {report}");
            self.false_alarm.get_or_insert(Violation { promise: Promise::Sanity, at: self.now, detail });
        }
    }

    pub(crate) fn check_reader_loss(&mut self, grant: &Grant, loss: Loss) {
        if let Loss::RolledBack { seen, .. } = loss {
            self.note_client_saw(&grant.shard.key, seen);
        }
        if loss == Loss::OutputsMayRepeat {
            self.hit(Probe::OutputsMayRepeat);
            self.oracle.pipeline.may_repeat = true;
        }
        // A deposed version 1 member can acknowledge records behind the owner's back, which lets them be trimmed.
        if matches!(loss, Loss::Removed { .. })
            && (self.plan.has(Feature::DropOldest) || self.is_mixed(&grant.group))
        {
            self.hit(Probe::ReaderLoss);
        } else {
            self.check_loss_report(
                Probe::ReaderLoss,
                &format!("{} on {}: {loss}", grant.group, grant.shard.key),
            );
        }
    }
}
