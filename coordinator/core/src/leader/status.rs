//! A group's status for operators: what its members report, why it is not moving, and skipping a stuck record.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::http::{GroupShards, GroupSlice, LetterCause, MemberStatus, Progress, SkipRecord};
use rsc_protocol::shard::{DeadLetterReason, ShardView, Skip};
use rsc_protocol::{GroupName, MemberId, ShardIndex, Slice, StreamName};

use super::Leader;
use super::obstacles::Subject;
use crate::limits;
use crate::rejection::{Rejection, check_text};
use crate::state::State;

impl Leader {
    /// A group's members, with what each last reported of the slices that it holds.
    pub fn members(
        &self,
        state: &State,
        stream: &StreamName,
        group: &GroupName,
        now: Duration,
    ) -> Result<Vec<MemberStatus>, Rejection> {
        let layout = &state.ready_stream(stream)?.layout;
        let members = state.ready_stream(stream)?.group(group)?.members.iter().map(|(id, member)| {
            let heard = self.leases.heard(&(stream.clone(), group.clone(), id.clone()));
            let progress = member.held.iter().filter_map(|slice| {
                let reported = heard?.1.progress.get(slice)?.clone();
                Some(Progress { stream_key: layout.key(slice.shard).map(ToString::to_string), ..reported })
            });
            MemberStatus {
                member_id: id.clone(),
                member_name: member.name.clone(),
                static_member: member.process.is_static,
                last_heard_ms_ago: heard.map(|(at, _)| now.saturating_sub(*at).as_millis() as u64),
                capacity: heard.and_then(|(_, report)| report.capacity),
                load_percent: heard.and_then(|(_, report)| report.load_percent()),
                shard_progress: progress.collect(),
            }
        });
        Ok(members.collect())
    }

    /// `GET G/shards`, given Redis's views of [`State::shards`].
    pub fn group_status(
        &self,
        state: &State,
        (name, group_name): (&StreamName, &GroupName),
        views: &BTreeMap<ShardIndex, ShardView>,
        now: Duration,
    ) -> Result<GroupShards, Rejection> {
        let mut status = state.group_shards(name, group_name, views)?;
        status.members = self.members(state, name, group_name, now)?;
        let (stream, group) = state.ready_group(name, group_name)?;
        for shard in &mut status.shards {
            self.add_loads(name, group_name, shard.shard_index, &mut shard.slices);
        }
        let subject = Subject { stream, group, views };
        status.useful_members = Some(self.useful_members(subject, now));
        status.obstacles = self.obstacles(subject, &status, now);
        Ok(status)
    }

    /// Fills in what the owners of a shard's slices last reported.
    pub fn add_loads(
        &self,
        stream: &StreamName,
        group: &GroupName,
        shard: ShardIndex,
        slices: &mut [GroupSlice],
    ) {
        for it in slices {
            let slice = Slice { shard, keys: it.keys };
            it.load = it.owner.as_ref().and_then(|owner| self.reported((stream, group), owner, slice)?.load);
        }
    }

    fn reported(
        &self,
        (stream, group): (&StreamName, &GroupName),
        member: &MemberId,
        slice: Slice,
    ) -> Option<&Progress> {
        self.leases.heard(&(stream.clone(), group.clone(), member.clone()))?.1.progress.get(&slice)
    }

    /// `POST G/skip`. The dead letter keeps what the shard's owner reported of the record.
    pub fn skip(
        &self,
        state: &State,
        (stream, name): (&StreamName, &GroupName),
        body: &SkipRecord,
    ) -> Result<Skip, Rejection> {
        check_text("reason", body.reason.as_deref().unwrap_or_default(), limits::TEXT_BYTES)?;
        let (group, shard) = (state.ready_stream(stream)?.group(name)?, body.shard_index);
        let (_, of) = state
            .group_refs(stream, name)?
            .into_iter()
            .find(|(index, _)| *index == shard)
            .ok_or_else(|| Rejection::Invalid(format!("stream `{stream}` has no shard {shard}")))?;
        if group.unguarded_owner(shard).is_some() {
            return Err(Rejection::Invalid(format!(
                "the owner of shard {shard} reads with XREADGROUP and would not learn of the skip; pause the group first"
            )));
        }
        let reports =
            group.grants_of(shard).filter_map(|(slice, it)| self.reported((stream, name), &it.holder, slice));
        let stuck =
            reports.filter_map(|it| it.stuck.as_ref()).find(|stuck| stuck.record_id == body.record_id);
        let texts = [body.reason.as_deref(), stuck.and_then(|stuck| stuck.error.as_deref())];
        let reason = DeadLetterReason {
            cause: LetterCause::Operator,
            attempts: stuck.map_or(0, |stuck| stuck.attempts),
            error: Vec::from_iter(texts.into_iter().flatten()).join("; "),
        };
        let vacant_at = (!group.is_granted(shard)).then(|| group.epoch_of(shard));
        Ok(Skip { of, id: body.record_id, reason, vacant_at })
    }
}
