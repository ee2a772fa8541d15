//! The requests about held keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use rsc_protocol::shard::*;
use rsc_protocol::*;

use super::{HERE, HOUR, Request, Requests, neighbour_key, reason};

impl Requests {
    /// Mostly a record that is held.
    pub(super) fn held_record(&mut self) -> (KeyHash, RecordId) {
        match self.rng.choice(&self.held).copied() {
            Some(held) if !self.one_in(8) => held,
            _ => (KeyHash::of(self.record(0).key.as_deref()), RecordId { shard: HERE, id: self.id() }),
        }
    }

    pub(super) fn update_held(&mut self) -> Request {
        let grant = self.grant(30);
        let SliceProgress { claim, updates, .. } = self.progress_of(&grant);
        let mut keys = BTreeMap::new();
        for _ in 0..self.rng.u8(..4) {
            let (key, id) = self.held_record();
            let of_key = self.entries.iter().filter(|entry| KeyHash::of(entry.record.key.as_deref()) == key);
            let add =
                of_key.filter(|_| grant.order == GroupOrder::Key && self.rng.u8(..4) > 0).map(|entry| {
                    HeldRecord {
                        shard: HERE,
                        generation: grant.generation,
                        place: Place::Stored,
                        entry: Arc::new(entry.clone()),
                    }
                });
            let add = Vec::from_iter(add);
            let queue = Vec::from_iter(self.held.iter().filter(|held| held.0 == key).map(|held| held.1));
            let first = queue.first().copied().or(add.first().map(HeldRecord::id)).unwrap_or(id);
            let remove = queue.into_iter().chain([id]).filter(|_| self.one_in(6)).collect();
            let retry = RetryState {
                attempts: self.rng.u32(1..5),
                failures: self.rng.u32(..2),
                due_in: HOUR * self.rng.u32(..3),
                is_delayed: self.one_in(3),
            };
            let retry =
                self.one_in(2).then(|| (if self.one_in(5) { id } else { first }, retry, "a b\n".into()));
            let redriven_after = self.one_in(2).then(|| self.id());
            keys.insert(
                key,
                KeyUpdate { key, redriven_after, add, remove, retry, read: self.rng.usize(..5) },
            );
        }
        let (outputs, keys) = (self.outputs(&grant), keys.into_values().collect());
        Request::UpdateHeld(UpdateHeld { grant, claim, updates, keys, outputs })
    }

    pub(super) fn redrive(&mut self) -> Request {
        Request::Redrive(Redrive {
            of: self.group_ref(),
            shard: HERE,
            generation: self.spec.generation,
            version: Version(self.counter.saturating_sub(self.rng.u64(..4))),
            is_moved: !self.one_in(3),
            record: self.record(9),
        })
    }

    pub(super) fn manage_held(&mut self) -> Request {
        let (key, id) = self.held_record();
        let action = match self.rng.u8(..4) {
            0 | 1 => HeldAction::Retry,
            2 => HeldAction::GiveUpFirst(id, reason()),
            _ => HeldAction::GiveUpMany(self.rng.u64(..4), reason()),
        };
        Request::ManageHeld(ManageHeld { of: self.group_ref(), key, action })
    }

    pub(super) fn move_held(&mut self) -> Request {
        let mut of = self.group_ref();
        let neighbour = ShardRef { key: neighbour_key(), ..of.shard.clone() };
        let spec = ShardSpec {
            shard: ShardRef { key: neighbour_key(), ..self.spec.shard.clone() },
            ..self.spec.clone()
        };
        let shards = [of.shard.clone(), neighbour];
        let source = usize::from(self.one_in(3));
        of.shard = shards[source].clone();
        let request = MoveHeld {
            of,
            shard: ShardIndex(source as u32),
            version: Version(self.tick().saturating_sub(self.rng.u64(..2) * self.rng.u64(..3))),
            generation: self.spec.generation,
            targets: (0..[0, 1, 1, 2, 3, 3][self.rng.usize(..6)])
                .map(|_| shards[self.rng.usize(..2)].clone())
                .collect(),
        };
        Request::MoveHeld(spec, request, self.one_in(3))
    }
}
