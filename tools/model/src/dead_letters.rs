//! `give_up.lua`, `store_dead_letter.lua`, `skip.lua` and `update_attempts.lua`. A letter is only counted, and its id is always zero.

use rsc_protocol::shard::{
    Attempts, DeadLetterOutcome, Denied, Grant, Skip, StoreDeadLetter, UpdateAttempts,
};
use rsc_protocol::{EntryId, Generation, GrantEpoch, GroupName};

use crate::Shard;
use crate::guard::{GuardGroup, StoredAttempts};
use crate::stream::Stream;

fn acknowledge(guarded: &mut GuardGroup, stream: &mut Stream, group: &GroupName, id: EntryId) {
    stream.acknowledge(group, &[id]);
    let position = guarded.position;
    guarded.acked.insert(id);
    guarded.acked.retain(|&id| id > position);
}

fn store_dead_letter(
    guarded: &mut GuardGroup,
    stream: &mut Stream,
    group: &GroupName,
    id: EntryId,
) -> DeadLetterOutcome {
    if if id > guarded.position {
        guarded.acked.contains(&id)
    } else {
        !stream.groups[group].pending.contains_key(&stream.entry_id(id).unwrap_or(id))
    } {
        return DeadLetterOutcome::Settled;
    } else if stream.entry_at(id).is_none() {
        return DeadLetterOutcome::Missing;
    }
    guarded.dead_letters += 1;
    acknowledge(guarded, stream, group, id);
    DeadLetterOutcome::Stored(EntryId::ZERO)
}

impl Shard {
    /// Stores a dead letter for the shard's owner.
    pub fn store_dead_letter(
        &mut self,
        StoreDeadLetter { grant, id, .. }: &StoreDeadLetter,
    ) -> Result<DeadLetterOutcome, Denied> {
        self.check_claim(grant)?;
        let (guarded, stream) = self.parts(grant)?;
        Ok(store_dead_letter(guarded, stream, &grant.group, *id))
    }

    /// Stores a dead letter for an operator.
    pub fn skip(&mut self, Skip { of, id, vacant_at, .. }: &Skip) -> Result<DeadLetterOutcome, Denied> {
        let (shard, group) = (of.shard.clone(), of.group.clone());
        let grant = Grant {
            shard,
            group,
            group_incarnation: of.incarnation,
            generation: Generation(0),
            epoch: GrantEpoch(u64::MAX),
            order: Default::default(),
            slice: rsc_protocol::Slice::whole(rsc_protocol::ShardIndex(0)),
        };
        self.check_grant(&grant)?;
        let (guarded, stream) = self.parts(&grant)?;
        if !guarded.claimed {
            let actual = &stream.groups[&of.group];
            (guarded.position, guarded.read) = (actual.position, actual.read);
        }
        let outcome = store_dead_letter(guarded, stream, &of.group, *id);
        if !matches!(outcome, DeadLetterOutcome::Stored(_)) {
            return Ok(outcome);
        }
        if vacant_at.is_some_and(|epoch| guarded.epoch <= epoch) {
            for entry in stream.after(guarded.position).take_while(|entry| guarded.acked.contains(&entry.id))
            {
                (guarded.position, guarded.read) = (entry.id, guarded.read.map(|read| read + 1));
            }
            let position = guarded.position;
            guarded.acked.retain(|&id| id > position);
        } else if *id <= guarded.position {
            guarded.skipped.push(*id);
        }
        guarded.claimed = false;
        stream.set_position(&of.group, guarded.position, guarded.read);
        self.effects.notified = true;
        Ok(outcome)
    }

    /// Reads or replaces the group's attempts.
    pub fn update_attempts(&mut self, update: &UpdateAttempts) -> Result<Attempts, Denied> {
        let UpdateAttempts { grant, sequence, .. } = update;
        self.check_claim(grant)?;
        let (guarded, stream) = self.parts(grant)?;
        let (stored, holder) = (&mut guarded.stored_attempts, grant.epoch);
        if *sequence > 0 && (stored.holder < holder || *sequence > stored.sequence) {
            *stored = StoredAttempts {
                holder,
                sequence: *sequence,
                open: !update.closing,
                attempts: update.attempts.clone(),
            };
            if let Some(id) = update.handled {
                acknowledge(guarded, stream, &grant.group, id);
            }
        } else if stored.holder < holder {
            if stored.open {
                stored.attempts.suspects_through = Some(stream.last);
            }
            (stored.holder, stored.sequence, stored.open) = (holder, 0, true);
        }
        Ok(guarded.stored_attempts.attempts.clone())
    }
}
