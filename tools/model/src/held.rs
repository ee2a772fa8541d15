//! `update_held.lua`, `redrive.lua`, `manage_held.lua`, `store_held_letter.lua` and `list_held.lua`.

use std::collections::BTreeSet;
use std::sync::Arc;

use rsc_protocol::limits::{HELD_BYTES, HELD_CALL_BYTES, HELD_KEYS, HELD_KEYS_AT_ONCE, HELD_READ_RECORDS};
use rsc_protocol::shard::{
    DeadLetterOutcome, Denied, Gate, Grant, GroupRef, HeldAction, HeldKey, HeldKeyDetail, HeldManaged,
    HeldRecord, HeldUpdated, KeyUpdated, ManageHeld, Place, RecordId, Redrive, Redriven, UpdateHeld,
};
use rsc_protocol::{Entry, EntryId, GroupName, GroupOrder, Incarnation, KeyHash};

use crate::Shard;
use crate::guard::{GuardState, HeldMirror};
use crate::queues::{FirstRecord, Queues, Slot};
use crate::read::unfenced_grant;

const REDRIVE_SEQUENCE: u64 = 1 << 40;

impl Shard {
    pub(crate) fn queues(&mut self, group: Incarnation) -> &mut Queues {
        self.held.entry(group).or_default()
    }

    pub(crate) fn mirror(&self, group: Incarnation) -> HeldMirror {
        self.guard.as_ref().and_then(|guard| guard.held.get(&group).copied()).unwrap_or_default()
    }

    /// The group's held records that Redis has lost, and that no claim has reported.
    pub(crate) fn lost_held(&self, group: Incarnation) -> u64 {
        let (mirror, records) =
            (self.mirror(group), self.held.get(&group).map_or(0, |it| it.totals().records));
        mirror.lost + mirror.totals.records.saturating_sub(records)
    }

    /// Brings the guard's mirror up to date.
    pub(crate) fn save_held(&mut self, group: Incarnation, lost: u64) {
        let queues = self.held.entry(group).or_default();
        if let Some(guard) = &mut self.guard
            && (queues.serial > 0 || lost > 0 || guard.held.contains_key(&group))
        {
            guard.held.insert(group, HeldMirror { totals: queues.totals(), lost });
        }
    }

    pub(crate) fn count_arrivals(&mut self, records: u64) {
        self.guard.iter_mut().for_each(|guard| guard.losses.arrivals += records);
    }

    /// A claim's held keys, and the held records that it reports as missed.
    pub(crate) fn claim_held(&mut self, now_ms: u64, grant: &Grant) -> (Vec<HeldKey>, u64) {
        let (group, lost) = (grant.group_incarnation, self.lost_held(grant.group_incarnation));
        if !self.mirror(group).holds_any() {
            return (Vec::new(), 0);
        }
        self.save_held(group, 0);
        let own = self.queues(group).by_key.iter().filter(|(key, _)| grant.slice.keys.contains(**key));
        (own.map(|(&key, queue)| queue.summary(now_ms, key)).collect(), lost)
    }

    fn limits(&self) -> (u64, u64) {
        self.held_limits.unwrap_or((HELD_KEYS, HELD_BYTES))
    }

    /// Changes and reads held keys. If it adds records, the real one waits for the replicas.
    ///
    /// # Panics
    /// If a grant that is ordered by shard adds records, which `rsc-shard` refuses.
    pub fn update_held(&mut self, now_ms: u64, update: &UpdateHeld) -> Result<HeldUpdated, Denied> {
        let (grant, limits) = (&update.grant, self.limits());
        let by_key = grant.order == GroupOrder::Key;
        assert!(by_key || update.keys.iter().all(|key| key.add.is_empty()), "{update:?} sets records aside");
        let at = self.check_claim(grant)?;
        let lost = self.lost_held(grant.group_incarnation);
        let is_late = by_key
            && update.outputs.as_ref().is_some_and(|outputs| !outputs.batches.is_empty())
            && self.is_finished(grant, at);
        let (guarded, stream) = self.parts(grant)?;
        let progress = guarded.slices[at].progress;
        let is_current = (update.outputs.is_some() || progress.claim == update.claim)
            && progress.updates == update.updates;
        let (epoch, claim) = guarded.last_claim;
        let is_overtaken =
            !by_key && update.outputs.is_none() && epoch == grant.epoch && claim > update.claim;
        if lost > 0 || by_key && !is_current || is_late || is_overtaken {
            return Err(Denied::Unclaimed);
        }
        let mut answer = HeldUpdated::default();
        if let Some(outputs) = &update.outputs {
            answer.outboxed = guarded.add_outputs(grant, at, outputs)?;
            guarded.slices[at].keep_acked(&outputs.acked);
            stream.acknowledge(&grant.group, &outputs.acked);
        }
        guarded.slices[at].progress.updates += u64::from(by_key);

        let queues = self.queues(grant.group_incarnation);
        let mut room = HELD_CALL_BYTES as u64;
        for change in &update.keys {
            let (key, mut updated) = (change.key, KeyUpdated::default());
            if let Some((queue, id)) = queues.by_key.get_mut(&key).zip(change.redriven_after) {
                queue.place(grant.generation, id);
            }
            for record in &change.add {
                if record.entry.id > queues.by_key.get(&key).map_or(EntryId::ZERO, |queue| queue.through) {
                    if !queues.has_room(key, limits) {
                        answer.is_full = true;
                        break;
                    }
                    queues.push(now_ms, key, record.clone(), true).through = record.entry.id;
                }
                updated.added += 1;
            }
            let mut wanted = BTreeSet::from_iter(&change.remove);
            queues.remove(key, HELD_READ_RECORDS + 1, |slot| wanted.remove(&slot.record.id()));
            queues.forget_move(key);
            if let Some(queue) = queues.by_key.get_mut(&key) {
                if let Some((_, retry, error)) =
                    change.retry.as_ref().filter(|it| it.0 == queue.records[0].record.id())
                {
                    queue.first = FirstRecord::new(now_ms, *retry, error);
                }
                queue.after = EntryId::ZERO;
                let first = queue.records.iter().take(change.read.min(HELD_READ_RECORDS));
                updated.records =
                    first.filter(|slot| fits(&mut room, slot)).map(|it| it.record.clone()).collect();
                updated.held = Some(queue.summary(now_ms, key));
            }
            answer.keys.push(updated);
        }
        self.save_held(grant.group_incarnation, 0);
        Ok(answer)
    }

    /// Whether the slice at `at` has passed every record of a generation that has ended, and no record without a key is held.
    fn is_finished(&self, grant: &Grant, at: usize) -> bool {
        let (Some(guard), Some(stream)) = (&self.guard, &self.stream) else { return false };
        let cut = guard.cuts.get(&grant.generation).copied().unwrap_or_default();
        let position = guard.groups[&grant.group].slices[at].position;
        guard.generation > grant.generation
            && stream.after(position).next().is_none_or(|unread| unread.id > cut)
            && !self.held.get(&grant.group_incarnation).is_some_and(|queues| queues.totals().has_keyless)
    }

    /// Holds a dead letter's record for its own group. The real one waits for the replicas.
    pub fn redrive(&mut self, now_ms: u64, redrive: &Redrive) -> Result<Redriven, Denied> {
        let (grant, group, limits) = (unfenced_grant(&redrive.of), redrive.of.incarnation, self.limits());
        if self.is_removed(&redrive.of.shard) {
            return Ok(Redriven::Stale);
        }
        let guarded = self.check_grant(&grant)?;
        let changed = guarded.moved.unwrap_or_default().max(guarded.reset);
        let (guarded, stream) = self.parts(&grant)?;
        guarded.load_position(stream, None);
        let last = stream.last;
        let open = (redrive.generation, GuardState::Live(Gate::Open));
        let is_open = self.guard.as_ref().is_some_and(|guard| (guard.generation, guard.state) == open);
        let (key, lost) = (KeyHash::of(redrive.record.key.as_deref()), self.lost_held(group));
        let queues = self.queues(group);
        if changed > redrive.version || !(redrive.is_moved || is_open) {
            return Ok(Redriven::Stale);
        } else if !queues.has_room(key, limits) {
            return Ok(Redriven::Full);
        }
        let id = EntryId { ms: now_ms.max(last.ms), seq: REDRIVE_SEQUENCE + queues.serial };
        let entry = Arc::new(Entry { id, record: redrive.record.clone() });
        let record = HeldRecord {
            shard: redrive.shard,
            generation: redrive.generation,
            place: Place::Undecided,
            entry,
        };
        let queue = queues.push(now_ms, key, record, false);
        if queue.records.len() == 1 {
            queue.after = last;
        }
        self.count_arrivals(1);
        self.save_held(group, lost);
        self.end_claims(&grant, Some(key))?;
        Ok(Redriven::Stored(id))
    }

    /// Carries out an operator's request. The real one waits for the replicas.
    pub fn manage_held(
        &mut self,
        ManageHeld { of, key, action }: &ManageHeld,
    ) -> Result<HeldManaged, Denied> {
        let grant = unfenced_grant(of);
        self.check_grant(&grant)?;
        let (guarded, stream) = self.parts(&grant)?;
        guarded.load_position(stream, None);
        let at = guarded.holding(*key);
        let Some(queue) = self.queues(of.incarnation).by_key.get_mut(key) else {
            return Ok(HeldManaged::default());
        };
        let count = match *action {
            HeldAction::Retry => {
                (queue.first.due_ms, queue.first.is_urged) = (0, true);
                0
            }
            HeldAction::GiveUpFirst(id, _) => usize::from(queue.records[0].record.id() == id),
            HeldAction::GiveUpMany(count, _) => count.min(HELD_READ_RECORDS as u64) as usize,
        };
        let mut room = HELD_CALL_BYTES as u64;
        let letters = self.give_up_held(&grant, at, *key, count, |slot| fits(&mut room, slot))?;
        if letters > 0 || *action == HeldAction::Retry {
            self.end_claims(&grant, Some(*key))?;
        }
        let left = self.queues(of.incarnation).by_key.get(key).map_or(0, |queue| queue.records.len() as u64);
        Ok(HeldManaged { was_held: true, letters: vec![EntryId::ZERO; letters], left, is_full: false })
    }

    /// Stores a held record's dead letter for the owner of the slice at `at`.
    pub(crate) fn store_held_letter(
        &mut self,
        grant: &Grant,
        at: usize,
        key: KeyHash,
        id: RecordId,
    ) -> Result<DeadLetterOutcome, Denied> {
        self.parts(grant)?;
        if self.lost_held(grant.group_incarnation) > 0 {
            return Err(Denied::Unclaimed);
        }
        let mut wanted = Some(id);
        let is_wanted = |slot: &Slot| wanted.take_if(|id| *id == slot.record.id()).is_some();
        if self.give_up_held(grant, at, key, HELD_READ_RECORDS + 1, is_wanted)? == 0 {
            return Ok(DeadLetterOutcome::Settled);
        }
        self.queues(grant.group_incarnation).forget_move(key);
        Ok(DeadLetterOutcome::Stored(EntryId::ZERO))
    }

    /// Makes letters of some of a key's first `count` records, and returns how many.
    fn give_up_held(
        &mut self,
        grant: &Grant,
        at: usize,
        key: KeyHash,
        count: usize,
        is_wanted: impl FnMut(&Slot) -> bool,
    ) -> Result<usize, Denied> {
        let (group, lost) = (grant.group_incarnation, self.lost_held(grant.group_incarnation));
        let removed = self.queues(group).remove(key, count, is_wanted);
        if !removed.is_empty() {
            self.save_held(group, lost);
            self.effects.given_up.extend(removed.iter().map(|slot| slot.record.id()));
            let (guarded, _) = self.parts(grant)?;
            guarded.dead_letters += removed.len() as u64;
            let own = removed.iter().filter(|slot| slot.is_own).map(|slot| slot.record.entry.id);
            guarded.slices[at].keep_acked(&Vec::from_iter(own));
        }
        Ok(removed.len())
    }

    /// Up to `count` held keys after `after`, and whether more follow.
    pub fn held_keys(
        &self,
        now_ms: u64,
        of: &GroupRef,
        after: Option<KeyHash>,
        count: usize,
    ) -> (Vec<HeldKeyDetail>, bool) {
        let all = self.held.get(&of.incarnation).into_iter().flat_map(|queues| &queues.by_key);
        let mut keys =
            all.filter(|&(&key, _)| Some(key) > after).map(|(&key, queue)| queue.detail(now_ms, key));
        (keys.by_ref().take(count.min(HELD_KEYS_AT_ONCE)).collect(), keys.next().is_some())
    }

    /// Every record that a group holds, by key and in each queue's order. None while the guard lacks the group.
    pub fn held_records(&self, group: &GroupName) -> impl Iterator<Item = &HeldRecord> + use<'_> {
        let guarded = self.guard.as_ref().and_then(|guard| guard.groups.get(group));
        let queues = guarded.and_then(|guarded| self.held.get(&guarded.incarnation));
        let queues = queues.into_iter().flat_map(|queues| queues.by_key.values());
        queues.flat_map(|queue| &queue.records).map(|slot| &slot.record)
    }
}

/// Whether there is `room` for a record, which then takes up its bytes. The one that crosses the limit still fits.
fn fits(room: &mut u64, slot: &Slot) -> bool {
    std::mem::replace(room, room.saturating_sub(slot.bytes())) > 0
}
