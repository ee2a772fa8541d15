//! A group's members in full, for monitoring. Nothing here decides anything.

use std::time::Duration;

use jiff::Timestamp;
use rsc_protocol::http::{GroupMember, MemberState, Shard};
use rsc_protocol::{GroupName, MemberId, ShardIndex, StreamName};

use super::Leader;
use crate::beat::Kind;
use crate::group::Group;
use crate::{Rejection, State};

fn is_confirmed(group: &Group, shard: &ShardIndex) -> bool {
    group.grants.get(shard).is_some_and(|grant| grant.confirmed)
}

fn listed<'a>(shards: impl IntoIterator<Item = &'a ShardIndex>) -> Vec<Shard> {
    let mut shards = Vec::from_iter(shards.into_iter().map(|&shard_index| Shard { shard_index }));
    shards.sort_unstable();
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
        let group = state.live(stream)?.group(name)?;
        let time = |at: Duration| if at < now { wall - (now - at) } else { wall + (at - now) };
        let told = self.members(state, stream, name, now)?;
        let members = group.members.iter().zip(told).map(|((id, member), told)| {
            let key = (stream.clone(), name.clone(), id.clone());
            let (renewed, ends) = self.leases.span(&key).unwrap_or((now, now));
            let readable = |it: &&ShardIndex| is_confirmed(group, it) && !member.revoking.contains_key(it);
            let (granted, target) = (listed(member.held.iter().filter(readable)), group.target.share(id));
            let waits = member.revoking.is_empty() && granted.is_empty() && !target.is_empty();
            GroupMember {
                member_id: id.clone(),
                member_name: told.member_name.unwrap_or_else(|| id.to_string()),
                state: if waits && !group.paused { MemberState::Starting } else { MemberState::Active },
                member_epoch: member.epoch,
                metadata_version: member.changed,
                protocol_version: if member.process.kind == Kind::V1 { 1 } else { 2 },
                static_member: told.static_member,
                runtime_max_concurrency: told.capacity.map(|it| it.runtime_max_concurrency),
                active_consumer_workers: (told.capacity)
                    .map(|it| it.runtime_max_concurrency.saturating_sub(it.available_concurrency).max(0)),
                current_assignment: listed(member.held.iter().filter(|it| is_confirmed(group, it))),
                granted_assignment: granted,
                target_assignment: listed(target),
                revoking: listed(member.revoking.keys()),
                last_heartbeat_at: time(renewed),
                member_lease_expires_at: time(ends),
                rebalance_timeout_ms: group.rebalance_timeout_ms_of(member.process.kind),
                rebalance_deadline_at: self.leases.revoke_deadline(&key).map(time),
                shard_progress: told.shard_progress,
            }
        });
        Ok(members.collect())
    }
}

impl State {
    /// A group's epoch, if the group exists.
    pub fn group_epoch(&self, stream: &StreamName, group: &GroupName) -> Option<u64> {
        Some(self.live(stream).ok()?.group(group).ok()?.epoch)
    }

    /// Whether the group exists and has this member.
    pub fn has_member(&self, stream: &StreamName, group: &GroupName, member: &MemberId) -> bool {
        let group = self.streams.get(stream).and_then(|stream| stream.groups.get(group));
        group.is_some_and(|group| group.members.contains_key(member))
    }

    /// Whether a member has a shard to give up, or a grant that waits for Redis.
    pub fn is_moving(&self, stream: &StreamName, group: &GroupName, member: &MemberId) -> bool {
        let Ok(group) = self.live(stream).and_then(|stream| stream.group(group)) else { return false };
        group.members.get(member).is_some_and(|member| {
            !member.revoking.is_empty() || member.held.iter().any(|shard| !is_confirmed(group, shard))
        })
    }
}
