//! Keeps packed batches away from members that read Redis themselves.
//!
//! Such a member would take a batch for one record, and acknowledge all that is in it. So a stream never has such
//! members while a shard may hold a batch.

use rsc_protocol::http::HeartbeatStatus;
use rsc_protocol::shard::{GuardLayout, ShardView};
use rsc_protocol::{StreamFormat, StreamSettings, Version};
use serde::{Deserialize, Serialize};

use super::Stream;
use crate::changes::{FenceCause, Tx};
use crate::command::Finding;
use crate::heartbeat::{Heartbeat, Refusal};
use crate::limits;
use crate::rejection::{Rejection, name_some};

/// Whether a stream's shards may hold batches. Each version is the spec version that began the phase.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Packing {
    /// It has always been plain.
    #[default]
    Never,
    Packed,
    /// It is plain again, and waits for its batches to be trimmed.
    Draining(Version),
    /// It is plain again, and every shard was seen without a batch.
    Drained(Version),
}

impl Packing {
    pub(crate) fn may_hold_batches(self) -> bool {
        matches!(self, Self::Packed | Self::Draining(_))
    }

    pub(crate) fn guard_layout(self) -> GuardLayout {
        if self == Self::Never { GuardLayout::V1 } else { GuardLayout::V2 }
    }

    /// Whether a guard at `synced` has yet to learn that it must take no more batches.
    pub(crate) fn ends_after(self, synced: Version) -> bool {
        matches!(self, Self::Draining(since) if synced < since)
    }

    /// The finding that `views`, one for each shard, add up to.
    ///
    /// A view counts only if its guard had been synced in this phase. From then on the guard takes no batch, not
    /// even from an append that was already on its way.
    pub(crate) fn review<'a>(
        self,
        mut views: impl Iterator<Item = Option<&'a ShardView>>,
    ) -> Option<Finding> {
        let shows = |since, held, view: Option<&ShardView>| {
            view.is_some_and(|view| view.version >= since && view.has_batches == held)
        };
        let (since, held) = self.awaited()?;
        let proven = match held {
            true => views.any(|view| shows(since, true, view)),
            false => views.all(|view| shows(since, false, view)),
        };
        proven.then_some(Finding::Batches { since, held })
    }

    /// The fields of the [`Finding::Batches`] that ends this phase.
    fn awaited(self) -> Option<(Version, bool)> {
        match self {
            Self::Packed => None,
            Self::Draining(since) => Some((since, false)),
            Self::Drained(since) => Some((since, true)),
            Self::Never => Some((Version(0), true)),
        }
    }
}

impl Stream {
    /// Takes new settings, unless they would pack the stream under members that cannot read batches.
    pub(crate) fn update(&mut self, settings: StreamSettings, tx: &mut Tx) -> Result<(), Rejection> {
        match (self.settings.format, settings.format) {
            (StreamFormat::Plain, StreamFormat::Packed) => {
                self.check_all_guarded()?;
                self.packing = Packing::Packed;
            }
            (StreamFormat::Packed, StreamFormat::Plain) => self.packing = Packing::Draining(tx.version),
            _ => {}
        }
        self.settings = settings;
        tx.publish_and_sync();
        Ok(())
    }

    fn check_all_guarded(&self) -> Result<(), Rejection> {
        let total: usize = self.groups.values().map(|group| group.unguarded).sum();
        if total == 0 {
            return Ok(());
        }
        let names = self.groups.values().flat_map(|group| {
            group.unguarded_members().map(|id| format!("{id:?} of group `{}`", group.name))
        });
        let names = name_some(names, total, limits::NAMED_MEMBERS);
        Err(Rejection::HasUnguardedMembers(self.name.clone(), names))
    }

    /// Why a member may not join, if it reads Redis itself and could meet a batch.
    pub(super) fn format_refusal(&self, heartbeat: &Heartbeat) -> Option<Refusal> {
        if heartbeat.process.guarded() {
            return None;
        }
        let name = &self.name;
        let (state, remedy) = match self.packing {
            Packing::Never | Packing::Drained(_) => return None,
            Packing::Packed => {
                ("has the format `packed`", format!("run `rscctl stream update {name} --format plain`"))
            }
            Packing::Draining(_) => (
                "still holds packed batches",
                "join again once every group has read them and retention has trimmed them".to_owned(),
            ),
        };
        let cause = format!(
            "stream `{name}` {state}, which a member that reads Redis itself cannot unpack; consume with the SDK's \
             handlers or `rscctl consume`, or {remedy}"
        );
        Some((HeartbeatStatus::UnsupportedProtocol, cause))
    }

    /// Applies a [`Finding::Batches`]. Batches come back if Redis returns to an earlier state.
    pub(crate) fn note_batches(&mut self, since: Version, held: bool, tx: &mut Tx) {
        if self.packing.awaited() != Some((since, held)) {
            return;
        }
        self.packing = if held { Packing::Draining(tx.version) } else { Packing::Drained(tx.version) };
        tx.publish_and_sync();
        for group in self.groups.values_mut() {
            let members = Vec::from_iter(group.unguarded_members().cloned());
            group.fence_members(&members, FenceCause::Batches, tx);
        }
    }
}
