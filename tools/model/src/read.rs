//! `grant.lua`, `claim.lua`, `orphans.lua`, `commit.lua` and the pipeline of a fetch.

use std::cmp::Ordering;

use rsc_protocol::shard::{
    Claim, Claimed, Commit, Committed, ConnectionId, Denied, Fetch, Fetched, Grant, GroupRef, ReadPlan,
    ShardRef,
};
use rsc_protocol::{Entry, EntryId, Generation, GrantEpoch, GroupOrder, KeyHash, ShardIndex, Slice};

use crate::Shard;
use crate::guard::GuardState;
use crate::slices::{GuardGroup, GuardSlice};
use crate::stream::{Stream, StreamEntry};

/// The coordinator's grant, which nothing fences.
pub(super) fn unfenced_grant(of: &GroupRef) -> Grant {
    Grant {
        shard: of.shard.clone(),
        group: of.group.clone(),
        group_incarnation: of.incarnation,
        generation: Generation(0),
        epoch: GrantEpoch(u64::MAX),
        slice: Slice::whole(ShardIndex(0)),
        order: GroupOrder::Shard,
    }
}

impl Shard {
    /// Where the grant is ordered by key and the group has slices, the caller compares the epochs.
    pub(super) fn check_grant(&self, grant: &Grant) -> Result<&GuardGroup, Denied> {
        let guard = self.guard.as_ref().ok_or(Denied::NoGuard)?;
        match (guard.incarnation.cmp(&grant.shard.incarnation), guard.state) {
            (Ordering::Less, _) => return Err(Denied::NoGuard),
            (Ordering::Greater, _) | (_, GuardState::Deleted) => return Err(Denied::Gone),
            (_, GuardState::Removed) if grant.epoch.0 > guard.version.0 => return Err(Denied::NoGuard),
            (_, GuardState::Removed) => return Err(Denied::Fenced),
            (_, GuardState::Live(_)) => {}
        }
        let absent =
            if guard.version.0 >= grant.group_incarnation.0 { Denied::Gone } else { Denied::NoGuard };
        let guarded = guard.groups.get(&grant.group).ok_or(absent)?;
        match guarded.incarnation.cmp(&grant.group_incarnation) {
            Ordering::Less => Err(Denied::NoGuard),
            Ordering::Greater => Err(Denied::Gone),
            Ordering::Equal if grant.order == GroupOrder::Key && guarded.sliced.is_some() => Ok(guarded),
            Ordering::Equal if guarded.epoch() > grant.epoch => Err(Denied::Fenced),
            Ordering::Equal => Ok(guarded),
        }
    }

    /// Returns the place of the grant's slice.
    pub(super) fn check_claim(&self, grant: &Grant) -> Result<usize, Denied> {
        let guarded = self.check_grant(grant)?;
        let is_possible = match grant.order {
            GroupOrder::Key => guarded.sliced.is_some(),
            _ => guarded.is_claimed_whole(),
        };
        let at = guarded.find(grant.slice.keys).filter(|_| is_possible).ok_or(Denied::Unclaimed)?;
        match &guarded.slices[at] {
            own if own.epoch > grant.epoch => Err(Denied::Fenced),
            own if own.epoch < grant.epoch || !own.claimed => Err(Denied::Unclaimed),
            _ => Ok(at),
        }
    }

    /// Whether a reshard has retired this shard of a stream that lives on.
    pub(super) fn is_removed(&self, shard: &ShardRef) -> bool {
        self.guard
            .as_ref()
            .is_some_and(|it| (it.incarnation, it.state) == (shard.incarnation, GuardState::Removed))
    }

    /// Makes the group's owners claim again: all, or only that of one key.
    pub(super) fn end_claims(&mut self, grant: &Grant, key: Option<KeyHash>) -> Result<(), Denied> {
        let (guarded, stream) = self.parts(grant)?;
        guarded.end_claims(stream, key);
        self.effects.notified = true;
        Ok(())
    }

    /// The grant's group in the guard, and the stream if it has that group too.
    pub(super) fn parts(&mut self, grant: &Grant) -> Result<(&mut GuardGroup, &mut Stream), Denied> {
        let guarded = self.guard.as_mut().and_then(|guard| guard.groups.get_mut(&grant.group));
        let stream = self.stream.as_mut().filter(|stream| stream.groups.contains_key(&grant.group));
        guarded.zip(stream).ok_or(Denied::NoGuard)
    }

    /// Raises the grant's slice to its epoch. `now_ms` is Redis's clock, and `connection` is the connection that asks.
    pub fn claim(
        &mut self,
        now_ms: u64,
        connection: ConnectionId,
        claim @ Claim { grant, seen, forked, .. }: &Claim,
    ) -> Result<Claimed, Denied> {
        self.check_grant(grant)?;
        let holds_any = self.mirror(grant.group_incarnation).holds_any();
        let (guarded, stream) = self.parts(grant)?;
        let (at, takes_over) = take_slice(guarded, stream, claim, holds_any)?;
        let own = &mut guarded.slices[at];
        let (position, count) = (own.position, stream.count_at(own.position, own.read));
        let missed = own.read.replace(count).map_or(0, |read| count.saturating_sub(read));
        own.keep_acked(&[]);
        guarded.save(stream);
        let missed = missed + stream.drop_trimmed_pending(&grant.group);
        stream.drop_idle_consumers(&grant.group);
        if takes_over {
            guarded.skipped.clear();
        }
        let own = &guarded.slices[at];
        let mut acked = Vec::from_iter(own.acked.iter().chain(&guarded.skipped).copied());
        acked.sort_unstable();
        let oldest_pending = stream.groups[&grant.group].pending.keys().next();
        let mut claimed = Claimed {
            connection,
            position,
            entries_read: own.read,
            orphans: guarded.sliced.is_none() && oldest_pending.is_some_and(|&id| id <= position),
            acked,
            seen_intact: seen
                .is_none_or(|seen| !forked && (seen <= position || stream.entry_at(seen).is_some())),
            rolled_back: false,
            announced: None,
            missed,
            gone_through: stream
                .first()
                .map_or(stream.last, |first| first.checked_previous().unwrap_or_default()),
            ahead: own.ahead.clone(),
            progress: own.progress,
            held: Vec::new(),
            outboxes: guarded.waiting_streams(),
        };
        self.effects.notified |= takes_over;
        claimed = self.add_losses(claim, claimed);
        let (held, lost) = self.claim_held(now_ms, grant);
        Ok(Claimed { held, missed: missed + lost, ..claimed })
    }

    /// The first half of a fetch: its read of entries. Other requests can run before the second.
    pub fn xread(&self, fetch: &Fetch) -> Vec<StreamEntry> {
        let (count, through) = match fetch.plan() {
            ReadPlan::Nothing => (0, None),
            ReadPlan::Few(count) | ReadPlan::Stepwise(count) => (count, None),
            ReadPlan::Range { through, count } => (count, Some(through)),
        };
        let after =
            self.stream.iter().flat_map(|stream| stream.stream_entries_after(fetch.after)).take(count);
        after.take_while(|it| through.is_none_or(|id| it.id() <= id)).collect()
    }

    /// The second half, given the entries of the first.
    pub fn fetch(
        &mut self,
        connection: ConnectionId,
        fetch: &Fetch,
        mut entries: Vec<StreamEntry>,
    ) -> Result<Fetched, Denied> {
        let grant = &fetch.grant;
        self.check_claim(grant)?;
        let orphans_through = fetch.orphans_through.filter(|&it| fetch.count > 0 && it > fetch.after);
        if let Some(through) = orphans_through {
            let (_, stream) = self.parts(grant)?;
            let mut trimmed_ids = Vec::new();
            let pending = stream.groups[&grant.group].pending.range(..=through);
            for id in pending.map(|(&id, _)| id).filter(|&id| id > fetch.after) {
                match stream.holding(id) {
                    _ if entries.len() == fetch.count => break,
                    Some(entry) => entries.push(entry),
                    None => trimmed_ids.push(id),
                }
            }
            stream.retain_pending(&grant.group, |id| !trimmed_ids.contains(&id));
            if !trimmed_ids.is_empty() {
                stream.drop_idle_consumers(&grant.group);
            }
        }
        let guard = self.guard.as_ref().filter(|_| self.stream.is_some()).ok_or(Denied::NoGuard)?;
        let ended = (guard.generation > grant.generation).then_some(EntryId::ZERO);
        let cut = guard.cuts.get(&grant.generation).copied().or(ended);
        let mut fetched = Fetched {
            connection,
            entries: Vec::new(),
            truncated: fetch.is_truncated(&Vec::from_iter(entries.iter().map(StreamEntry::raw))),
            generation: guard.generation,
            cut,
            size_hint: guard.size_hint.filter(|_| orphans_through.is_none()),
            batch_records: 0,
            damaged: None,
        };
        unpack(fetch, &entries, &mut fetched);
        Ok(fetched)
    }

    /// Moves a slice's position forward for the grant that holds its claim.
    pub fn commit(&mut self, commit: &Commit) -> Result<Committed, Denied> {
        self.check_claim(&commit.grant)?;
        let (guarded, stream) = self.parts(&commit.grant)?;
        let (name, through, counted) = (&commit.grant.group, commit.through, commit.entries_read);
        let at = guarded.find(commit.grant.slice.keys).ok_or(Denied::Unclaimed)?;
        let (own, was_sliced) = (&guarded.slices[at], guarded.sliced.is_some());
        let is_current = (commit.outputs.is_some() || own.progress.claim == commit.progress.claim)
            && own.progress.updates >= commit.progress.updates;
        let moves = own.position < through;
        if commit.grant.order == GroupOrder::Key && !is_current || moves && !ever_held(stream, through) {
            return Err(Denied::Unclaimed);
        }
        let outboxed = commit.outputs.as_ref().map(|outputs| guarded.add_outputs(&commit.grant, at, outputs));
        let outboxed = outboxed.transpose()?.unwrap_or_default();
        if moves {
            let read = recount(stream, &guarded.slices[at], commit)
                .or(counted.filter(|&count| count < stream.added));
            guarded.advance(stream, at, (through, read), commit.progress.passed);
        }
        let acked = commit.outputs.iter().flat_map(|outputs| &outputs.acked);
        let ahead = &Vec::from_iter(acked.chain(commit.release.iter().flatten()).copied());
        if !stream.groups[name].pending.is_empty() {
            let (lowest, read) = guarded.position();
            stream.retain_pending(name, |id| id > if was_sliced { lowest } else { through });
            stream.acknowledge(name, ahead);
            stream.drop_idle_consumers(name);
            if was_sliced {
                stream.set_position(name, lowest, read);
            }
        }
        let own = &mut guarded.slices[at];
        if commit.release.is_some() || commit.outputs.is_some() {
            own.keep_acked(ahead);
        }
        let counts = own.read.zip(counted).filter(|_| through == own.position);
        let missed = counts.map_or(0, |(read, counted)| read.saturating_sub(counted));
        Ok(Committed { entries_read: own.read, missed, outboxed })
    }
}

/// Gives a claim its slice. Returns that slice's place, and whether it was another grant's.
fn take_slice(
    guarded: &mut GuardGroup,
    stream: &Stream,
    Claim { grant, number, .. }: &Claim,
    holds_any: bool,
) -> Result<(usize, bool), Denied> {
    let (keys, epoch, number) = (grant.slice.keys, grant.epoch, *number.max(&1));
    let is_newer = |slice: &GuardSlice| slice.epoch > epoch && slice.keys.intersection(keys).is_some();
    if guarded.moved.is_some_and(|moved| moved.0 >= epoch.0) || guarded.slices.iter().any(is_newer) {
        return Err(Denied::Fenced);
    }
    guarded.load_position(stream, Some(epoch));
    let mut same = guarded.find(keys).filter(|&at| guarded.slices[at].epoch == epoch);
    if grant.order == GroupOrder::Key && guarded.sliced.is_none() {
        guarded.begin_slices(stream);
        same = None;
    }
    let at = if guarded.sliced.is_some() {
        same.unwrap_or_else(|| guarded.carve(keys, epoch))
    } else {
        guarded.raise(keys, epoch);
        guarded.slices[0].read.take_if(|_| stream.may_be_miscounted(&stream.groups[&grant.group]));
        0
    };
    let own = &mut guarded.slices[at];
    if grant.order == GroupOrder::Key {
        own.claimed |= number > own.progress.claim;
        own.progress.claim = own.progress.claim.max(number);
    } else {
        own.claimed |= !holds_any || guarded.last_claim.0 != epoch || number > guarded.last_claim.1;
        guarded.last_claim = guarded.last_claim.max((epoch, number));
    }
    Ok((at, same.is_none()))
}

/// Adds the records of these stream entries until there are enough. A batch is never cut short.
fn unpack(fetch: &Fetch, entries: &[StreamEntry], fetched: &mut Fetched) {
    for StreamEntry(records) in entries {
        let start = fetched.entries.len();
        if start >= fetch.count {
            fetched.truncated = true;
            return;
        }
        fetched.entries.extend(records.iter().filter(|it| it.id > fetch.after).map(|it| Entry::clone(it)));
        fetched.batch_records = fetched.batch_records.max(fetched.entries.len() - start);
    }
}

fn ever_held(stream: &Stream, id: EntryId) -> bool {
    let trimmed = id <= stream.last && stream.first().is_none_or(|first| id < first) && stream.removed() > 0;
    trimmed || stream.entry_at(id).is_some()
}

fn recount(stream: &Stream, own: &GuardSlice, commit: &Commit) -> Option<u64> {
    if commit.through == stream.last || Some(commit.through) == stream.newest() {
        return Some(stream.added);
    }
    let first = stream.first().filter(|&first| first <= commit.through)?;
    let trimmed_unread = own.position < first && own.read.unwrap_or(0) < stream.removed();
    let too_high = commit.entries_read.is_some_and(|count| count >= stream.added);
    (trimmed_unread || too_high).then(|| stream.true_count(commit.through))
}
