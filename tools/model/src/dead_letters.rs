//! `give_up.lua`, `store_dead_letter.lua`, `skip.lua` and `update_attempts.lua`. A letter is only counted, and its id is always zero.

use std::collections::BTreeSet;

use rsc_protocol::shard::{
    Attempts, DeadLetterOutcome, Denied, RecordId, Skip, StoreDeadLetter, UpdateAttempts,
};
use rsc_protocol::{EntryId, KeyHash};

use crate::Shard;
use crate::read::unfenced_grant;
use crate::slices::{GuardGroup, StoredAttempts};
use crate::stream::Stream;

fn acknowledge(guarded: &mut GuardGroup, at: usize, stream: &mut Stream, id: EntryId) {
    stream.acknowledge(&guarded.name, &[id]);
    guarded.slices[at].keep_acked(&[id]);
}

fn give_up(guarded: &mut GuardGroup, at: usize, stream: &mut Stream, id: EntryId) -> DeadLetterOutcome {
    let is_settled = match &guarded.slices[at] {
        own if id > own.position => own.acked.contains(&id),
        _ if guarded.sliced.is_some() => true,
        _ => !stream.groups[&guarded.name].pending.contains_key(&stream.entry_id(id).unwrap_or(id)),
    };
    if is_settled {
        return DeadLetterOutcome::Settled;
    } else if stream.entry_at(id).is_none() {
        return DeadLetterOutcome::Missing;
    }
    guarded.dead_letters += 1;
    acknowledge(guarded, at, stream, id);
    DeadLetterOutcome::Stored(EntryId::ZERO)
}

impl Shard {
    /// Stores a dead letter for a slice's owner.
    pub fn store_dead_letter(
        &mut self,
        &StoreDeadLetter { ref grant, id, held, .. }: &StoreDeadLetter,
    ) -> Result<DeadLetterOutcome, Denied> {
        let at = self.check_claim(grant)?;
        if let Some((key, shard)) = held {
            return self.store_held_letter(grant, at, key, RecordId { shard, id });
        }
        let (guarded, stream) = self.parts(grant)?;
        Ok(give_up(guarded, at, stream, id))
    }

    /// Stores a dead letter for an operator.
    pub fn skip(&mut self, &Skip { ref of, id, vacant_at, .. }: &Skip) -> Result<DeadLetterOutcome, Denied> {
        let grant = unfenced_grant(of);
        let is_sliced = self.check_grant(&grant)?.sliced.is_some();
        let needs_key = is_sliced || self.mirror(of.incarnation).totals.records > 0;
        let entry = self.stream.as_ref().and_then(|stream| stream.entry_at(id)).filter(|_| needs_key);
        let key = entry.map(|entry| KeyHash::of(entry.record.key.as_deref()));
        let queue = key.and_then(|key| self.held.get(&of.incarnation)?.by_key.get(&key));
        let is_held = queue.is_some_and(|queue| id <= queue.through);

        let (guarded, stream) = self.parts(&grant)?;
        guarded.load_position(stream, None);
        let at = key.map_or(0, |key| guarded.holding(key));
        let is_ahead =
            |key| guarded.slices[at].ahead.iter().any(|&(keys, to)| keys.contains(key) && id <= to);
        let outcome = match key {
            None if needs_key && id > guarded.position().0 => return Ok(DeadLetterOutcome::Missing),
            None if needs_key => return Ok(DeadLetterOutcome::Settled),
            Some(key) if is_held || is_ahead(key) => DeadLetterOutcome::Settled,
            _ => give_up(guarded, at, stream, id),
        };
        let is_vacant = vacant_at.is_some_and(|epoch| guarded.epoch() <= epoch);
        match outcome {
            DeadLetterOutcome::Stored(_) => {}
            DeadLetterOutcome::Settled if is_sliced && is_vacant => {}
            _ => return Ok(outcome),
        }
        if is_vacant {
            let acked = BTreeSet::from_iter(guarded.slices.iter().flat_map(|slice| &slice.acked).copied());
            for slice in &mut guarded.slices {
                for entry in
                    stream.after(slice.position).take_while(|it| it.id == id || acked.contains(&it.id))
                {
                    (slice.position, slice.read) = (entry.id, slice.read.map(|read| read + 1));
                }
                slice.keep_acked(&[]);
            }
        } else if id <= guarded.slices[at].position {
            guarded.skipped.push(id);
        }
        self.end_claims(&grant, key.filter(|_| !is_vacant))?;
        Ok(outcome)
    }

    /// Reads or replaces a slice's attempts.
    pub fn update_attempts(&mut self, update: &UpdateAttempts) -> Result<Attempts, Denied> {
        let UpdateAttempts { grant, sequence, .. } = update;
        let at = self.check_claim(grant)?;
        let (guarded, stream) = self.parts(grant)?;
        let (stored, holder) = (&mut guarded.slices[at].stored_attempts, grant.epoch);
        if *sequence > 0 && (stored.holder < holder || *sequence > stored.sequence) {
            *stored = StoredAttempts {
                holder,
                sequence: *sequence,
                open: !update.closing,
                attempts: update.attempts.clone(),
            };
            if let Some(id) = update.handled {
                acknowledge(guarded, at, stream, id);
            }
        } else if stored.holder < holder {
            if stored.open {
                stored.attempts.suspects_through = Some(stream.last);
            }
            (stored.holder, stored.sequence, stored.open) = (holder, 0, true);
        }
        Ok(guarded.slices[at].stored_attempts.attempts.clone())
    }
}
