//! Decides when a silent member has expired, and when a slow one has overrun a revocation.
//!
//! A member lasts for its lease after its last heartbeat reached this leader. It lasts less only on
//! evidence that its process, and not the path to it, has died, and only once another can take over.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::{GroupName, MemberId, StreamName, Version};

use super::status::Report;
use crate::{Changes, Op, State, tuning};

pub(super) type Key = (StreamName, GroupName, MemberId);

#[derive(Debug, Default)]
pub(super) struct Leases {
    leases: BTreeMap<Key, Lease>,
    /// Each lease once, under its `due`.
    timers: BTreeSet<(Duration, Key)>,
    breaks: Breaks,
    /// Members that seem dead, and stay until a second process joins their group. With one process there
    /// is nobody to hand over to, and no way to tell its death from a proxy's restart.
    suspects: BTreeMap<(StreamName, GroupName), BTreeSet<MemberId>>,
    /// Numbers the heartbeats.
    arrivals: u64,
}

#[derive(Debug)]
struct Lease {
    joined: Version,
    instance: Option<String>,
    /// Whether fencing makes it safe, and the member allows it, to end the lease early.
    has_grace: bool,
    length: Duration,
    ends: Duration,
    /// The number of its last heartbeat.
    latest: u64,
    /// Its held heartbeats, and when each is answered at the latest.
    holds: Vec<(u64, Duration)>,
    /// When its last held heartbeat broke, if none has come since.
    closed: Option<Duration>,
    /// The deadline of each revocation that it has not obeyed.
    revocations: BTreeMap<Version, Duration>,
    due: Duration,
    /// When its last heartbeat came, and what that told.
    heard: Option<(Duration, Arc<Report>)>,
}

/// When each process last lost a held heartbeat.
#[derive(Debug, Default)]
struct Breaks {
    by_process: BTreeMap<String, Duration>,
    by_time: BTreeSet<(Duration, String)>,
}

impl Breaks {
    fn add(&mut self, process: &str, now: Duration) {
        self.remove(process);
        self.by_process.insert(process.into(), now);
        self.by_time.insert((now, process.into()));
    }

    fn remove(&mut self, process: &str) {
        if let Some((process, at)) = self.by_process.remove_entry(process) {
            self.by_time.remove(&(at, process));
        }
    }

    fn forget_before(&mut self, time: Duration) {
        while let Some((_, process)) = self.by_time.first().filter(|(at, _)| *at < time).cloned() {
            self.remove(&process);
        }
    }

    /// Whether another process broke at about `closed`. Then a proxy or the network is the likelier cause.
    fn shared(&self, process: Option<&str>, closed: Duration) -> bool {
        let from = (closed.saturating_sub(tuning::GRACE), String::new());
        self.by_time.range(from..).any(|(_, other)| Some(other.as_str()) != process)
    }
}

impl Leases {
    pub(super) fn new(state: &State, now: Duration) -> Self {
        let mut leases = Self::default();
        for stream in state.streams.values() {
            for group in stream.groups.values() {
                for id in group.members.keys() {
                    leases.track(state, (stream.name.clone(), group.name.clone(), id.clone()), now);
                }
            }
        }
        leases
    }

    pub(super) fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        for (group, id) in &changes.members {
            self.track(state, (changes.stream.clone(), group.clone(), id.clone()), now);
        }
    }

    fn track(&mut self, state: &State, key: Key, now: Duration) {
        let old = self.leases.remove(&key).inspect(|old| _ = self.timers.remove(&(old.due, key.clone())));
        let group = state.streams.get(&key.0).and_then(|stream| stream.groups.get(&key.1));
        let Some((group, member)) = group.and_then(|group| Some((group, group.members.get(&key.2)?))) else {
            return self.acquit(&key);
        };
        if old.as_ref().is_none_or(|old| old.joined != member.joined) {
            self.end_suspects(&key, member.process.instance.as_ref(), now);
        }
        let length = Duration::from_millis(group.lease_ms_of(member.process.kind));
        let mut lease = old.filter(|old| old.joined == member.joined).unwrap_or_else(|| Lease {
            joined: member.joined,
            instance: member.process.instance.clone(),
            has_grace: member.process.guarded() && !member.process.is_static,
            length,
            ends: now + length,
            latest: 0,
            holds: Vec::new(),
            closed: None,
            revocations: BTreeMap::new(),
            due: now,
            heard: None,
        });
        let fresh = now + Duration::from_millis(group.rebalance_timeout_ms_of(member.process.kind));
        let deadline =
            |&revoked: &Version| (revoked, lease.revocations.get(&revoked).copied().unwrap_or(fresh));
        lease.revocations = member.revoking.values().map(deadline).collect();
        self.leases.insert(key.clone(), lease);
        self.schedule(&key);
    }

    /// `joiner` has come to take over. If it is the suspects' own process, that lives after all.
    fn end_suspects(&mut self, joiner: &Key, instance: Option<&String>, now: Duration) {
        let (stream, group, _) = joiner;
        for id in self.suspects.remove(&(stream.clone(), group.clone())).unwrap_or_default() {
            let key = (stream.clone(), group.clone(), id);
            if let Some(lease) = self.leases.get_mut(&key).filter(|it| it.instance.as_ref() != instance) {
                lease.ends = now;
                self.schedule(&key);
            }
        }
    }

    fn acquit(&mut self, (stream, group, member): &Key) {
        if let Entry::Occupied(mut suspects) = self.suspects.entry((stream.clone(), group.clone()))
            && suspects.get_mut().remove(member)
            && suspects.get().is_empty()
        {
            suspects.remove();
        }
    }

    fn schedule(&mut self, key: &Key) {
        let Some(lease) = self.leases.get_mut(key) else { return };
        self.timers.remove(&(lease.due, key.clone()));
        let grace = lease.closed.map(|closed| closed + tuning::GRACE);
        lease.due = lease.revocations.values().copied().chain(grace).fold(lease.ends, Ord::min);
        self.timers.insert((lease.due, key.clone()));
    }

    /// Takes a heartbeat from the member's current process, and numbers it.
    pub(super) fn renew(&mut self, key: &Key, report: Arc<Report>, now: Duration) -> u64 {
        self.arrivals += 1;
        self.acquit(key);
        if let Some(lease) = self.leases.get_mut(key) {
            lease.latest = self.arrivals;
            lease.heard = Some((now, report));
            lease.ends = now + lease.length;
            lease.closed = None;
            if let Some(process) = &lease.instance
                && self.breaks.by_process.get(process).is_some_and(|&at| now <= at + tuning::HEARTBEAT_SWAP)
            {
                self.breaks.remove(process);
            }
            self.schedule(key);
        }
        self.arrivals
    }

    pub(super) fn heard(&self, key: &Key) -> Option<&(Duration, Arc<Report>)> {
        self.leases.get(key)?.heard.as_ref()
    }

    /// When the member was last heard or else given its lease, and when that lease ends.
    pub(super) fn span(&self, key: &Key) -> Option<(Duration, Duration)> {
        let lease = self.leases.get(key)?;
        Some((
            lease.heard.as_ref().map_or(lease.ends.saturating_sub(lease.length), |(at, _)| *at),
            lease.ends,
        ))
    }

    /// When the member is fenced, unless it obeys its oldest revocation.
    pub(super) fn revoke_deadline(&self, key: &Key) -> Option<Duration> {
        self.leases.get(key)?.revocations.values().copied().min()
    }

    pub(super) fn hold(&mut self, key: &Key, heartbeat: u64, until: Duration) {
        self.answered(key, heartbeat);
        if let Some(lease) = self.leases.get_mut(key) {
            lease.holds.truncate(tuning::TRACKED_HOLDS - 1);
            lease.holds.insert(0, (heartbeat, until));
        }
    }

    /// Returns whether that heartbeat was held.
    pub(super) fn answered(&mut self, key: &Key, heartbeat: u64) -> bool {
        self.leases
            .get_mut(key)
            .is_some_and(|it| it.holds.extract_if(.., |(held, _)| *held == heartbeat).count() > 0)
    }

    pub(super) fn closed(&mut self, key: &Key, heartbeat: u64, now: Duration) {
        let was_held = self.answered(key, heartbeat);
        let Some(lease) = self.leases.get_mut(key).filter(|_| was_held) else { return };
        // A member drops a held heartbeat when it has news, and the two can reach us in either order.
        if lease.latest != heartbeat || lease.holds.iter().any(|(_, until)| *until > now) {
            return;
        }
        self.breaks.add(lease.instance.as_deref().unwrap_or(key.2.as_str()), now);
        if lease.has_grace {
            lease.closed = Some(now);
            self.schedule(key);
        }
    }

    /// Gives every member a fresh lease.
    pub(super) fn forgive(&mut self, now: Duration) {
        self.suspects.clear();
        for key in self.leases.keys().cloned().collect::<Vec<_>>() {
            if let Some(lease) = self.leases.get_mut(&key) {
                lease.ends = now + lease.length;
                lease.closed = None;
                lease
                    .revocations
                    .values_mut()
                    .for_each(|deadline| *deadline = (now + tuning::GRACE).max(*deadline));
            }
            self.schedule(&key);
        }
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(super) fn poll(&mut self, state: &State, now: Duration) -> Vec<Op> {
        let again = now + tuning::PROPOSE_AGAIN;
        let mut ops = Vec::new();
        let mut expired: BTreeMap<_, Vec<_>> = BTreeMap::new();
        while self.next_wake().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.timers.pop_first()
            && let Some(lease) = self.leases.get_mut(&key)
        {
            let (stream, group, member) = key.clone();
            let process = lease.instance.as_deref().or(Some(member.as_str()));
            let graced = lease.closed.take_if(|closed| *closed + tuning::GRACE <= now);
            let mut dead = graced.is_some_and(|closed| !self.breaks.shared(process, closed));
            let names = (stream.clone(), group.clone());
            // A group with suspects has one process, which spares a look at all its members for each.
            if dead && (self.suspects.contains_key(&names) || is_alone(state, &key, lease.instance.as_ref()))
            {
                self.suspects.entry(names).or_default().insert(member.clone());
                dead = false;
            }
            if lease.ends <= now || dead {
                lease.ends = again;
                expired
                    .entry((stream.clone(), group.clone()))
                    .or_default()
                    .push((member.clone(), lease.joined));
            }
            let mut overdue = None;
            for (&revoked, deadline) in lease.revocations.iter_mut().filter(|(_, deadline)| **deadline <= now)
            {
                *deadline = again;
                overdue = Some(revoked);
            }
            ops.extend(overdue.map(|revoked| Op::Overrun { stream, group, member, revoked }));
            self.schedule(&key);
        }
        self.breaks.forget_before(now.saturating_sub(2 * tuning::GRACE));
        for ((stream, group), members) in expired {
            ops.extend(members.chunks(tuning::EXPIRE_BATCH).map(|members| Op::Expire {
                stream: stream.clone(),
                group: group.clone(),
                members: members.to_vec(),
            }));
        }
        ops
    }
}

/// Whether every member of the key's group is of the process `instance`.
fn is_alone(state: &State, (stream, group, member): &Key, instance: Option<&String>) -> bool {
    let group = state.streams.get(stream).and_then(|stream| stream.groups.get(group));
    let mut members = group.into_iter().flat_map(|group| &group.members);
    members.all(|(id, it)| id == member || instance.is_some() && it.process.instance.as_ref() == instance)
}
