//! The records of a stream's reshards: the one under way, and the history that users see.

use rsc_protocol::http::MigrationState;
use rsc_protocol::{Generation, ShardIndex, Version};
use serde::{Deserialize, Serialize};

use crate::changes::{Event, Tx};
use crate::group::Group;

/// A generation that is not yet published. It belongs to the stream's last migration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reshard {
    pub(crate) to: u32,
    /// False in the first phase, which creates the new shards and proves every shard reachable before producers pause.
    pub(crate) sealing: bool,
    /// The version at which this phase began.
    pub(crate) since: Version,
}

/// A reshard as users see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Migration {
    pub(crate) id: Version,
    pub(crate) from: u32,
    pub(crate) to: u32,
    pub(crate) phase: Phase,
    /// The generation that it started, and the version that published it.
    pub(crate) published: Option<(Generation, Version)>,
    pub(crate) created_ms: i64,
    pub(crate) updated_ms: i64,
    pub(crate) failure: Option<String>,
}

/// The stored form of [`MigrationState`].
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Preparing,
    Active,
    Draining,
    Deprecated,
    RollingBack,
    RolledBack,
}

impl Migration {
    pub(crate) fn state(&self) -> MigrationState {
        match self.phase {
            Phase::Preparing => MigrationState::Preparing,
            Phase::Active => MigrationState::Active,
            Phase::Draining => MigrationState::Draining,
            Phase::Deprecated => MigrationState::Deprecated,
            Phase::RollingBack => MigrationState::RollingBack,
            Phase::RolledBack => MigrationState::RolledBack,
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Deprecated | Phase::RolledBack)
    }

    /// Whether `group` has yet to finish the shards from before this reshard.
    pub(crate) fn waits_for(&self, group: &Group) -> bool {
        let removed = |shard: &ShardIndex| (self.to..self.from).contains(&shard.0);
        !self.is_over()
            && self.published.is_none_or(|(generation, _)| {
                group.generation < generation || group.extra_shards.iter().any(removed)
            })
    }

    pub(crate) fn enter(&mut self, phase: Phase, tx: &mut Tx) {
        self.phase = phase;
        self.updated_ms = tx.at_ms;
        tx.changes.routing = true;
        tx.changes.events.push(Event::Reshard {
            id: self.id,
            from: self.from,
            to: self.to,
            state: self.state(),
        });
    }
}
