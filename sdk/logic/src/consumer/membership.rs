//! Keeps one member in its group, and turns the coordinator's replies into grants that start and end.
//!
//! A grant is listed in every heartbeat from the reply that brought it until the caller says that it has
//! ended, so the coordinator never reassigns a shard that is still being worked on. No timer ends a grant:
//! without a coordinator the member keeps reading, and the shards' guards fence it if they must.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rsc_protocol::http::{
    ErrorCode, Heartbeat, HeartbeatReply, HeartbeatStatus, JOIN_EPOCH, LEAVE_EPOCH, OwnedShard, ShardGrant,
};
use rsc_protocol::shard::{Grant, ShardRef};
use rsc_protocol::{GroupOrder, Incarnation, ShardIndex, Slice, Version, limits};

use super::types::{GrantId, HeartbeatRequest, MemberConfig, MemberEvent, StopReason};
use crate::backoff::Backoff;
use crate::limits::{
    CHANGES_BACKOFF, HEARTBEAT_BACKOFF, HEARTBEAT_SLACK, JOIN_TIMEOUT, LEAVE_TIMEOUT, MIN_HEARTBEAT_INTERVAL,
    RESTART_BACKOFF, RESTART_MEMORY,
};

#[derive(Debug, PartialEq, Eq)]
enum GrantState {
    /// Not started: an overlapping grant still runs here, the shard's last has just failed, or the member is closing.
    Waiting(Grant),
    Reading {
        finished: bool,
    },
    Revoking,
    /// Ended while closing, and still listed. Leaving it out would only have it granted to this member again.
    Retained,
    /// Left out of heartbeats, and remembered until the replies leave it out too.
    Dropped,
}

#[derive(Debug)]
enum Phase {
    Active,
    Draining { until: Duration, deadline: Duration },
    Stopping { outcome: StopReason, leave_until: Option<Duration>, deadline: Duration },
    Stopped,
}

/// One member's side of the heartbeat protocol.
#[derive(Debug)]
pub struct Membership {
    config: MemberConfig,
    rng: fastrand::Rng,
    phase: Phase,
    events: VecDeque<MemberEvent>,
    epoch: i64,
    version: Version,
    incarnation: Option<Incarnation>,
    hold: Duration,
    slack: Duration,
    grants: BTreeMap<GrantId, GrantState>,
    /// The grants that the caller was told to start and has not reported as ended, lost ones too.
    running: BTreeSet<GrantId>,
    /// Those of them that the group may be waiting for: to reach their cut, or to obey a revoke.
    unfinished: BTreeSet<GrantId>,
    unreleased: BTreeSet<GrantId>,
    /// For each shard whose grant ended without a revoke: its backoff, and when it may start again.
    restarts: BTreeMap<ShardIndex, (Backoff, Duration)>,
    start_at: Option<Duration>,
    in_flight: Option<(String, Duration)>,
    send_at: Duration,
    has_changes: bool,
    changes_due: Duration,
    changes_backoff: Backoff,
    retry_backoff: Backoff,
}

impl Membership {
    /// A member that will start by joining. `seed` makes its request ids and spreads its timers.
    pub fn new(config: MemberConfig, seed: u64) -> Self {
        Self {
            config,
            rng: fastrand::Rng::with_seed(seed),
            phase: Phase::Active,
            events: VecDeque::new(),
            epoch: JOIN_EPOCH,
            version: Version::default(),
            incarnation: None,
            hold: Duration::ZERO,
            slack: JOIN_TIMEOUT,
            grants: BTreeMap::new(),
            running: BTreeSet::new(),
            unfinished: BTreeSet::new(),
            unreleased: BTreeSet::new(),
            restarts: BTreeMap::new(),
            start_at: None,
            in_flight: None,
            send_at: Duration::ZERO,
            has_changes: false,
            changes_due: Duration::ZERO,
            changes_backoff: CHANGES_BACKOFF,
            retry_backoff: HEARTBEAT_BACKOFF,
        }
    }

    /// When to poll again if nothing else happens.
    pub fn wake_at(&self) -> Option<Duration> {
        let phase = match self.phase {
            Phase::Active => self.start_at,
            Phase::Draining { until, .. } => Some(until),
            Phase::Stopping { leave_until, deadline, .. } => leave_until.or(Some(deadline)),
            Phase::Stopped => None,
        };
        phase.into_iter().chain(self.heartbeat_due()).min()
    }

    fn heartbeat_due(&self) -> Option<Duration> {
        match (&self.phase, &self.in_flight) {
            (Phase::Stopped | Phase::Stopping { leave_until: None, .. }, _) => None,
            _ if self.has_changes => Some(self.changes_due),
            (_, None) => Some(self.send_at),
            (_, Some(_)) => None,
        }
    }

    /// The heartbeat to send now. Drain [`Self::poll_event`] first: this tells the coordinator that
    /// its last reply was acted on.
    pub fn poll_heartbeat(&mut self, now: Duration) -> Option<HeartbeatRequest> {
        self.heartbeat_due().filter(|&at| at <= now)?;
        if std::mem::take(&mut self.has_changes) {
            self.changes_due = now + self.changes_backoff.next_with_light_jitter(&mut self.rng);
        }
        let (member_epoch, hold, slack) = match self.phase {
            Phase::Stopping { .. } => (LEAVE_EPOCH, Duration::ZERO, HEARTBEAT_SLACK.0),
            _ if self.epoch == JOIN_EPOCH => (JOIN_EPOCH, Duration::ZERO, JOIN_TIMEOUT),
            _ => (self.epoch, self.hold, self.slack),
        };
        let owned = self.grants.iter().filter(|(_, state)| **state != GrantState::Dropped);
        let owned = owned.map(|(id, state)| OwnedShard {
            shard_index: id.slice.shard,
            grant_epoch: Some(id.epoch),
            finished: (*state == GrantState::Reading { finished: true }).then_some(true),
            keys: (!id.slice.is_whole()).then_some(id.slice.keys),
        });
        let body = Heartbeat {
            protocol_version: 2,
            request_id: format!("{:032x}", self.rng.u128(..)),
            member_id: self.config.member.to_string(),
            member_epoch,
            metadata_version: self.version,
            owned_shards: owned.collect(),
            instance_id: Some(self.config.instance.clone()),
            guarded: Some(self.config.guarded),
            key_order: self.config.guarded.then_some(true),
            static_member: Some(self.config.static_member),
            group_incarnation: self.incarnation,
            hold_ms: Some(hold.as_millis() as u64),
            ..Heartbeat::default()
        };
        self.in_flight = Some((body.request_id.clone(), now));
        Some(HeartbeatRequest { body, timeout: hold + slack })
    }

    /// When the heartbeat was sent, if it is the latest one. The reply to an earlier one can be ignored,
    /// because the latest reply says all that it could.
    fn answered(&mut self, request_id: &str) -> Option<Duration> {
        self.in_flight.take_if(|(id, _)| id == request_id).map(|(_, sent)| sent)
    }

    /// A heartbeat got no reply, or an error with this code.
    pub fn on_failure(&mut self, now: Duration, request_id: &str, code: Option<ErrorCode>) {
        use ErrorCode::*;
        if self.answered(request_id).is_none() {
            return;
        }
        match code {
            Some(
                code @ (StreamNotFound | GroupNotFound | Recreated | Unauthorized | Forbidden
                | InvalidRequest),
            ) => {
                self.abort(now, StopReason::Refused(code));
            }
            _ => self.retry(now),
        }
    }

    fn retry(&mut self, now: Duration) {
        self.send_at = now + self.retry_backoff.next_with_light_jitter(&mut self.rng);
    }

    /// A heartbeat got a reply.
    pub fn on_reply(&mut self, now: Duration, reply: HeartbeatReply) {
        let Some(sent) = self.answered(&reply.response_to) else { return };
        if let Phase::Stopping { leave_until, .. } = &mut self.phase {
            *leave_until = None;
            return;
        }
        match reply.status {
            HeartbeatStatus::Superseded => self.abort(now, StopReason::Superseded),
            HeartbeatStatus::UnsupportedProtocol | HeartbeatStatus::InvalidRequest => {
                self.abort(
                    now,
                    StopReason::Rejected(reply.message.unwrap_or_else(|| format!("{:?}", reply.status))),
                );
            }
            _ if reply.metadata_version < self.version => self.retry(now),
            _ if self.incarnation.is_some_and(|known| known != reply.group_incarnation) => {
                self.abort(now, StopReason::Refused(ErrorCode::Recreated));
            }
            HeartbeatStatus::UnknownMemberId | HeartbeatStatus::FencedMemberEpoch => {
                // To take over an id from another process, a join must echo a current version. Its shards
                // wait, so retry at once.
                let lacked_version = self.epoch == JOIN_EPOCH && reply.metadata_version > self.version;
                (self.epoch, self.version) = (JOIN_EPOCH, reply.metadata_version);
                self.retain_grants(&BTreeSet::new());
                if lacked_version { self.send_at = now } else { self.retry(now) }
            }
            HeartbeatStatus::Ok => {
                let changed = (reply.member_epoch, reply.metadata_version) != (self.epoch, self.version);
                self.send_at = if changed { now } else { sent + MIN_HEARTBEAT_INTERVAL };
                self.retry_backoff.reset();
                self.changes_backoff.reset();
                self.apply_assignment(now, reply);
            }
        }
    }

    fn apply_assignment(&mut self, now: Duration, reply: HeartbeatReply) {
        (self.epoch, self.version) = (reply.member_epoch, reply.metadata_version);
        self.incarnation = Some(reply.group_incarnation);
        let hold_ms = reply.heartbeat_interval_ms.min(reply.member_lease_ms / 3).min(limits::MAX_HOLD_MS);
        self.hold = Duration::from_millis(hold_ms);
        self.slack =
            Duration::from_millis(reply.member_lease_ms / 5).clamp(HEARTBEAT_SLACK.0, HEARTBEAT_SLACK.1);

        let id_of = |grant: &ShardGrant| GrantId {
            slice: Slice { shard: grant.shard_index, keys: grant.keys.unwrap_or_default() },
            epoch: grant.grant_epoch,
        };
        let (granted, revoking) = (reply.assignment.grants, reply.assignment.revoking_grants);
        self.retain_grants(&granted.iter().chain(&revoking).map(id_of).collect());
        for id in revoking.iter().map(id_of) {
            let state = self.grants.entry(id).or_insert(GrantState::Dropped);
            match state {
                GrantState::Reading { .. } => {
                    *state = GrantState::Revoking;
                    self.unreleased.insert(id);
                    self.events.push_back(MemberEvent::Revoke(id));
                }
                GrantState::Revoking => {}
                GrantState::Waiting(_) | GrantState::Retained | GrantState::Dropped => {
                    *state = GrantState::Dropped
                }
            }
        }
        for grant in granted {
            self.grants.entry(id_of(&grant)).or_insert_with(|| {
                self.start_at = Some(now);
                GrantState::Waiting(Grant {
                    shard: ShardRef { key: grant.stream_key.clone(), incarnation: reply.stream_incarnation },
                    group: self.config.group.clone(),
                    group_incarnation: reply.group_incarnation,
                    generation: grant.generation,
                    epoch: grant.grant_epoch,
                    order: if grant.keys.is_some() { GroupOrder::Key } else { GroupOrder::Shard },
                    slice: id_of(&grant).slice,
                })
            });
        }
    }

    /// Forgets every other grant. Those that are running are lost.
    fn retain_grants(&mut self, listed: &BTreeSet<GrantId>) {
        for (id, state) in self.grants.extract_if(.., |id, _| !listed.contains(id)) {
            if matches!(state, GrantState::Reading { .. } | GrantState::Revoking) {
                self.events.push_back(MemberEvent::Lost(id));
            }
        }
    }

    /// The grant's reader has committed everything up to its cut.
    pub fn finished(&mut self, id: GrantId) {
        if let Some(GrantState::Reading { finished }) = self.grants.get_mut(&id) {
            (*finished, self.has_changes) = (true, true);
            if was_last(&mut self.unfinished, id) {
                self.changes_due = Duration::ZERO;
            }
        }
    }

    /// A reader has something to say that should not wait for the next heartbeat.
    pub fn report_now(&mut self) {
        self.has_changes |= matches!(self.phase, Phase::Active);
    }

    /// Nothing runs under the grant any more. If it was not revoked, it is dropped so that the shard is
    /// granted anew.
    pub fn ended(&mut self, now: Duration, id: GrantId) {
        if !self.running.remove(&id) {
            return;
        }
        self.unfinished.remove(&id);
        if was_last(&mut self.unreleased, id) {
            self.changes_due = Duration::ZERO;
        }
        self.start_at = Some(now);
        let Some(state) = self.grants.get_mut(&id) else { return };
        if matches!(state, GrantState::Reading { .. }) {
            let (backoff, not_before) = self.restarts.entry(id.slice.shard).or_insert((RESTART_BACKOFF, now));
            if now > *not_before + RESTART_MEMORY {
                backoff.reset();
            }
            *not_before = now + backoff.next_with_light_jitter(&mut self.rng);
        }
        if matches!(self.phase, Phase::Active) {
            (*state, self.has_changes) = (GrantState::Dropped, true);
        } else {
            *state = GrantState::Retained;
        }
    }

    /// Revokes every grant and then leaves the group, all within the shutdown timeout.
    pub fn close(&mut self, now: Duration) {
        if !matches!(self.phase, Phase::Active) {
            return;
        }
        let timeout = self.config.shutdown_timeout;
        let deadline = now.saturating_add(timeout);
        self.phase = Phase::Draining { until: deadline - LEAVE_TIMEOUT.min(timeout / 4), deadline };
        for (id, state) in &mut self.grants {
            if matches!(state, GrantState::Reading { .. }) {
                *state = GrantState::Revoking;
                self.events.push_back(MemberEvent::Revoke(*id));
            }
        }
    }

    fn abort(&mut self, now: Duration, outcome: StopReason) {
        let deadline = match &mut self.phase {
            Phase::Active => now.saturating_add(self.config.shutdown_timeout),
            Phase::Draining { deadline, .. } => *deadline,
            Phase::Stopping { leave_until, .. } => return *leave_until = None,
            Phase::Stopped => return,
        };
        self.retain_grants(&BTreeSet::new());
        self.phase = Phase::Stopping { outcome, leave_until: None, deadline };
    }

    /// The next thing to do.
    pub fn poll_event(&mut self, now: Duration) -> Option<MemberEvent> {
        if self.events.is_empty() {
            self.advance(now);
        }
        self.events.pop_front()
    }

    fn advance(&mut self, now: Duration) {
        match &mut self.phase {
            Phase::Active if self.start_at.is_some_and(|at| at <= now) => self.start_waiting(now),
            &mut Phase::Draining { until, deadline } if self.running.is_empty() || until <= now => {
                let mut busy = Vec::from_iter(self.running.iter().map(|id| id.slice.shard));
                busy.dedup();
                let outcome = if busy.is_empty() { StopReason::Closed } else { StopReason::Overdue(busy) };
                self.retain_grants(&BTreeSet::new());
                self.phase = Phase::Stopping {
                    outcome,
                    leave_until: Some(deadline.min(now + LEAVE_TIMEOUT)),
                    deadline,
                };
                (self.in_flight, self.send_at, self.has_changes) = (None, now, false);
                self.retry_backoff.reset();
            }
            Phase::Stopping { outcome, leave_until, deadline } => {
                leave_until.take_if(|until| *until <= now);
                if leave_until.is_none() && self.running.is_empty() || *deadline <= now {
                    self.events.push_back(MemberEvent::Stopped(outcome.clone()));
                    (self.phase, self.in_flight) = (Phase::Stopped, None);
                }
            }
            _ => {}
        }
    }

    fn start_waiting(&mut self, now: Duration) {
        self.start_at = None;
        for (id, state) in &mut self.grants {
            let GrantState::Waiting(grant) = state else { continue };
            let not_before = self.restarts.get(&id.slice.shard).map_or(now, |&(_, at)| at);
            if not_before > now {
                self.start_at = Some(self.start_at.map_or(not_before, |at| at.min(not_before)));
            } else if !overlaps(&self.running, id.slice) {
                self.running.insert(*id);
                self.unfinished.insert(*id);
                self.events.push_back(MemberEvent::Start(*id, grant.clone()));
                *state = GrantState::Reading { finished: false };
            }
        }
    }
}

fn overlaps(grants: &BTreeSet<GrantId>, slice: Slice) -> bool {
    let lowest = GrantId { slice: *Slice::all_of(slice.shard).start(), epoch: Default::default() };
    let mut of_shard = grants.range(lowest..).take_while(|id| id.slice.shard == slice.shard);
    of_shard.any(|id| id.slice.overlaps(slice))
}

/// Removes `id`, and returns whether it was the last of a burst of changes, which is then reported at once.
fn was_last(awaited: &mut BTreeSet<GrantId>, id: GrantId) -> bool {
    awaited.remove(&id) && awaited.is_empty()
}
