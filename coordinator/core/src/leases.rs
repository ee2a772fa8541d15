//! Decides when a silent member has expired, and when a slow one has passed the rebalance timeout.
//!
//! A member stays for one lease after its last heartbeat reached this leader. It is expired sooner only if its held
//! heartbeat's connection closed, no other process lost one at about that time (which would suggest a proxy or the
//! network), and another process is there to take over.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::{GroupName, MemberId, StreamName, Version};

use crate::changes::Changes;
use crate::command::Op;
use crate::limits;
use crate::report::Report;
use crate::state::State;

pub(crate) type Key = (StreamName, GroupName, MemberId);

#[derive(Debug, Default)]
pub(crate) struct Leases {
    leases: BTreeMap<Key, Lease>,
    /// Each lease once, under its `due`.
    timers: BTreeSet<(Duration, Key)>,
    disconnects: Disconnects,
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
    /// Whether a disconnect may end the lease early: the member can be fenced, and is not static.
    may_end_early: bool,
    length: Duration,
    ends: Duration,
    /// The number of its last heartbeat.
    latest: u64,
    /// The highest number of a heartbeat whose connection closed.
    last_closed: u64,
    /// Its held heartbeats, and when each is answered at the latest.
    holds: Vec<(u64, Duration)>,
    /// When the connection of its last held heartbeat closed, if no heartbeat has come since.
    closed: Option<Duration>,
    /// The deadline of each revocation that it has not obeyed.
    revocations: BTreeMap<Version, Duration>,
    due: Duration,
    /// When its last heartbeat came, and what it reported.
    heard: Option<(Duration, Arc<Report>)>,
}

/// When each process last lost a held heartbeat.
#[derive(Debug, Default)]
struct Disconnects {
    by_process: BTreeMap<String, Duration>,
    by_time: BTreeSet<(Duration, String)>,
}

impl Disconnects {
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

    /// Whether another process disconnected at about `closed`. Then a proxy or the network is the likelier cause.
    fn is_widespread(&self, process: Option<&str>, closed: Duration) -> bool {
        let from = (closed.saturating_sub(limits::DISCONNECT_GRACE), String::new());
        self.by_time.range(from..).any(|(_, other)| Some(other.as_str()) != process)
    }
}

impl Leases {
    pub(crate) fn new(state: &State, now: Duration) -> Self {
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

    pub(crate) fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        for (group, id) in &changes.members {
            self.track(state, (changes.stream.clone(), group.clone(), id.clone()), now);
        }
    }

    fn track(&mut self, state: &State, key: Key, now: Duration) {
        let old = self.leases.remove(&key).inspect(|old| _ = self.timers.remove(&(old.due, key.clone())));
        let group = state.streams.get(&key.0).and_then(|stream| stream.groups.get(&key.1));
        let Some((group, member)) = group.and_then(|group| Some((group, group.members.get(&key.2)?))) else {
            return self.clear_suspect(&key);
        };
        if old.as_ref().is_none_or(|old| old.joined != member.joined) {
            self.expire_suspects(&key, member.process.instance.as_ref(), now);
        }
        let length = Duration::from_millis(group.lease_ms_of(member.process.kind));
        let mut lease = old.filter(|old| old.joined == member.joined).unwrap_or_else(|| Lease {
            joined: member.joined,
            instance: member.process.instance.clone(),
            may_end_early: member.process.guarded() && !member.process.is_static,
            length,
            ends: now + length,
            latest: 0,
            last_closed: 0,
            holds: Vec::new(),
            closed: None,
            revocations: BTreeMap::new(),
            due: now,
            heard: None,
        });
        lease.length = length;
        let fresh = now + Duration::from_millis(group.rebalance_timeout_ms_of(member.process.kind));
        let deadline =
            |&revoked: &Version| (revoked, lease.revocations.get(&revoked).copied().unwrap_or(fresh));
        lease.revocations = member.revoking.values().map(deadline).collect();
        self.leases.insert(key.clone(), lease);
        self.schedule(&key);
    }

    /// Expires the group's suspects, now that `joiner` can take over. If it is their own process, they are alive.
    fn expire_suspects(&mut self, joiner: &Key, instance: Option<&String>, now: Duration) {
        let (stream, group, _) = joiner;
        for id in self.suspects.remove(&(stream.clone(), group.clone())).unwrap_or_default() {
            let key = (stream.clone(), group.clone(), id);
            if let Some(lease) = self.leases.get_mut(&key).filter(|it| it.instance.as_ref() != instance) {
                lease.ends = now;
                self.schedule(&key);
            }
        }
    }

    fn clear_suspect(&mut self, (stream, group, member): &Key) {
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
        let grace = lease.closed.map(|closed| closed + limits::DISCONNECT_GRACE);
        lease.due = lease.revocations.values().copied().chain(grace).fold(lease.ends, Ord::min);
        self.timers.insert((lease.due, key.clone()));
    }

    /// Renews the lease for a heartbeat from the member's current process, and returns the heartbeat's number.
    pub(crate) fn renew(&mut self, key: &Key, report: Arc<Report>, now: Duration) -> u64 {
        self.arrivals += 1;
        self.clear_suspect(key);
        if let Some(lease) = self.leases.get_mut(key) {
            lease.latest = self.arrivals;
            lease.heard = Some((now, report));
            lease.ends = now + lease.length;
            lease.closed = None;
            if let Some(process) = &lease.instance
                && self
                    .disconnects
                    .by_process
                    .get(process)
                    .is_some_and(|&at| now <= at + limits::HEARTBEAT_REPLACEMENT)
            {
                self.disconnects.remove(process);
            }
            self.schedule(key);
        }
        self.arrivals
    }

    pub(crate) fn heard(&self, key: &Key) -> Option<&(Duration, Arc<Report>)> {
        self.leases.get(key)?.heard.as_ref()
    }

    /// Whether the member's last heartbeat is still held, or came within `recently` and its connection has not closed.
    pub(crate) fn is_present(&self, key: &Key, recently: Duration, now: Duration) -> bool {
        self.leases.get(key).is_some_and(|lease| {
            let is_recent = lease.heard.as_ref().is_some_and(|(at, _)| now <= *at + recently);
            lease.holds.iter().any(|(_, until)| *until >= now) || (is_recent && lease.closed.is_none())
        })
    }

    /// When the member was last heard from, or else was given its lease, and when that lease ends.
    pub(crate) fn span(&self, key: &Key) -> Option<(Duration, Duration)> {
        let lease = self.leases.get(key)?;
        Some((
            lease.heard.as_ref().map_or(lease.ends.saturating_sub(lease.length), |(at, _)| *at),
            lease.ends,
        ))
    }

    /// When the member is fenced, unless it obeys its oldest revocation.
    pub(crate) fn revoke_deadline(&self, key: &Key) -> Option<Duration> {
        self.leases.get(key)?.revocations.values().copied().min()
    }

    pub(crate) fn hold(&mut self, key: &Key, heartbeat: u64, until: Duration) {
        self.answered(key, heartbeat);
        if let Some(lease) = self.leases.get_mut(key) {
            lease.holds.truncate(limits::TRACKED_HOLDS - 1);
            lease.holds.insert(0, (heartbeat, until));
        }
    }

    /// Returns whether that heartbeat was held.
    pub(crate) fn answered(&mut self, key: &Key, heartbeat: u64) -> bool {
        self.leases
            .get_mut(key)
            .is_some_and(|it| it.holds.extract_if(.., |(held, _)| *held == heartbeat).count() > 0)
    }

    pub(crate) fn closed(&mut self, key: &Key, heartbeat: u64, now: Duration) {
        let was_held = self.answered(key, heartbeat);
        let Some(lease) = self.leases.get_mut(key).filter(|_| was_held) else { return };
        // A member with news cancels its held heartbeat and sends another. The two can reach us in either order.
        // So can the ends of two that a dying process had open.
        lease.last_closed = lease.last_closed.max(heartbeat);
        if lease.latest != lease.last_closed || lease.holds.iter().any(|(_, until)| *until > now) {
            return;
        }
        self.disconnects.add(lease.instance.as_deref().unwrap_or(key.2.as_str()), now);
        if lease.may_end_early {
            lease.closed = Some(now);
            self.schedule(key);
        }
    }

    /// Gives every member a fresh lease.
    pub(crate) fn renew_all(&mut self, now: Duration) {
        self.suspects.clear();
        for key in self.leases.keys().cloned().collect::<Vec<_>>() {
            if let Some(lease) = self.leases.get_mut(&key) {
                lease.ends = now + lease.length;
                lease.closed = None;
                lease
                    .revocations
                    .values_mut()
                    .for_each(|deadline| *deadline = (now + limits::DISCONNECT_GRACE).max(*deadline));
            }
            self.schedule(&key);
        }
    }

    pub(crate) fn next_wake(&self) -> Option<Duration> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(crate) fn poll(&mut self, state: &State, now: Duration) -> Vec<Op> {
        let again = now + limits::PROPOSE_AGAIN;
        let mut ops = Vec::new();
        let mut expired: BTreeMap<_, Vec<_>> = BTreeMap::new();
        while self.next_wake().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.timers.pop_first()
            && let Some(lease) = self.leases.get_mut(&key)
        {
            let (stream, group, member) = key.clone();
            let process = lease.instance.as_deref().or(Some(member.as_str()));
            let disconnected = lease.closed.take_if(|closed| *closed + limits::DISCONNECT_GRACE <= now);
            let mut dead =
                disconnected.is_some_and(|closed| !self.disconnects.is_widespread(process, closed));
            let names = (stream.clone(), group.clone());
            // A group with suspects is known to have one process, which saves scanning its members again.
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
            ops.extend(overdue.map(|revoked| Op::RebalanceTimeout { stream, group, member, revoked }));
            self.schedule(&key);
        }
        self.disconnects.forget_before(now.saturating_sub(2 * limits::DISCONNECT_GRACE));
        for ((stream, group), members) in expired {
            ops.extend(members.chunks(limits::EXPIRE_BATCH).map(|members| Op::Expire {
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
