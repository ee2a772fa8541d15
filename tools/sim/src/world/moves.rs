//! The leader's moves of held keys. Each step is a call of its own, so it can fail, run twice or come late.

use std::rc::Rc;

use rsc_core::{StepId, StepResult};
use rsc_model::{MovePage, Shard};
use rsc_protocol::shard::{Denied, MoveHeld};
use rsc_protocol::{GrantEpoch, KeyRange, ShardKey};

use super::World;
use crate::coverage::Probe;
use crate::ids::Pid;

#[derive(Clone)]
struct Move {
    leader: Pid,
    step: StepId,
    /// Who makes the calls.
    caller: Pid,
    request: Rc<MoveHeld>,
}

impl World {
    pub(super) fn start_move(&mut self, leader: Pid, step: StepId, request: MoveHeld) {
        let moving = Move { leader, step, caller: leader, request: Rc::new(request) };
        if self.coordinator.leader() != Some(leader) && self.one_in(2) {
            // As when the deposed leader is frozen, and then goes on.
            let delay = self.long_delay();
            return self
                .after(delay, move |world| world.read_page(Move { caller: Self::OPERATOR, ..moving }));
        }
        self.read_page(moving);
    }

    fn read_page(&mut self, moving: Move) {
        let (source, records) = (moving.request.of.shard.key.clone(), self.rng.usize(1..6));
        let read =
            move |shard: &mut Shard, now_ms, request: &MoveHeld| shard.read_move(now_ms, request, records);
        self.call_move(moving, "read", source, read, |world, moving, page| match page {
            Some(page) => world.copy_page(moving, page),
            None => world.finish_step(moving.leader, moving.step, Some(StepResult::Moved(Ok(())))),
        });
    }

    fn copy_page(&mut self, moving: Move, page: MovePage) {
        trace!(self, "{} has read {page:?}", moving.caller);
        let (target, copied) = (page.target.key.clone(), page.clone());
        let copy =
            move |shard: &mut Shard, now_ms, request: &MoveHeld| shard.copy_moved(now_ms, request, &copied);
        self.call_move(moving, "copy", target, copy, |world, moving, ()| world.remove_page(moving, page));
    }

    fn remove_page(&mut self, moving: Move, page: MovePage) {
        let source = moving.request.of.shard.key.clone();
        let remove = move |shard: &mut Shard, _, request: &MoveHeld| shard.remove_moved(request, &page);
        self.call_move(moving, "remove", source, remove, |world, moving, ()| world.read_page(moving));
    }

    /// Runs one step on the shard at `key`. The move goes on with `then`, unless the step failed.
    fn call_move<T: 'static>(
        &mut self,
        moving: Move,
        name: &'static str,
        key: ShardKey,
        step: impl FnOnce(&mut Shard, u64, &MoveHeld) -> Result<T, Denied> + Clone + 'static,
        then: impl FnOnce(&mut Self, Move, T) + 'static,
    ) {
        let (caller, request, to) = (moving.caller, moving.request.clone(), key.clone());
        let run = move |world: &mut Self, _| {
            let MoveHeld { of, version, .. } = &*request;
            let held = world.redis.held(&of.group).count();
            let (answer, gone) =
                world.on_held(&key, &of.group, |shard, now_ms| step(shard, now_ms, &request));
            let outcome = answer.as_ref().map(drop);
            trace!(
                world,
                "{caller} move {version} of {}: {name} on {key} -> {outcome:?}, {gone:?} gone", of.group
            );
            match outcome {
                Ok(()) => world.note_takeover(of.incarnation, &key, KeyRange::ALL, GrantEpoch(version.0)),
                Err(Denied::Fenced) => world.hit(Probe::MoveFenced),
                Err(_) => {}
            }
            if outcome.is_ok() && key != of.shard.key && world.redis.held(&of.group).count() == held {
                world.hit(Probe::MoveRepeated);
            }
            world.check_moved(of, &gone);
            answer
        };
        let is_first = name == "read";
        self.call_script(caller, to, run, move |world, answer| match answer {
            Ok(Ok(answer)) => then(world, moving, answer),
            Ok(Err(denied)) => {
                world.finish_step(moving.leader, moving.step, Some(StepResult::Moved(Err(denied))))
            }
            Err(_) => {
                if !is_first {
                    world.hit(Probe::MoveBroken);
                }
                world.finish_step(moving.leader, moving.step, None);
            }
        });
    }
}
