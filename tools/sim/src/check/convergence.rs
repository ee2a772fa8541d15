//! Liveness: the system converges after the faults, and records flow without a coordinator.

use std::ops::Range;
use std::time::Duration;

use rsc_protocol::http::{GroupShard, GroupState};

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
        require!(stream.active_migration.is_none(), "a reshard has not ended: {:?}", stream.active_migration);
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
            for shard in view.shards.iter().filter(|shard| shard.shard_index.0 < stream.shard_count) {
                require!(self.is_read(model, shard), "nobody reads {} for {name}", shard.stream_key);
            }
        }
        for (pid, actor) in self.actors() {
            let ready = match actor {
                Actor::Producer(actor) => actor.routed == (stream.incarnation, stream.generation),
                Actor::Consumer(consumer) => !consumer.closing,
                Actor::V1Member(member) => !member.closing,
            };
            require!(ready, "{pid} has old routing or is still closing");
        }
        Ok(())
    }

    fn is_read(&self, model: &GroupModel, shard: &GroupShard) -> bool {
        let owns = |it: &&Actor| {
            it.member().is_some_and(|it| it.0 == model.name && Some(&it.1) == shard.owner.as_ref())
        };
        self.actors().map(|(_, actor)| actor).filter(owns).any(|actor| match actor {
            Actor::Consumer(it) => {
                it.readers.iter().any(|(id, it)| id.slice.shard == shard.shard_index && model.counts(&it.0))
            }
            Actor::V1Member(member) => member.assigned.contains(&shard.shard_index),
            Actor::Producer(_) => false,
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
        for (pid, actor) in self.actors() {
            require!(
                !matches!(actor, Actor::Producer(it) if !it.logic.is_settled()),
                "{pid} is still sending"
            );
        }
        let shards = self.coordinator.state.shards(&self.stream).unwrap_or_default();
        for (_, shard) in &shards {
            let Some(view) = self.redis.view(shard) else { return Err(format!("{} is missing", shard.key)) };
            require!(view.groups.len() == self.oracle.models.len(), "{} has {:?}", shard.key, view.groups);
            let behind = view.groups.iter().find(|group| group.lag != Some(0));
            require!(behind.is_none(), "{} is not read to its end: {behind:?}", shard.key);
        }
        // A loss can bring back a deleted key, and take away the tombstone that would refuse a late sync.
        for (key, node) in self.redis.nodes.iter().filter(|_| !self.oracle.recovery.has_lost_data()) {
            let wanted = shards.iter().any(|(_, shard)| shard.key == *key);
            require!(wanted || node.shard.incarnation().is_none(), "{key} is left over");
        }
        Ok(())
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
    }

    fn first_undelivered(&self, serials: Range<usize>) -> Option<String> {
        serials.map(Serial).find_map(|serial| {
            let model = self.oracle.models.iter().find(|model| model.expected(serial) == Expect::Required)?;
            Some(format!("{serial:?} has not reached {}", model.name))
        })
    }

    /// Checks that each of these records that went through the SDK is stored and handled, unless its shard was full.
    pub(crate) fn check_flow(&mut self, promise: Promise, serials: Range<usize>) {
        let has_shards = self.coordinator.state.stream(&self.stream).is_ok_and(|it| it.shard_count > 0);
        for serial in serials.filter(|_| has_shards) {
            let send = &self.oracle.sends[serial];
            let pushed_back = send.denied && self.plan.has(Feature::PushBack);
            let unsent = (send.stored.is_none() && !pushed_back)
                .then(|| format!("{:?} is not stored", Serial(serial)));
            if let Some(detail) =
                send.producer.and(unsent.or_else(|| self.first_undelivered(serial..serial + 1)))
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
            if backlog.count() > SMALL_BACKLOG || world.is_steady().is_err() {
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
