//! Liveness: the system converges after the faults, also around keys that fail for good, and records flow without a
//! coordinator.

use std::ops::Range;
use std::time::Duration;

use rsc_protocol::http::GroupState;
use rsc_protocol::shard::{GroupView, ShardRef};
use rsc_protocol::{GroupName, GroupOrder};

use super::slices::{SliceRow, slices_of};
use crate::clients::{Actor, DesiredGroup};
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Serial;
use crate::limits::{SMALL_BACKLOG, ms};
use crate::oracle::{Expect, GroupModel};
use crate::promise::Promise;
use crate::world::World;

macro_rules! require {
    ($holds:expr, $($otherwise:tt)*) => {
        if !$holds {
            return Err(format!($($otherwise)*));
        }
    };
}

impl World {
    /// Checks that no change is under way and every client has its assignment. The error says what is missing.
    fn is_steady(&self) -> Result<(), String> {
        let stream = self.coordinator.state.stream(&self.stream).map_err(|error| error.to_string())?;
        // A rollback can bring held records back to a removed shard whose version 1 owner never delivers them.
        let is_stranded = |group: &GroupName| {
            self.oracle.recovery.has_lost_data()
                && self.is_mixed(group)
                && self.redis.held(group).next().is_some()
        };
        let reshard = stream.active_migration.as_ref();
        let waits =
            reshard.is_none_or(|it| !it.waiting_for.is_empty() && it.waiting_for.iter().all(is_stranded));
        require!(waits, "a reshard has not ended: {reshard:?}");
        for DesiredGroup { name, .. } in &self.desired.groups {
            let model = self.oracle.model(name).filter(|model| model.moving.is_none());
            let Some((model, view)) = model.and_then(|model| Some((model, model.view.as_ref()?))) else {
                return Err(format!("the creation or a seek of {name} has not ended"));
            };
            let group = &view.group;
            require!(group.state == GroupState::Stable, "{name} is {:?}", group.state);
            require!(group.generation == stream.generation, "{name} is in generation {}", group.generation);
            let mut running: Vec<_> = self
                .actors()
                .filter_map(|(_, it)| it.member())
                .filter(|it| it.0 == *name)
                .map(|it| &it.1)
                .collect();
            running.sort_unstable();
            let members = group.current_assignment_summary.keys();
            require!(members.eq(running.iter().copied()), "the members of {name} are not {running:?}");
            for row in slices_of(view).filter(|row| row.slice.shard.0 < stream.shard_count) {
                require!(self.is_read(model, &row), "nobody reads {} for {name}", row.slice);
            }
        }
        for (pid, actor) in self.actors() {
            let ready = match actor {
                Actor::Producer(actor) => actor.routed == (stream.incarnation, stream.generation),
                Actor::Consumer(consumer) => !consumer.closing,
                Actor::V1Member(member) => !member.closing,
                Actor::Importer(_) => true,
            };
            require!(ready, "{pid} has old routing or is still closing");
        }
        Ok(())
    }

    fn is_read(&self, model: &GroupModel, row: &SliceRow) -> bool {
        let owns = |it: &&Actor| it.member().is_some_and(|it| it.0 == model.name && Some(&it.1) == row.owner);
        self.actors().map(|(_, actor)| actor).filter(owns).any(|actor| match actor {
            Actor::Consumer(it) => {
                it.readers.values().any(|(grant, _)| grant.slice == row.slice && model.counts(grant))
            }
            Actor::V1Member(member) => member.assigned.contains(&row.slice.shard),
            Actor::Producer(_) | Actor::Importer(_) => false,
        })
    }

    /// Checks that the system is steady, and that everything is sent, read and cleaned up. The error says what is
    /// missing.
    pub(crate) fn has_converged(&mut self) -> Result<(), String> {
        let view = self.coordinator.leader().and_then(|pid| self.coordinator.leader_view(pid));
        let troubles = view.map(|(leader, _)| leader.stream_errors());
        require!(troubles.as_ref().is_some_and(Vec::is_empty), "the leader's troubles are {troubles:?}");
        require!(self.oracle.recovery.intact_since().is_some(), "the guards are not repaired");
        self.is_steady()?;
        require!(!self.is_importing(), "the import has not ended");
        // A rollback can bring held records back to a shard whose version 1 owner never delivers them.
        let may_hold = |group| self.oracle.recovery.has_lost_data() && self.is_mixed(&group);
        self.is_read_to_end(|shard, group| {
            let stays = may_hold(group.name.clone()) && !self.delivers_held(shard, &group.name);
            group.lag == Some(if stays { group.held.records } else { 0 }) && group.next_unread.is_none()
        })?;
        self.has_no_spare_slices()?;
        let shards = self.coordinator.state.shards(&self.stream).unwrap_or_default();
        // A loss can bring back a deleted key, and take away the tombstone that would refuse a late sync.
        for (key, node) in self.redis.nodes.iter().filter(|_| !self.oracle.recovery.has_lost_data()) {
            let wanted = self.is_results(key) || shards.iter().any(|(_, shard)| shard.key == *key);
            require!(wanted || node.shard.incarnation().is_none(), "{key} is left over");
        }
        Ok(())
    }

    /// Whether a member that knows held keys reads the shard for the group.
    fn delivers_held(&self, shard: &ShardRef, group: &GroupName) -> bool {
        self.actors().any(|(_, actor)| {
            matches!(actor, Actor::Consumer(it) if !it.is_old
                && it.readers.values().any(|(grant, _)| grant.shard == *shard && grant.group == *group))
        })
    }

    /// Checks that nothing is being sent, and that `is_done` holds for each group in each shard.
    fn is_read_to_end(&self, is_done: impl Fn(&ShardRef, &GroupView) -> bool) -> Result<(), String> {
        for (pid, actor) in self.actors() {
            require!(
                !matches!(actor, Actor::Producer(it) if !it.logic.is_settled()),
                "{pid} is still sending"
            );
        }
        for (_, shard) in &self.coordinator.state.shards(&self.stream).unwrap_or_default() {
            let Some(view) = self.redis.view(shard) else { return Err(format!("{} is missing", shard.key)) };
            require!(view.groups.len() == self.oracle.models.len(), "{} has {:?}", shard.key, view.groups);
            let behind = view.groups.iter().find(|group| !is_done(shard, group) || group.outputs > Some(0));
            require!(behind.is_none(), "{} is not read to its end: {behind:?}", shard.key);
        }
        Ok(())
    }

    /// Checks that groups ordered by key have merged what they no longer need, and that the others have no slice left.
    fn has_no_spare_slices(&self) -> Result<(), String> {
        for view in self.oracle.models.iter().filter_map(|model| model.view.as_ref()) {
            let (name, members) = (&view.group.consumer_group, view.group.current_assignment_summary.len());
            let slices =
                Vec::from_iter(slices_of(view).filter(|row| row.target.is_some()).map(|row| row.slice));
            let is_merged = slices.len() <= members || slices.iter().all(|slice| slice.is_whole());
            require!(is_merged, "the {members} members of {name} keep the slices {slices:?}");
            let is_by_key = view.group.order == GroupOrder::Key;
            require!(is_by_key == view.group.may_have_slices, "{name} has not drained");
        }
        Ok(())
    }

    /// Checks that the keys that fail for good hold up nothing else: no record, no reshard, and no position, which is
    /// what trimming waits for.
    pub(crate) fn has_isolated(&mut self) -> Result<(), String> {
        let stream = self.coordinator.state.stream(&self.stream).map_err(|error| error.to_string())?;
        let mut is_kept = false;
        for model in &self.oracle.models {
            let generation = model.view.as_ref().map(|view| view.group.generation);
            require!(generation == Some(stream.generation), "{} is in generation {generation:?}", model.name);
        }
        // A key stays in a removed shard if no shard is left, or if a version 1 producer or a rollback put it there late.
        if stream.shard_count == 0
            || self.plan.has(Feature::V1Producer)
            || self.oracle.recovery.has_lost_data()
        {
            let shards = self.coordinator.state.shards(&self.stream).unwrap_or_default();
            let removed = shards.iter().filter(|(index, _)| index.0 >= stream.shard_count);
            let mut groups =
                removed.filter_map(|(_, shard)| self.redis.view(shard)).flat_map(|view| view.groups);
            is_kept = groups.any(|group| group.held.keys > 0);
        }
        require!(
            is_kept || stream.active_migration.is_none(),
            "a reshard has not ended: {:?}",
            stream.active_migration
        );
        self.is_read_to_end(|_, group| group.next_unread.is_none())?;
        self.first_undelivered(0..self.sent()).map_or(Ok(()), Err)
    }

    /// The serial of the next record.
    pub(crate) fn sent(&self) -> usize {
        self.oracle.sends.len()
    }

    /// Once nothing is left to read, every required record must have been handled.
    pub(crate) fn check_all_delivered(&mut self) {
        if let Some(detail) = self.first_undelivered(0..self.sent()) {
            self.fail(Promise::NoLoss, detail);
        }
        self.check_all_outputs();
    }

    /// A record that a group must get and has not, other than of a key with a fault.
    fn first_undelivered(&self, serials: Range<usize>) -> Option<String> {
        serials.map(Serial).find_map(|serial| {
            let mut requiring =
                self.oracle.models.iter().filter(|it| it.expected(serial) == Expect::Required);
            let model = requiring.find(|model| self.key_fault(&model.name, self.key_of(serial)).is_none())?;
            Some(format!("{serial:?} has not reached {}", model.name))
        })
    }

    /// Checks that each of these records that went through the SDK is stored and handled, unless its shard was full.
    pub(crate) fn check_flow(&mut self, promise: Promise, serials: Range<usize>) {
        let has_shards = self.coordinator.state.stream(&self.stream).is_ok_and(|it| it.shard_count > 0);
        for serial in serials.filter(|_| has_shards) {
            let send = &self.oracle.sends[serial];
            let producer = send.producer.filter(|&pid| pid != Self::OPERATOR);
            let pushed_back = send.denied && self.plan.has(Feature::PushBack);
            let unsent = (send.stored.is_none() && !pushed_back)
                .then(|| format!("{:?} is not stored", Serial(serial)));
            if let Some(detail) = producer.and(unsent.or_else(|| self.first_undelivered(serial..serial + 1)))
            {
                return self.fail(promise, detail);
            }
        }
    }

    /// The coordinators have just gone down for `outage`. If all was steady, records must keep flowing.
    pub(crate) fn check_independence(&mut self, outage: Duration) {
        let (settling, draining) = (ms(300), ms(2000));
        self.after(settling, move |world| {
            let from = world.sent();
            let backlog = world
                .oracle
                .models
                .iter()
                .flat_map(|model| &model.expectations)
                .filter(|it| **it == Expect::Required);
            if backlog.count() > SMALL_BACKLOG || world.is_steady().is_err() || !world.isolates_faults() {
                return;
            }
            world.after(outage - 2 * settling - draining, move |world| {
                let serials = from..world.sent();
                world.after(draining, |world| {
                    if !serials.is_empty() {
                        world.hit(Probe::Independent);
                    }
                    world.check_flow(Promise::DataPlaneIndependence, serials);
                });
            });
        });
    }
}
