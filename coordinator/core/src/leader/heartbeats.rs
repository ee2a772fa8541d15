//! Decides what to do with a heartbeat: answer it, hold it, or write it to the log first.
//!
//! A heartbeat that changes nothing writes nothing. A deposed leader may answer `OK` from old state,
//! since members ignore old replies and guards refuse old grants. It may not tell a member that it is
//! unknown or fenced, so such replies wait until the state is known to be current.

use std::time::Duration;

use rsc_protocol::http::{
    self, Assignment, HeartbeatReply, HeartbeatStatus, JOIN_EPOCH, LEAVE_EPOCH, Shard, ShardGrant,
};
use rsc_protocol::{GroupName, MemberId, ShardIndex, StreamName};

use super::Leader;
use crate::command::Op;
use crate::group::membership::Decision;
use crate::group::{Group, Member};
use crate::heartbeat::{Heartbeat, Intent, MemberKind, Refusal};
use crate::leases::Key;
use crate::limits;
use crate::rejection::Rejection;
use crate::report::Report;
use crate::state::State;
use crate::stream::Stream;

/// One heartbeat request, from its arrival to its reply.
#[derive(Debug, Clone)]
pub struct PendingHeartbeat {
    key: Key,
    request_id: String,
    heartbeat: Result<Heartbeat, Refusal>,
    hold_ms: u64,
    finished: Vec<ShardIndex>,
    /// Its progress is moved out or dropped on the first pass, so that a held heartbeat takes little memory.
    report: Report,
    arrived: Option<Duration>,
    /// Its number, once it has renewed the lease.
    number: Option<u64>,
    /// The state has everything that was committed before it arrived.
    current: bool,
    proposed: bool,
}

/// All that [`Leader::closed`] needs of a [`PendingHeartbeat`], for a caller that keeps it beside the request.
#[derive(Debug)]
pub struct HeldHeartbeat {
    key: Key,
    number: Option<u64>,
}

impl From<&PendingHeartbeat> for HeldHeartbeat {
    fn from(request: &PendingHeartbeat) -> Self {
        Self { key: request.key.clone(), number: request.number }
    }
}

/// What the caller does next for a [`PendingHeartbeat`]. After any but a reply, it asks again.
#[derive(Debug, Clone, PartialEq)]
pub enum HeartbeatAction {
    /// Send this.
    Reply(Result<HeartbeatReply, Rejection>),
    /// Confirm leadership with a quorum, and wait until the state has caught up.
    ConfirmLeadership,
    /// Append this to the log, and wait until it is applied.
    Propose(Op),
    /// Wait until [`Changes::members`](crate::Changes::members) names the member.
    Hold {
        /// Or until this time.
        until: Duration,
    },
}

impl PendingHeartbeat {
    /// A heartbeat, with the names from its path.
    pub fn new(stream: StreamName, group: GroupName, member: MemberId, body: &http::Heartbeat) -> Self {
        let finished = body.owned_shards.iter().filter(|owned| owned.finished == Some(true));
        Self {
            heartbeat: Heartbeat::parse(&member, body),
            key: (stream, group, member),
            request_id: body.request_id.clone(),
            hold_ms: body
                .hold_ms
                .filter(|_| body.protocol_version == 2)
                .unwrap_or(0)
                .min(limits::MAX_HOLD_MS),
            finished: finished.map(|owned| owned.shard_index).collect(),
            report: Report::of(body),
            arrived: None,
            number: None,
            current: false,
            proposed: false,
        }
    }

    /// Gives a reply that must not come from stale state, asking for leadership to be confirmed first if need be.
    fn once_current(&mut self, reply: Result<HeartbeatReply, Rejection>) -> HeartbeatAction {
        if std::mem::replace(&mut self.current, true) {
            HeartbeatAction::Reply(reply)
        } else {
            HeartbeatAction::ConfirmLeadership
        }
    }

    /// A reply that assigns nothing.
    fn reply(&self, stream: &Stream, group: &Group, member_epoch: i64) -> HeartbeatReply {
        let kind = self.heartbeat.as_ref().map_or(MemberKind::V1, |heartbeat| heartbeat.process.kind);
        HeartbeatReply {
            response_to: self.request_id.clone(),
            status: HeartbeatStatus::Ok,
            member_id: self.key.2.clone(),
            member_epoch,
            heartbeat_interval_ms: group.heartbeat_interval_ms_of(kind),
            rebalance_timeout_ms: group.rebalance_timeout_ms_of(kind),
            group_epoch: group.epoch,
            assignment_epoch: group.epoch,
            metadata_version: group.version,
            assignment: Assignment { metadata_version: group.version, ..Default::default() },
            stream_incarnation: stream.incarnation,
            group_incarnation: group.incarnation,
            member_lease_ms: group.lease_ms_of(kind),
            message: None,
        }
    }

    fn refusal(&self, stream: &Stream, group: &Group, (status, cause): Refusal) -> HeartbeatReply {
        HeartbeatReply { status, message: Some(cause), ..self.reply(stream, group, JOIN_EPOCH) }
    }

    fn assignment(&self, stream: &Stream, group: &Group, member: &Member) -> HeartbeatReply {
        let mut reply = self.reply(stream, group, member.epoch as i64);
        let Assignment { assigned_shards, pending_shards, grants, revoking_grants, .. } =
            &mut reply.assignment;
        for slice in &member.held {
            let shard_index = slice.shard;
            let Some((grant, key)) = group.grants.get(slice).zip(stream.layout.key(shard_index)) else {
                continue;
            };
            let granted = ShardGrant {
                shard_index,
                stream_key: key.clone(),
                generation: grant.generation.unwrap_or(group.generation),
                grant_epoch: grant.epoch,
                keys: grant.by_key.then_some(slice.keys),
            };
            if member.revoking.contains_key(slice) {
                revoking_grants.push(granted);
            } else if grant.confirmed {
                assigned_shards.push(Shard { shard_index });
                grants.push(granted);
            }
        }
        assigned_shards.dedup();
        let share = group.target.share(&self.key.2).iter().map(|slice| Shard { shard_index: slice.shard });
        pending_shards.extend(share.filter(|shard| assigned_shards.binary_search(shard).is_err()));
        pending_shards.sort_unstable();
        pending_shards.dedup();
        reply
    }
}

impl Leader {
    /// The next thing to do for a heartbeat. It asks for one `ConfirmLeadership` and one `Propose` at most.
    pub fn handle_heartbeat(
        &mut self,
        state: &State,
        request: &mut PendingHeartbeat,
        now: Duration,
    ) -> HeartbeatAction {
        let action = self.decide(state, request, now);
        request.report.take(|_| false);
        match (&action, request.number) {
            (HeartbeatAction::Hold { until }, Some(number)) => self.leases.hold(&request.key, number, *until),
            (_, Some(number)) => _ = self.leases.answered(&request.key, number),
            (_, None) => {}
        }
        action
    }

    /// The client's connection closed while `request` was held. Do not call it for a broken connection between nodes.
    pub fn closed(&mut self, request: impl Into<HeldHeartbeat>, now: Duration) {
        if let HeldHeartbeat { key, number: Some(number) } = request.into() {
            self.leases.closed(&key, number, now);
        }
    }

    fn decide(&mut self, state: &State, request: &mut PendingHeartbeat, now: Duration) -> HeartbeatAction {
        let arrived = *request.arrived.get_or_insert(now);
        let (stream, group) = match state.ready_group(&request.key.0, &request.key.1) {
            Ok(found) => found,
            Err(rejection) => return request.once_current(Err(rejection)),
        };
        request.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.fit(state.format()));
        let heartbeat = match &request.heartbeat {
            Ok(heartbeat) => heartbeat,
            Err(refusal) => {
                return HeartbeatAction::Reply(Ok(request.refusal(stream, group, refusal.clone())));
            }
        };
        if heartbeat.group_incarnation.is_some_and(|meant| meant != group.incarnation) {
            return request.once_current(Err(Rejection::Recreated(stream.name.clone(), group.name.clone())));
        }
        let decision = match stream.refusal(group, heartbeat) {
            Some(refusal) => Decision::Refuse(refusal),
            None => group.decide(heartbeat, stream.layout.kind),
        };
        let is_member = matches!(decision, Decision::Stay(_) | Decision::Restart);
        if is_member && request.number.is_none() {
            let member = group.members.get(&heartbeat.member);
            let report =
                request.report.take(|slice| member.is_some_and(|member| member.held.contains(slice)));
            let last = || self.leases.heard(&request.key).map(|(_, last)| &**last);
            self.planning.note_report((&stream.name, group), (last, &report), now);
            request.number = Some(self.leases.renew(&request.key, report.into(), now));
            self.reconciler.hint(stream, group, &request.finished);
        }
        let changes_state = match decision {
            Decision::Refuse(refusal) => {
                return request.once_current(Ok(request.refusal(stream, group, refusal)));
            }
            Decision::Ignore => false,
            Decision::Stay(released) => !released.is_empty() || group.is_news_of_key_order(heartbeat),
            Decision::Join | Decision::Supersede | Decision::Restart | Decision::Leave => true,
        };
        if changes_state && !request.proposed {
            let op = Op::Heartbeat {
                stream: stream.name.clone(),
                group: group.name.clone(),
                heartbeat: heartbeat.clone(),
            };
            (request.proposed, request.current) = (true, true);
            return HeartbeatAction::Propose(op);
        }
        if heartbeat.intent == Intent::Leave {
            return request.once_current(Ok(request.reply(stream, group, LEAVE_EPOCH)));
        }
        let Some(member) = group.members.get(&heartbeat.member).filter(|_| is_member) else {
            let cause = "the member was removed just after it joined; join again with epoch 0";
            return HeartbeatAction::Reply(Ok(request.refusal(
                stream,
                group,
                (HeartbeatStatus::UnknownMemberId, cause.into()),
            )));
        };

        // With a third of the lease, this reply and the next heartbeat can both be lost without the lease ending.
        let longest = Duration::from_millis(group.lease_ms_of(member.process.kind) / 3);
        let unconfirmed = |slice| group.is_unconfirmed(slice);
        let hold = if heartbeat.intent != Intent::Join
            && group.seen(heartbeat) >= member.changed
            && request.hold_ms > 0
        {
            Duration::from_millis(request.hold_ms)
        } else if !member.process.guarded() && member.held.iter().any(unconfirmed) {
            // Waiting one round trip to Redis saves the member a whole heartbeat interval.
            limits::CONFIRM_HOLD
        } else {
            Duration::ZERO
        };
        match end_of_hold(arrived, hold.min(longest)) {
            until if until > now => HeartbeatAction::Hold { until },
            _ => HeartbeatAction::Reply(Ok(request.assignment(stream, group, member))),
        }
    }
}

/// Long holds are rounded down to a common grid, so that the leader wakes once for many members.
fn end_of_hold(arrived: Duration, hold: Duration) -> Duration {
    let end = arrived + hold;
    if hold < limits::HOLD_GRID * 100 {
        return end;
    }
    end - Duration::from_nanos_u128(end.as_nanos() % limits::HOLD_GRID.as_nanos())
}
