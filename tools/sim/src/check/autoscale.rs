//! Checks each reshard that the autoscaler starts against the stream as it is then, however late the decision comes.

use rsc_protocol::Autoscale;
use rsc_protocol::http::{AutoscaleDecision, AutoscaleVerdict};

use crate::coverage::Probe;
use crate::limits::SHRINK_AFTER;
use crate::promise::Promise;
use crate::world::World;

impl World {
    /// The stream's shard count, if the autoscaler would have to lower it once records stop coming.
    pub(crate) fn count_to_shrink_from(&self) -> Option<u32> {
        let stream = self.coordinator.state.stream(&self.stream).ok()?;
        let is_free =
            self.desired.groups.iter().all(|group| !group.mixed) && !stream.settings.autoscale_dry_run;
        let range = stream.settings.autoscale;
        Some(stream.shard_count)
            .filter(|&count| is_free && range != Autoscale::Off && range.nearest(0) < count)
    }

    pub(crate) fn check_shrunk(&mut self, from: u32) {
        match self.coordinator.state.stream(&self.stream) {
            Ok(stream) if stream.shard_count < from => self.hit(Probe::AutoShrunk),
            _ => self.fail(Promise::Autoscale, format!("a calm stream keeps its {from} shards")),
        }
    }

    pub(super) fn check_decision(&mut self, decision: &AutoscaleDecision) {
        match decision.verdict {
            AutoscaleVerdict::Scale => self.hit(Probe::Autoscaled),
            AutoscaleVerdict::HotKey => return self.hit(Probe::HotKey),
            AutoscaleVerdict::Barrier => return self.hit(Probe::AutoscaleHeld),
            _ => return,
        }
        let Ok(stream) = self.coordinator.state.stream(&self.stream) else { return };
        let (settings, from, to) = (stream.settings, decision.from_shard_count, decision.to_shard_count);
        let mut groups = self.oracle.models.iter().filter_map(|model| model.view.as_ref());
        // A rise must last for several seconds, and a calm for minutes.
        let had_load = match to > from {
            true => self.sent() as u64 > u64::from(from) * settings.target_rate * 4,
            false => self.now >= SHRINK_AFTER && 2 * to >= from,
        };
        let flaw = match () {
            () if settings.autoscale == Autoscale::Off || settings.autoscale_dry_run => "it was not to act",
            () if stream.shard_count != from => "the stream has another count",
            () if settings.autoscale.nearest(to) != to => "that is outside its range",
            () if settings.autoscale.nearest(from) == from && !had_load => "the load did not call for that",
            () if groups.any(|group| !group.unguarded_members.is_empty()) => "a group loses its key order",
            () => return,
        };
        self.fail(
            Promise::Autoscale,
            format!("the autoscaler goes from {from} to {to} shards, though {flaw}"),
        );
    }
}
