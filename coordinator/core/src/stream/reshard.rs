//! Takes a stream from one generation to the next: prepare, seal, publish, open, drain.
//!
//! Each phase begins only when every shard has confirmed the one before. Above all, no producer learns
//! of a generation until every shard of the last one is sealed.

use std::collections::BTreeMap;

use rsc_protocol::{EntryId, ShardIndex, ShardKey, SlotMap, Version};

use super::Stream;
use crate::changes::Tx;
use crate::command::check_target;
use crate::layout::Layout;
use crate::migration::{Migration, Phase, Reshard};
use crate::rejection::Rejection;
use crate::{limits, placement};

impl Stream {
    /// The keys that it would have after a reshard to `to` shards, or why that would be refused.
    pub(crate) fn keys_after_scale(
        &self,
        to: u32,
        slots: &SlotMap,
        mut placed: u64,
    ) -> Result<Vec<ShardKey>, Rejection> {
        check_target(to)?;
        match &self.reshard {
            Some(other) if other.to != to => {
                return Err(Rejection::Resharding(self.name.clone(), other.to));
            }
            None if to != self.layout.count() => self.check_generations()?,
            _ => {}
        }
        let Layout { kind, keys, .. } = &self.layout;
        let new = placement::new_keys(&self.name, *kind, keys, to, slots, &mut placed)?;
        Ok(keys.iter().cloned().chain(new).take(to as usize).collect())
    }

    /// Returns the migration that leads to `to` shards, or version 0 if the stream never had another count.
    pub(crate) fn scale(
        &mut self,
        to: u32,
        slots: &SlotMap,
        placed: &mut u64,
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
        let keys = placement::new_keys(&self.name, self.layout.kind, &self.layout.keys, to, slots, placed)?;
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
        if self.migrations.len() >= limits::MIGRATION_HISTORY {
            self.migrations.pop_front();
        }
        self.migrations.push_back(migration);
        Ok(tx.version)
    }

    pub(crate) fn migration(&self, id: &str) -> Result<&Migration, Rejection> {
        let unknown = || Rejection::UnknownMigration(self.name.clone(), id.chars().take(64).collect());
        let id = id.parse().ok().map(Version);
        self.migrations.iter().find(|migration| Some(migration.id) == id).ok_or_else(unknown)
    }

    pub(crate) fn roll_back(&mut self, id: &str, tx: &mut Tx) -> Result<Version, Rejection> {
        let Migration { id, from, phase, .. } = *self.migration(id)?;
        let refuse = |cause: &str| Err(Rejection::RollbackNotAllowed(self.name.clone(), cause.into()));
        match phase {
            Phase::RollingBack | Phase::RolledBack => return refuse("it was rolled back already"),
            _ if self.migrations.back().is_some_and(|last| last.id != id) => {
                return refuse("a later one followed it");
            }
            Phase::Preparing => self.abort_reshard(None, tx),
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
        tx.publish_and_sync();
        if revives {
            self.retarget_groups(tx);
        }
    }

    /// Notes that every kept shard has been synced to `spec_version`, and advances whatever waited for that.
    pub(crate) fn confirm(
        &mut self,
        spec_version: Version,
        cuts: &BTreeMap<ShardIndex, EntryId>,
        tx: &mut Tx,
    ) {
        let publishes =
            self.reshard.as_ref().is_some_and(|reshard| reshard.sealing && reshard.since <= spec_version);
        let lacks_cut = || (0..self.layout.count()).any(|index| !cuts.contains_key(&ShardIndex(index)));
        if spec_version <= self.synced || spec_version > self.spec_version || (publishes && lacks_cut()) {
            return;
        }
        self.synced = spec_version;
        tx.changes.review = true;
        if !self.ready {
            self.ready = true;
            self.layout.provisioned();
            tx.changes.routing = true;
        }
        for group in self.groups.values_mut() {
            group.confirm_reset(spec_version, &self.layout, tx);
        }
        self.advance_reshard(cuts, tx);
    }

    /// Begins the next phase, if the current one is synced.
    fn advance_reshard(&mut self, cuts: &BTreeMap<ShardIndex, EntryId>, tx: &mut Tx) {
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
            if group.must_skip_barrier(&self.layout) {
                group.retarget(&self.layout, tx);
            }
        }
    }

    /// Drops the unpublished generation, which reopens the published one.
    pub(crate) fn abort_reshard(&mut self, failure: Option<String>, tx: &mut Tx) {
        self.reshard = None;
        tx.publish_and_sync();
        // A key that Redis never confirmed may be someone else's, and must not hold up later syncs.
        let unproven: Vec<_> =
            self.layout.kept().filter(|(_, it)| it.fresh).map(|(index, _)| index).collect();
        self.retire(unproven, tx);
        if let Some(migration) = self.migrations.back_mut() {
            migration.failure = failure;
            // An aborted rollback leaves its reshard in effect.
            migration
                .enter(if migration.published.is_some() { Phase::Active } else { Phase::RolledBack }, tx);
        }
    }
}
