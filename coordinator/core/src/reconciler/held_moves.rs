//! The moves of held keys that one shard has yet to run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rsc_protocol::shard::{MoveHeld, ShardRef};
use rsc_protocol::{GroupName, ShardIndex, Version};

use crate::stream::Stream;

/// A group, and the version that its keys are moved under.
type MoveId = (GroupName, Version);

/// A stream's moves that have begun, with their targets. All its shards share them.
#[derive(Debug, Clone, Default)]
pub(super) struct RunningMoves(Arc<BTreeMap<MoveId, Arc<[ShardRef]>>>);

impl RunningMoves {
    pub(super) fn of(stream: &Stream) -> Self {
        let mut targets = BTreeMap::new();
        let moves = stream.groups.values().filter_map(|group| {
            let id = (group.name.clone(), group.running_move()?);
            Some((
                id,
                targets.entry(group.generation).or_insert_with(|| stream.holders(group.generation)).clone(),
            ))
        });
        Self(Arc::new(moves.collect()))
    }
}

#[derive(Debug, Default)]
pub(super) struct HeldMoves {
    wanted: RunningMoves,
    done: BTreeSet<MoveId>,
    /// The move that the shard's last such step was for.
    started: Option<MoveId>,
}

impl HeldMoves {
    pub(super) fn follow(&mut self, wanted: RunningMoves) {
        self.done.retain(|id| wanted.0.contains_key(id));
        self.wanted = wanted;
    }

    pub(super) fn is_due(&self) -> bool {
        self.done.len() < self.wanted.0.len()
    }

    pub(super) fn is_done(&self, group: &GroupName, version: Version) -> bool {
        self.done.contains(&(group.clone(), version))
    }

    /// The next move. Groups take turns, so one whose move keeps failing does not hold up the others.
    pub(super) fn start(&mut self, stream: &Stream, shard: ShardIndex) -> Option<MoveHeld> {
        let mut due = self.wanted.0.iter().filter(|(id, _)| !self.done.contains(id));
        let (id, targets) =
            due.clone().find(|(id, _)| Some(*id) > self.started.as_ref()).or_else(|| due.next())?;
        let group = stream.groups.get(&id.0)?;
        self.started = Some(id.clone());
        let (version, generation, targets) = (id.1, group.generation, targets.clone());
        Some(MoveHeld { of: stream.group_ref(group, shard)?, shard, version, generation, targets })
    }

    pub(super) fn finish(&mut self) {
        self.done.extend(self.started.clone().filter(|id| self.wanted.0.contains_key(id)));
    }
}
