//! Takes a stream from one generation to the next: prepare, seal, publish, open, drain.
//!
//! Each phase begins only when every shard has confirmed the one before. Above all, no producer learns
//! of a generation until every shard of the last one is sealed.

use std::collections::BTreeMap;

use rsc_protocol::http::MigrationState;
use rsc_protocol::{EntryId, Generation, ShardIndex, ShardKey, SlotMap, StreamName, Version, limits};
use serde::{Deserialize, Serialize};

use super::{Layout, State, Stream};
use crate::changes::Tx;
use crate::command::check_target;
use crate::group::Group;
use crate::{Event, Rejection, placement, tuning};

/// A generation that is not yet published. It serves the stream's last migration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reshard {
    pub(crate) to: u32,
    /// False while the shards are prepared. That also proves each reachable before producers pause.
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
                group.generation < generation || group.stragglers.iter().any(removed)
            })
    }

    fn enter(&mut self, phase: Phase, tx: &mut Tx) {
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

impl State {
    /// The keys that a stream would have after a reshard to `to` shards, or why that would be refused.
    pub fn keys_after_scale(
        &self,
        stream: &StreamName,
        to: u32,
        slots: &SlotMap,
    ) -> Result<Vec<ShardKey>, Rejection> {
        let (stream, mut turn) = (self.live(stream)?, self.placed);
        check_target(to)?;
        match &stream.reshard {
            Some(other) if other.to != to => {
                return Err(Rejection::Resharding(stream.name.clone(), other.to));
            }
            None if to != stream.layout.count() => stream.check_generations()?,
            _ => {}
        }
        let Layout { kind, keys, .. } = &stream.layout;
        let new = placement::new_keys(&stream.name, *kind, keys, to, slots, &mut turn)?;
        Ok(keys.iter().cloned().chain(new).take(to as usize).collect())
    }
}

impl Stream {
    /// Returns the migration that leads to `to` shards, or version 0 if the stream never had another count.
    pub(super) fn scale(
        &mut self,
        to: u32,
        slots: &SlotMap,
        turn: &mut u64,
        tx: &mut Tx,
    ) -> Result<Version, Rejection> {
        check_target(to)?;
        let from = self.layout.count();
        let last = self
            .migrations
            .back()
            .filter(|it| it.to == to && !matches!(it.phase, Phase::RollingBack | Phase::RolledBack));
        match (&self.reshard, last) {
            (Some(reshard), None) => return Err(Rejection::Resharding(self.name.clone(), reshard.to)),
            (_, Some(last)) => return Ok(last.id),
            (None, None) if to == from => return Ok(Version(0)),
            (None, None) => {}
        }
        self.check_generations()?;
        let keys = placement::new_keys(&self.name, self.layout.kind, &self.layout.keys, to, slots, turn)?;
        self.layout.keys.extend(keys);
        self.begin(to, tx);
        let mut migration = Migration {
            id: tx.version,
            from,
            to,
            phase: Phase::Preparing,
            published: None,
            created_ms: tx.at_ms,
            updated_ms: tx.at_ms,
            failure: None,
        };
        migration.enter(Phase::Preparing, tx);
        if self.migrations.len() >= tuning::MIGRATION_HISTORY {
            self.migrations.pop_front();
        }
        self.migrations.push_back(migration);
        Ok(tx.version)
    }

    pub(super) fn migration(&self, id: &str) -> Result<&Migration, Rejection> {
        let unknown = || Rejection::UnknownMigration(self.name.clone(), id.chars().take(64).collect());
        let id = id.parse().ok().map(Version);
        self.migrations.iter().find(|migration| Some(migration.id) == id).ok_or_else(unknown)
    }

    pub(super) fn roll_back(&mut self, id: &str, tx: &mut Tx) -> Result<Version, Rejection> {
        let Migration { id, from, phase, .. } = *self.migration(id)?;
        let refuse = |cause: &str| Err(Rejection::RollbackNotAllowed(self.name.clone(), cause.into()));
        match phase {
            Phase::RollingBack | Phase::RolledBack => return refuse("it was rolled back already"),
            _ if self.migrations.back().is_some_and(|last| last.id != id) => {
                return refuse("a later one followed it");
            }
            Phase::Preparing => self.give_up(None, tx),
            Phase::Active | Phase::Draining | Phase::Deprecated => {
                self.check_generations()?;
                self.begin(from, tx);
                if let Some(migration) = self.migrations.back_mut() {
                    migration.failure = None;
                    migration.enter(Phase::RollingBack, tx);
                }
            }
        }
        Ok(id)
    }

    fn check_generations(&self) -> Result<(), Rejection> {
        if self.layout.counts.len() < limits::GENERATIONS {
            return Ok(());
        }
        Err(Rejection::Invalid(format!(
            "stream `{}` has {} generations that are unread or still hold records, which is the limit; let its \
             groups catch up, delete the idle ones, or shorten its retention",
            self.name,
            limits::GENERATIONS
        )))
    }

    fn begin(&mut self, to: u32, tx: &mut Tx) {
        let revives = self.layout.shards.range(..ShardIndex(to)).any(|(_, shard)| shard.retiring.is_some());
        self.layout.prepare(to);
        self.reshard = Some(Reshard { to, sealing: false, since: tx.version });
        tx.restamp();
        if revives {
            self.retarget_groups(tx);
        }
    }

    /// Moves on whatever waited for the stamp that is now synced.
    pub(super) fn advance_reshard(&mut self, cuts: &BTreeMap<ShardIndex, EntryId>, tx: &mut Tx) {
        for migration in &mut self.migrations {
            if migration.phase == Phase::Active
                && migration.published.is_some_and(|(_, at)| at <= self.synced)
            {
                migration.enter(Phase::Draining, tx);
            }
        }
        let Some(reshard) = self.reshard.take_if(|reshard| reshard.since <= self.synced) else { return };
        tx.changes.all_shards = true;
        if !reshard.sealing {
            self.layout.provisioned();
            self.reshard = Some(Reshard { sealing: true, since: tx.version, ..reshard });
            return;
        }
        self.layout.publish(reshard.to, cuts);
        match self.migrations.back_mut() {
            Some(migration) if migration.phase == Phase::RollingBack => {
                migration.enter(Phase::RolledBack, tx)
            }
            Some(migration) => {
                migration.published = Some((self.layout.published(), tx.version));
                migration.enter(Phase::Active, tx);
            }
            None => {}
        }
        for group in self.groups.values_mut() {
            // Its view shows the stream's shard count.
            group.version = tx.version;
            if group.must_jump(&self.layout) {
                group.retarget(&self.layout, tx);
            }
        }
    }

    /// Drops the unpublished generation, which reopens the published one.
    pub(super) fn give_up(&mut self, failure: Option<String>, tx: &mut Tx) {
        self.reshard = None;
        tx.restamp();
        // Such a key may be someone else's, and must not hold up later syncs.
        let unproven: Vec<_> =
            self.layout.kept().filter(|(_, it)| it.fresh).map(|(index, _)| index).collect();
        self.retire(unproven, tx);
        if let Some(migration) = self.migrations.back_mut() {
            migration.failure = failure;
            // A rollback that is given up leaves its reshard standing.
            migration
                .enter(if migration.published.is_some() { Phase::Active } else { Phase::RolledBack }, tx);
        }
    }

    pub(super) fn deprecate_migrations(&mut self, tx: &mut Tx) {
        for migration in &mut self.migrations {
            if migration.phase == Phase::Draining && !self.groups.values().any(|it| migration.waits_for(it)) {
                migration.enter(Phase::Deprecated, tx);
            }
        }
    }
}
