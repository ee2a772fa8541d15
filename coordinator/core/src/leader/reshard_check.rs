//! Whether a reshard that nobody asked for is harmless now.
//!
//! A group that is paused or has no member is not reading, so no barrier can stop it. Held records that cannot cross
//! one count all the same, since they would stop it once it reads again.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::http::{AutoscaleVerdict, ObstacleKind, SliceLoad};
use rsc_protocol::shard::ShardView;
use rsc_protocol::{GroupOrder, Incarnation, ShardIndex};

use super::Leader;
use crate::autoscaler::backlog::Backlog;
use crate::barrier::Barrier;
use crate::group::Group;
use crate::limits;
use crate::migration::Phase;
use crate::state::State;
use crate::stream::Stream;

/// For each group that is reading.
pub(super) type Backlogs = BTreeMap<Incarnation, Backlog>;

pub(super) fn is_reading(group: &Group) -> bool {
    group.ready && !group.paused && !group.members.is_empty()
}

impl Leader {
    /// The count that a stream may go to on its way to `wanted`, or why it must stay. `age` is the time since its last
    /// reshard ended, as far as this leader knows.
    pub(super) fn check_reshard(
        &self,
        state: &State,
        (stream, wanted): (&Stream, u32),
        backlogs: &Backlogs,
        age: Duration,
        now: Duration,
    ) -> Result<u32, (AutoscaleVerdict, String)> {
        let (count, groups, generations) =
            (stream.layout.count(), stream.groups.len(), stream.layout.counts.len());
        let most = (limits::AUTOSCALE_GROUP_SHARDS / groups.max(1)) as u32;
        if wanted > count && most <= count {
            let cause = format!(
                "its {groups} groups times its shards are near the limit of {}",
                limits::GROUP_SHARDS
            );
            return Err((AutoscaleVerdict::Limit, cause));
        } else if generations >= limits::AUTOSCALE_GENERATIONS {
            let cause = format!(
                "its {generations} generations are near the limit of {}; let its groups catch up, delete the idle \
                 ones, or shorten its retention",
                limits::GENERATIONS
            );
            return Err((AutoscaleVerdict::Limit, cause));
        }
        let undone = stream.migrations.back().filter(|it| it.phase == Phase::RolledBack);
        if let Some(undone) = undone.filter(|_| age < limits::ROLLBACK_REST) {
            let why = undone.failure.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Err((
                AutoscaleVerdict::RolledBack,
                format!("it rests for a minute, as reshard {} was rolled back{why}", undone.id),
            ));
        }
        if let Some(group) = stream.groups.values().find(|group| group.unguarded > 0) {
            let cause = format!(
                "group `{}` has members that read Redis themselves, and would lose key order in a reshard",
                group.name
            );
            return Err((AutoscaleVerdict::UnguardedMembers, cause));
        }
        let views = self.reconciler.views(stream.incarnation);
        for group in stream.ready_groups() {
            if let Some(cause) = self.barrier_obstacle(state, (stream, group), &views, backlogs, now) {
                let cause = format!("a reshard would stop group `{}`, which {cause}", group.name);
                return Err((AutoscaleVerdict::Barrier, cause));
            }
        }
        Ok(wanted.min(most.max(count)))
    }

    /// Why the group would wait at a barrier, as the rest of a sentence about it.
    fn barrier_obstacle(
        &self,
        state: &State,
        (stream, group): (&Stream, &Group),
        views: &BTreeMap<ShardIndex, ShardView>,
        backlogs: &Backlogs,
        now: Duration,
    ) -> Option<String> {
        // A running stage nearly always has outputs on their way. They count only as an obstacle.
        let barrier = Barrier::of(stream, group, views.values());
        let must_finish = |shard, view| group.seen_in(view).and_then(|seen| barrier.immovable(shard, seen));
        if let Some((shard, _)) = views.iter().find(|(shard, view)| must_finish(**shard, view).is_some()) {
            return Some(format!(
                "holds records in shard {shard} that cannot move to another; list them with `rscctl group held {} {}`",
                stream.name, group.name
            ));
        } else if !is_reading(group) {
            return None;
        }
        let status = self.group_status(state, (&stream.name, &group.name), views, now).ok()?;
        let stops = |kind| {
            use ObstacleKind::{
                DelayedRecord, HeldKeysFull, RevokeBlocked, SilentMember, StuckRecord, WaitingOutputs,
            };
            matches!(
                kind,
                StuckRecord | DelayedRecord | HeldKeysFull | SilentMember | RevokeBlocked | WaitingOutputs
            )
        };
        if let Some(obstacle) = status.obstacles.iter().find(|obstacle| stops(obstacle.kind)) {
            return Some(format!("is held up: {}", obstacle.message));
        }
        match group.order() {
            GroupOrder::Shard if group.generation < stream.layout.published() => {
                Some("has not finished the last one".into())
            }
            GroupOrder::Shard => match backlogs.get(&group.incarnation) {
                Some(backlog) => backlog.obstacle(),
                None => Some("has only just begun to read".into()),
            },
            // Slices keep every member busy up to the barrier, unless the work cannot be shared.
            GroupOrder::Key => {
                let cannot_share = |load: SliceLoad| {
                    let is_long = Duration::from_millis(load.backlog_ms) > limits::BARRIER_WAIT;
                    load.is_pinned || (is_long && load.split_at.is_none())
                };
                let mut shards = status.shards.iter();
                let shard =
                    shards.find(|shard| shard.slices.iter().any(|it| it.load.is_some_and(cannot_share)))?;
                Some(format!(
                    "has a handler that hangs, or a backlog of one key, in shard {}",
                    shard.shard_index
                ))
            }
        }
    }
}
