//! Decides what to do with a heartbeat: answer it, hold it, or write it to the log first.
//!
//! A heartbeat that changes nothing writes nothing. A deposed leader may answer `OK` from old state,
//! since members ignore old replies and guards refuse old grants. It may not tell a member that it is
//! unknown or fenced, so such verdicts wait until the state is known to be current.

use std::time::Duration;

use rsc_protocol::http::{
    Assignment, Heartbeat, HeartbeatReply, HeartbeatStatus, JOIN_EPOCH, LEAVE_EPOCH, Shard, ShardGrant,
};
use rsc_protocol::{GroupName, MemberId, ShardIndex, StreamName, limits};

use super::Leader;
use super::leases::Key;
use super::status::Report;
use crate::beat::{Intent, Kind, Refusal};
use crate::group::{Group, Member, Verdict};
use crate::state::Stream;
use crate::{Beat, Op, Rejection, State, tuning};

/// One heartbeat request, from its arrival to its reply.
#[derive(Debug, Clone)]
pub struct Call {
    key: Key,
    request_id: String,
    beat: Result<Beat, Refusal>,
    hold_ms: u64,
    finished: Vec<ShardIndex>,
    /// Its progress is gone after the first triage, so that a call that waits is small.
    report: Report,
    arrived: Option<Duration>,
    /// Its number, once it has renewed the lease.
    number: Option<u64>,
    /// The state has everything that was committed before it arrived.
    current: bool,
    proposed: bool,
}

/// What the caller does next for a [`Call`]. After all but the first it asks again.
#[derive(Debug, Clone, PartialEq)]
pub enum Triage {
    /// Send this.
    Reply(Result<HeartbeatReply, Rejection>),
    /// Confirm leadership with a quorum, and wait until the state has caught up.
    Verify,
    /// Append this to the log, and wait until it is applied.
    Propose(Op),
    /// Wait until [`Changes::members`](crate::Changes::members) names the member.
    Hold {
        /// Or until this time.
        until: Duration,
    },
}

impl Call {
    /// A heartbeat, with the names from its path.
    pub fn new(stream: StreamName, group: GroupName, member: MemberId, body: &Heartbeat) -> Self {
        let finished = body.owned_shards.iter().filter(|owned| owned.finished == Some(true));
        Self {
            beat: Beat::parse(&member, body),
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

    /// Gives a reply that only current state can justify.
    fn once_current(&mut self, reply: Result<HeartbeatReply, Rejection>) -> Triage {
        if std::mem::replace(&mut self.current, true) { Triage::Reply(reply) } else { Triage::Verify }
    }

    /// A reply that assigns nothing.
    fn reply(&self, stream: &Stream, group: &Group, member_epoch: i64) -> HeartbeatReply {
        let kind = self.beat.as_ref().map_or(Kind::V1, |beat| beat.process.kind);
        let lease_ms = group.lease_ms_of(kind);
        HeartbeatReply {
            response_to: self.request_id.clone(),
            status: HeartbeatStatus::Ok,
            member_id: self.key.2.clone(),
            member_epoch,
            heartbeat_interval_ms: tuning::HEARTBEAT_INTERVAL_MS.min(lease_ms / 3),
            rebalance_timeout_ms: group.rebalance_timeout_ms_of(kind),
            group_epoch: group.epoch,
            assignment_epoch: group.epoch,
            metadata_version: group.version,
            assignment: Assignment { metadata_version: group.version, ..Default::default() },
            stream_incarnation: stream.incarnation,
            group_incarnation: group.incarnation,
            member_lease_ms: lease_ms,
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
        for &shard_index in &member.held {
            let Some((grant, key)) = group.grants.get(&shard_index).zip(stream.layout.key(shard_index))
            else {
                continue;
            };
            let told = ShardGrant {
                shard_index,
                stream_key: key.clone(),
                generation: grant.generation.unwrap_or(group.generation),
                grant_epoch: grant.epoch,
            };
            if member.revoking.contains_key(&shard_index) {
                revoking_grants.push(told);
            } else if grant.confirmed {
                assigned_shards.push(Shard { shard_index });
                grants.push(told);
            }
        }
        let share = group.target.share(&self.key.2).iter().map(|&shard_index| Shard { shard_index });
        pending_shards.extend(share.filter(|shard| assigned_shards.binary_search(shard).is_err()));
        pending_shards.sort_unstable();
        reply
    }
}

impl Leader {
    /// The next thing to do for a heartbeat. It asks for one `Verify` and one `Propose` at most.
    pub fn triage(&mut self, state: &State, call: &mut Call, now: Duration) -> Triage {
        let triage = self.decide(state, call, now);
        call.report.take(|_| false);
        match (&triage, call.number) {
            (Triage::Hold { until }, Some(number)) => self.leases.hold(&call.key, number, *until),
            (_, Some(number)) => _ = self.leases.answered(&call.key, number),
            (_, None) => {}
        }
        triage
    }

    /// The client's connection closed while `call` was held. A broken hop between nodes is not that.
    pub fn closed(&mut self, call: &Call, now: Duration) {
        if let Some(number) = call.number {
            self.leases.closed(&call.key, number, now);
        }
    }

    fn decide(&mut self, state: &State, call: &mut Call, now: Duration) -> Triage {
        let arrived = *call.arrived.get_or_insert(now);
        let (stream, group) = match state.live(&call.key.0).and_then(|it| Ok((it, it.group(&call.key.1)?))) {
            Ok(found) => found,
            Err(rejection) => return call.once_current(Err(rejection)),
        };
        let beat = match &call.beat {
            Ok(beat) => beat,
            Err(refusal) => return Triage::Reply(Ok(call.refusal(stream, group, refusal.clone()))),
        };
        if beat.group_incarnation.is_some_and(|meant| meant != group.incarnation) {
            return call.once_current(Err(Rejection::Recreated(stream.name.clone(), group.name.clone())));
        }
        let verdict = group.assess(beat, stream.layout.kind);
        let is_member = matches!(verdict, Verdict::Stay(_) | Verdict::Restart);
        if is_member && call.number.is_none() {
            let member = group.members.get(&beat.member);
            let report = call.report.take(|shard| member.is_some_and(|member| member.held.contains(shard)));
            call.number = Some(self.leases.renew(&call.key, report.into(), now));
            self.reconciler.hint(stream, group, &call.finished);
        }
        let changes_state = match verdict {
            Verdict::Refuse(refusal) => return call.once_current(Ok(call.refusal(stream, group, refusal))),
            Verdict::Ignore => false,
            Verdict::Stay(released) => !released.is_empty(),
            Verdict::Join | Verdict::Supersede | Verdict::Restart | Verdict::Leave => true,
        };
        if changes_state && !call.proposed {
            let op =
                Op::Heartbeat { stream: stream.name.clone(), group: group.name.clone(), beat: beat.clone() };
            (call.proposed, call.current) = (true, true);
            return Triage::Propose(op);
        }
        if beat.intent == Intent::Leave {
            return call.once_current(Ok(call.reply(stream, group, LEAVE_EPOCH)));
        }
        let Some(member) = group.members.get(&beat.member).filter(|_| is_member) else {
            let cause = "the member was removed just after it joined; join again with epoch 0";
            return Triage::Reply(Ok(call.refusal(
                stream,
                group,
                (HeartbeatStatus::UnknownMemberId, cause.into()),
            )));
        };

        // A third of the lease leaves time to lose this reply and the next heartbeat, and still be alive.
        let longest = Duration::from_millis(group.lease_ms_of(member.process.kind) / 3);
        let unconfirmed = |shard| group.grants.get(shard).is_some_and(|grant| !grant.confirmed);
        let hold = if beat.intent != Intent::Join && group.seen(beat) >= member.changed && call.hold_ms > 0 {
            Duration::from_millis(call.hold_ms)
        } else if !member.process.guarded() && member.held.iter().any(unconfirmed) {
            // One round trip to Redis, in place of a whole heartbeat interval.
            tuning::CONFIRM_HOLD
        } else {
            Duration::ZERO
        };
        match end_of_hold(arrived, hold.min(longest)) {
            until if until > now => Triage::Hold { until },
            _ => Triage::Reply(Ok(call.assignment(stream, group, member))),
        }
    }
}

fn end_of_hold(arrived: Duration, hold: Duration) -> Duration {
    let end = arrived + hold;
    if hold < tuning::HOLD_GRID * 100 {
        return end;
    }
    end - Duration::from_nanos_u128(end.as_nanos() % tuning::HOLD_GRID.as_nanos())
}
