//! `verify.lua`, `check_write.lua`, `loss_reports.lua`, and what `claim.lua` says about losses.

use rsc_protocol::shard::{CheckWrite, Checked, Claim, Claimed, Evidence, Verified, Verify, Watermark};
use rsc_protocol::{EntryId, Overflow};

use crate::Shard;
use crate::guard::{GuardState, LastBatch};

impl Shard {
    /// Checks the shard against a watermark, as a Redis without replicas does. `now_ms` is its clock.
    pub fn verify(&mut self, now_ms: u64, verify: &Verify) -> Option<Verified> {
        let guard =
            self.guard.as_mut().filter(|it| it.is_live() && it.incarnation == verify.shard.incarnation)?;
        let (stream, reports) = (self.stream.as_mut()?, guard.losses.reports);
        let Watermark { added, reports: known, newest, arrivals } = verify.watermark;
        let is_behind = match stream.first() {
            _ if stream.added < added || stream.last < newest || guard.losses.arrivals < arrivals => true,
            Some(first) if first <= newest => stream.entry_at(newest).is_none(),
            _ => stream.removed() < added,
        };
        let (known, age_ms) =
            (if reports.last < known { 0 } else { known }, now_ms.saturating_sub(reports.missed.ms));
        let loss = (is_behind.then_some(Evidence::Watermark))
            .or((reports.last_by_producer > known).then_some(Evidence::Producer { age_ms }))
            .or((reports.last > known).then_some(Evidence::Reader { age_ms }));

        let (number, _, covered) = guard.losses.announced;
        if is_behind || loss.is_some() && covered < reports.missed {
            guard.losses.announced = (number + 1, guard.version, reports.missed.max(newest));
            for (name, guarded) in &mut guard.groups {
                if (guarded.sliced.is_some() || guarded.is_claimed_whole())
                    && stream.groups.contains_key(name)
                {
                    guarded.end_claims(stream, None);
                    self.effects.notified = true;
                }
            }
        }
        let newest = stream.newest().unwrap_or_default();
        let watermark =
            Watermark { added: stream.added, reports: reports.last, newest, arrivals: guard.losses.arrivals };
        Some(Verified { watermark, loss, replicated: false })
    }

    /// Says whether the shard remembers a batch, and leaves a report if it does not.
    pub fn check_write(&mut self, check: &CheckWrite) -> Checked {
        let Some(guard) = self.guard.as_mut().filter(|it| it.incarnation >= check.shard.incarnation) else {
            return Checked::NoGuard;
        };
        let has_it = |last: &LastBatch| {
            last.sequence > check.sequence
                || last.sequence == check.sequence
                    && last.first().is_some_and(|first| first.ms == check.last.ms)
        };
        if guard.incarnation > check.shard.incarnation || guard.state == GuardState::Deleted {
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

    /// Adds the loss fields to the reply of a successful claim.
    pub(super) fn add_losses(
        &mut self,
        Claim { grant, seen, forked, .. }: &Claim,
        mut claimed: Claimed,
    ) -> Claimed {
        let (Some(guard), Some(stream)) = (&mut self.guard, &self.stream) else { return claimed };
        let losses = &mut guard.losses;
        if let Some(seen) = seen.filter(|_| !claimed.seen_intact) {
            let is_cut_off =
                stream.removed() > 0 && seen <= stream.last && stream.first().is_none_or(|it| seen < it);
            let mut was_removed = !forked && is_cut_off;
            if was_removed && claimed.missed > 0 {
                losses.trimmed_uncommitted = losses.trimmed_uncommitted.max(Some(seen));
            }
            was_removed &= losses.trimmed_uncommitted >= Some(seen) || guard.overflow == Overflow::DropOldest;
            claimed.rolled_back = !was_removed && (*forked || seen > EntryId::ZERO);
            if claimed.rolled_back {
                losses.reports.add(seen, false);
            }
        }
        let (number, version, _) = losses.announced;
        if let Some(guarded) = guard.groups.get_mut(&grant.group).filter(|it| it.incarnation.0 <= version.0) {
            let last_notice = guarded
                .last_notice
                .filter(|(last_notice, _)| *last_notice == number)
                .unwrap_or((number, grant.epoch));
            (guarded.last_notice, claimed.announced) =
                (Some(last_notice), (last_notice.1 == grant.epoch).then_some(number));
        }
        claimed
    }
}
