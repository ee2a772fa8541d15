//! A group's members in full, for monitoring. Nothing here decides anything.

use std::time::Duration;

use jiff::Timestamp;
use rsc_protocol::http::{GroupMember, MemberState, Shard};
use rsc_protocol::{GroupName, Slice, StreamName};

use super::Leader;
use crate::heartbeat::MemberKind;
use crate::rejection::Rejection;
use crate::state::State;

fn listed<'a>(slices: impl IntoIterator<Item = &'a Slice>) -> Vec<Shard> {
    let mut shards = Vec::from_iter(slices.into_iter().map(|slice| Shard { shard_index: slice.shard }));
    shards.sort_unstable();
    shards.dedup();
    shards
}

impl Leader {
    /// `GET M G/members`. `wall` is the time of day at `now`.
    pub fn member_details(
        &self,
        state: &State,
        (stream, name): (&StreamName, &GroupName),
        (now, wall): (Duration, Timestamp),
    ) -> Result<Vec<GroupMember>, Rejection> {
        let group = state.ready_stream(stream)?.group(name)?;
        let time = |at: Duration| if at < now { wall - (now - at) } else { wall + (at - now) };
        let reported = self.members(state, stream, name, now)?;
        let members = group.members.iter().zip(reported).map(|((id, member), reported)| {
            let key = (stream.clone(), name.clone(), id.clone());
            let (renewed, ends) = self.leases.span(&key).unwrap_or((now, now));
            let readable = |it: &&Slice| !group.is_unconfirmed(it) && !member.revoking.contains_key(it);
            let (granted, target) = (listed(member.held.iter().filter(readable)), group.target.share(id));
            let waits = member.revoking.is_empty() && granted.is_empty() && !target.is_empty();
            GroupMember {
                member_id: id.clone(),
                member_name: reported.member_name.unwrap_or_else(|| id.to_string()),
                state: if waits && !group.paused { MemberState::Starting } else { MemberState::Active },
                member_epoch: member.epoch,
                metadata_version: member.changed,
                protocol_version: if member.process.kind == MemberKind::V1 { 1 } else { 2 },
                static_member: reported.static_member,
                runtime_max_concurrency: reported.capacity.map(|it| it.runtime_max_concurrency),
                active_consumer_workers: (reported.capacity)
                    .map(|it| it.runtime_max_concurrency.saturating_sub(it.available_concurrency).max(0)),
                load_percent: reported.load_percent,
                current_assignment: listed(member.held.iter().filter(|it| !group.is_unconfirmed(it))),
                granted_assignment: granted,
                target_assignment: listed(target),
                revoking: listed(member.revoking.keys()),
                last_heartbeat_at: time(renewed),
                member_lease_expires_at: time(ends),
                rebalance_timeout_ms: group.rebalance_timeout_ms_of(member.process.kind),
                rebalance_deadline_at: self.leases.revoke_deadline(&key).map(time),
                shard_progress: reported.shard_progress,
            }
        });
        Ok(members.collect())
    }
}
