//! `verify.lua`, `check_write.lua`, `report.lua`, and what `claim.lua` says about losses.

use rsc_protocol::shard::{
    Appended, CheckWrite, Checked, Claim, Claimed, Evidence, Verified, Verify, Watermark,
};
use rsc_protocol::{EntryId, Overflow, Version};

use super::{Life, Shard};

#[derive(Debug, Clone, Default)]
pub(super) struct Losses {
    pub(super) reports: Reports,
    /// How many announcements there were, the guard's version at the last, and the highest id that they cover.
    announced: (u64, Version, EntryId),
    /// A claim found this id trimmed before its group had committed it.
    overrun: Option<EntryId>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Reports {
    pub(super) count: u64,
    last_by_producer: u64,
    missed: EntryId,
}

impl Reports {
    fn add(&mut self, id: EntryId, is_producer: bool) {
        (self.count, self.missed) = (self.count + 1, self.missed.max(id));
        if is_producer {
            self.last_by_producer = self.count;
        }
    }
}

impl Shard {
    /// Checks the shard against a watermark, as a Redis without replicas does. `now_ms` is its clock.
    pub fn verify(&mut self, now_ms: u64, verify: &Verify) -> Option<Verified> {
        let guard =
            self.guard.as_mut().filter(|it| it.is_live() && it.incarnation == verify.shard.incarnation)?;
        let (stream, reports) = (self.stream.as_mut()?, guard.losses.reports);
        let Watermark { added, reports: known, newest } = verify.watermark;
        let is_behind = match stream.first() {
            _ if stream.added < added || stream.last < newest => true,
            Some(first) if first <= newest => stream.entry_at(newest).is_none(),
            _ => stream.removed() < added,
        };
        let (known, age_ms) =
            (if reports.count < known { 0 } else { known }, now_ms.saturating_sub(reports.missed.ms));
        let loss = (is_behind.then_some(Evidence::Watermark))
            .or((reports.last_by_producer > known).then_some(Evidence::Producer { age_ms }))
            .or((reports.count > known).then_some(Evidence::Reader { age_ms }));

        let (number, _, covered) = guard.losses.announced;
        if is_behind || loss.is_some() && covered < reports.missed {
            guard.losses.announced = (number + 1, guard.version, reports.missed.max(newest));
            for (name, fence) in &mut guard.groups {
                if fence.claimed && stream.groups.contains_key(name) {
                    (fence.claimed, self.effects.rang) = (false, true);
                    stream.set_position(name, fence.position, fence.read);
                }
            }
        }
        let newest = stream.newest().unwrap_or_default();
        let watermark = Watermark { added: stream.added, reports: reports.count, newest };
        Some(Verified { watermark, loss, replicated: false })
    }

    /// Says whether the shard remembers a batch, and leaves a report if it does not.
    pub fn check_write(&mut self, check: &CheckWrite) -> Checked {
        let Some(guard) = self.guard.as_mut().filter(|it| it.incarnation >= check.shard.incarnation) else {
            return Checked::NoGuard;
        };
        let has_it = |&(sequence, decision): &(u64, Appended)| {
            sequence > check.sequence
                || sequence == check.sequence && !matches!(decision, Appended::Refused(_))
        };
        if guard.incarnation > check.shard.incarnation || guard.life == Life::Deleted {
            return Checked::Intact;
        } else if guard.is_live() && self.stream.is_none() {
            return Checked::NoGuard;
        } else if guard.producers.get(&check.producer).is_some_and(has_it) {
            return Checked::Intact;
        } else if guard.is_live() {
            guard.losses.reports.add(check.last, true);
        }
        Checked::Lost
    }

    /// Ends a claim that was granted.
    pub(super) fn add_losses(
        &mut self,
        Claim { grant, seen, forked }: &Claim,
        mut claimed: Claimed,
    ) -> Claimed {
        let (Some(guard), Some(stream)) = (&mut self.guard, &self.stream) else { return claimed };
        let losses = &mut guard.losses;
        if let Some(seen) = seen.filter(|_| !claimed.seen_intact) {
            let is_cut_off =
                stream.removed() > 0 && seen <= stream.last && stream.first().is_none_or(|it| seen < it);
            let mut was_removed = !forked && is_cut_off;
            if was_removed && claimed.missed > 0 {
                losses.overrun = losses.overrun.max(Some(seen));
            }
            was_removed &= losses.overrun >= Some(seen) || guard.overflow == Overflow::DropOldest;
            claimed.rolled_back = !was_removed && (*forked || seen > EntryId::ZERO);
            if claimed.rolled_back {
                losses.reports.add(seen, false);
            }
        }
        let (number, version, _) = losses.announced;
        if let Some(fence) = guard.groups.get_mut(&grant.group).filter(|it| it.incarnation.0 <= version.0) {
            let told = fence.told.filter(|(told, _)| *told == number).unwrap_or((number, grant.epoch));
            (fence.told, claimed.announced) = (Some(told), (told.1 == grant.epoch).then_some(number));
        }
        claimed
    }
}
