//! `letter.lua`, `bury.lua`, `skip.lua` and `tally.lua`. A letter is only counted, and its id is always zero.

use rsc_protocol::shard::{Attempts, Buried, Bury, Denied, Grant, Skip, Tally};
use rsc_protocol::{EntryId, Generation, GrantEpoch, GroupName};

use super::stream::Stream;
use super::{Fence, Shard};

/// A group's attempts, and the last grant that worked with them.
#[derive(Debug, Clone, Default)]
pub(super) struct Tallies {
    holder: GrantEpoch,
    sequence: u64,
    open: bool,
    attempts: Attempts,
}

fn settle(fence: &mut Fence, stream: &mut Stream, group: &GroupName, id: EntryId) {
    stream.retain_pending(group, |pending| pending != id);
    let position = fence.position;
    fence.acked.insert(id);
    fence.acked.retain(|&id| id > position);
}

fn bury(fence: &mut Fence, stream: &mut Stream, group: &GroupName, id: EntryId) -> Buried {
    if if id > fence.position {
        fence.acked.contains(&id)
    } else {
        !stream.groups[group].pending.contains_key(&id)
    } {
        return Buried::Settled;
    } else if stream.entry_at(id).is_none() {
        return Buried::Missing;
    }
    fence.letters += 1;
    settle(fence, stream, group, id);
    Buried::Stored(EntryId::ZERO)
}

impl Shard {
    /// The owner gives a record up.
    pub fn bury(&mut self, Bury { grant, id, .. }: &Bury) -> Result<Buried, Denied> {
        self.check_claim(grant)?;
        let (fence, stream) = self.parts(grant)?;
        Ok(bury(fence, stream, &grant.group, *id))
    }

    /// An operator does.
    pub fn skip(&mut self, Skip { of, id, vacant_at, .. }: &Skip) -> Result<Buried, Denied> {
        let (shard, group) = (of.shard.clone(), of.group.clone());
        let grant = Grant {
            shard,
            group,
            group_incarnation: of.incarnation,
            generation: Generation(0),
            epoch: GrantEpoch(u64::MAX),
        };
        self.check_grant(&grant)?;
        let (fence, stream) = self.parts(&grant)?;
        if !fence.claimed {
            let actual = &stream.groups[&of.group];
            (fence.position, fence.read) = (actual.position, actual.read);
        }
        let buried = bury(fence, stream, &of.group, *id);
        if !matches!(buried, Buried::Stored(_)) {
            return Ok(buried);
        }
        if vacant_at.is_some_and(|epoch| fence.epoch <= epoch) {
            for entry in stream.after(fence.position).take_while(|entry| fence.acked.contains(&entry.id)) {
                (fence.position, fence.read) = (entry.id, fence.read.map(|read| read + 1));
            }
            let position = fence.position;
            fence.acked.retain(|&id| id > position);
        } else if *id <= fence.position {
            fence.skipped.push(*id);
        }
        fence.claimed = false;
        stream.set_position(&of.group, fence.position, fence.read);
        self.effects.rang = true;
        Ok(buried)
    }

    /// Reads or replaces the group's attempts.
    pub fn tally(&mut self, tally: &Tally) -> Result<Attempts, Denied> {
        let Tally { grant, sequence, .. } = tally;
        self.check_claim(grant)?;
        let (fence, stream) = self.parts(grant)?;
        let (stored, holder) = (&mut fence.tallies, grant.epoch);
        if *sequence > 0 && (stored.holder < holder || *sequence > stored.sequence) {
            *stored = Tallies {
                holder,
                sequence: *sequence,
                open: !tally.closing,
                attempts: tally.attempts.clone(),
            };
            if let Some(id) = tally.handled {
                settle(fence, stream, &grant.group, id);
            }
        } else if stored.holder < holder {
            if stored.open {
                stored.attempts.suspects_through = Some(stream.last);
            }
            (stored.holder, stored.sequence, stored.open) = (holder, 0, true);
        }
        Ok(fence.tallies.attempts.clone())
    }
}
