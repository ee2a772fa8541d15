//! `grant.lua`, `claim.lua`, `orphans.lua`, `commit.lua` and the pipeline of a fetch.

use std::cmp::Ordering;

use rsc_protocol::shard::{
    Claim, Claimed, Commit, Committed, ConnectionId, Denied, Fetch, Fetched, Grant, ReadPlan,
};
use rsc_protocol::{Entry, EntryId};

use crate::Shard;
use crate::guard::{GuardGroup, GuardState};
use crate::stream::{Stream, StreamEntry};

impl Shard {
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
            Ordering::Equal if guarded.epoch > grant.epoch => Err(Denied::Fenced),
            Ordering::Equal => Ok(guarded),
        }
    }

    pub(super) fn check_claim(&self, grant: &Grant) -> Result<(), Denied> {
        let guarded = self.check_grant(grant)?;
        if guarded.epoch < grant.epoch || !guarded.claimed { Err(Denied::Unclaimed) } else { Ok(()) }
    }

    /// The grant's group in the guard, and the stream if it has that group too.
    pub(super) fn parts(&mut self, grant: &Grant) -> Result<(&mut GuardGroup, &mut Stream), Denied> {
        let guarded = self.guard.as_mut().and_then(|guard| guard.groups.get_mut(&grant.group));
        let stream = self.stream.as_mut().filter(|stream| stream.groups.contains_key(&grant.group));
        guarded.zip(stream).ok_or(Denied::NoGuard)
    }

    /// Raises the guard to the grant's epoch. `connection` is the connection that asks.
    pub fn claim(
        &mut self,
        connection: ConnectionId,
        claim @ Claim { grant, seen, forked, .. }: &Claim,
    ) -> Result<Claimed, Denied> {
        let takes_over = self.check_grant(grant)?.epoch < grant.epoch;
        let (guarded, stream) = self.parts(grant)?;
        if takes_over || !guarded.claimed {
            let actual = &stream.groups[&grant.group];
            (guarded.position, guarded.read) = (actual.position, actual.read);
        }
        guarded.read.take_if(|_| stream.may_be_miscounted(&stream.groups[&grant.group]));
        let position = guarded.position;
        let count = stream.count_at(position, guarded.read);
        let missed = guarded.read.map_or(0, |read| count.saturating_sub(read));
        (guarded.read, guarded.epoch, guarded.claimed) = (Some(count), grant.epoch, true);
        guarded.acked.retain(|&id| id > position);
        stream.set_position(&grant.group, position, guarded.read);
        let missed = missed + stream.drop_trimmed_pending(&grant.group);
        stream.drop_idle_consumers(&grant.group);
        if takes_over {
            guarded.skipped.clear();
        }
        let mut acked = Vec::from_iter(guarded.acked.iter().chain(&guarded.skipped).copied());
        acked.sort_unstable();
        let claimed = Claimed {
            connection,
            position,
            entries_read: guarded.read,
            orphans: stream.groups[&grant.group].pending.keys().next().is_some_and(|&id| id <= position),
            acked,
            seen_intact: seen
                .is_none_or(|seen| !forked && (seen <= position || stream.entry_at(seen).is_some())),
            rolled_back: false,
            announced: None,
            missed,
            ahead: Vec::new(),
            held: Default::default(),
            progress: Default::default(),
        };
        self.effects.notified |= takes_over;
        Ok(self.add_losses(claim, claimed))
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

    /// Moves the group's position forward for the grant that holds the claim.
    pub fn commit(&mut self, commit: &Commit) -> Result<Committed, Denied> {
        self.check_claim(&commit.grant)?;
        let (guarded, stream) = self.parts(&commit.grant)?;
        let (name, through, counted) = (&commit.grant.group, commit.through, commit.entries_read);
        let moves = guarded.position < through;
        if moves && !ever_held(stream, through) {
            return Err(Denied::Unclaimed);
        }
        let ahead = commit.release.as_deref().unwrap_or_default();
        if !stream.groups[name].pending.is_empty() {
            stream.retain_pending(name, |id| id > through);
            stream.acknowledge(name, ahead);
            stream.drop_idle_consumers(name);
        }
        if moves {
            guarded.read = recount(stream, guarded, commit).or(counted.filter(|&count| count < stream.added));
            guarded.position = through;
            stream.set_position(name, through, guarded.read);
        }
        if commit.release.is_some() {
            let position = guarded.position;
            guarded.acked.extend(ahead);
            guarded.acked.retain(|&id| id > position);
        }
        let counts = guarded.read.zip(counted).filter(|_| through == guarded.position);
        let missed = counts.map_or(0, |(read, counted)| read.saturating_sub(counted));
        Ok(Committed { entries_read: guarded.read, missed })
    }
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

fn recount(stream: &Stream, guarded: &GuardGroup, commit: &Commit) -> Option<u64> {
    if commit.through == stream.last || Some(commit.through) == stream.newest() {
        return Some(stream.added);
    }
    let first = stream.first().filter(|&first| first <= commit.through)?;
    let trimmed_unread = guarded.position < first && guarded.read.unwrap_or(0) < stream.removed();
    let too_high = commit.entries_read.is_some_and(|count| count >= stream.added);
    (trimmed_unread || too_high).then(|| stream.true_count(commit.through))
}
