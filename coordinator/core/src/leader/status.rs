//! A group's status for operators: what its members report, why it is not moving, and skipping a stuck record.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::http::{
    GroupShards, LetterCause, MemberStatus, Obstacle, ObstacleKind, Progress, SkipRecord, StuckRecord,
};
use rsc_protocol::shard::{DeadLetterReason, ShardView, Skip};
use rsc_protocol::{GroupName, MemberId, ShardIndex, StreamName};

use super::Leader;
use crate::group::Group;
use crate::limits;
use crate::rejection::{Rejection, check_text};
use crate::state::State;
use crate::stream::Stream;

impl Leader {
    /// A group's members, with what each last reported of the shards that it holds.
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
            let progress = member.held.iter().filter_map(|&shard| {
                let reported = heard?.1.progress.get(&shard)?.clone();
                Some(Progress { stream_key: layout.key(shard).map(ToString::to_string), ..reported })
            });
            MemberStatus {
                member_id: id.clone(),
                member_name: member.name.clone(),
                static_member: member.process.is_static,
                last_heard_ms_ago: heard.map(|(at, _)| now.saturating_sub(*at).as_millis() as u64),
                capacity: heard.and_then(|(_, report)| report.capacity),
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
        let mut found = Vec::new();

        let unseen: Vec<_> =
            status.shards.iter().map(|it| it.shard_index).filter(|it| !views.contains_key(it)).collect();
        if !unseen.is_empty() {
            let cause =
                self.stream_error(name).unwrap_or_else(|| "it did not answer, or lacks the keys".into());
            let seek = if group.reset.is_some() {
                ". No shard is read until a seek has reached them all"
            } else {
                ""
            };
            let message = format!("Redis cannot serve {}: {cause}{seek}", listed(&unseen));
            found.push(obstacle(ObstacleKind::Redis, unseen, None, message));
        }
        if group.paused {
            let message =
                format!("the group is paused; resume it with `rscctl group resume {name} {group_name}`");
            found.push(obstacle(ObstacleKind::Paused, Vec::new(), None, message));
        }
        if group.members.is_empty() {
            let message = "the group has no member; start a consumer".into();
            found.push(obstacle(ObstacleKind::NoMembers, Vec::new(), None, message));
        }
        for member in &status.members {
            self.member_obstacles(name, group, member, now, &mut found);
            found.extend(member.shard_progress.iter().filter_map(|reported| {
                // The report can be older than the commit that passed its record.
                let (shard, stuck) = (reported.shard.shard_index, reported.stuck.as_ref()?);
                let read = views.get(&shard).and_then(|view| group.seen_in(view));
                let passed =
                    read.is_some_and(|read| read.next_unread.is_none_or(|next| next > stuck.record_id));
                (!passed).then(|| stuck_record((name, group_name), shard, &member.member_id, stuck))
            }));
        }
        found.extend(barrier(stream, group, views));
        status.obstacles = found;
        Ok(status)
    }

    /// Adds the obstacles that a silent or slow member causes.
    fn member_obstacles(
        &self,
        stream: &StreamName,
        group: &Group,
        status: &MemberStatus,
        now: Duration,
        found: &mut Vec<Obstacle>,
    ) {
        let id = &status.member_id;
        let Some(member) = group.members.get(id) else { return };
        let evict = format!("`rscctl group evict {stream} {} MEMBER` does that now", group.name);
        let lease_ms = group.lease_ms_of(member.process.kind);
        let due =
            Duration::from_millis(group.heartbeat_interval_ms_of(member.process.kind)) + limits::SILENT_AFTER;
        if let Some(ms) =
            status.last_heard_ms_ago.filter(|&ms| Duration::from_millis(ms) > due && !member.held.is_empty())
        {
            let shards = Vec::from_iter(member.held.iter().copied());
            let message = format!(
                "member {id:?} holds {} and has been silent for {} s. It is removed after {} s; {evict}",
                listed(&shards),
                ms / 1000,
                lease_ms / 1000
            );
            found.push(obstacle(ObstacleKind::SilentMember, shards, Some(id), message));
        }
        if let Some(deadline) = self.leases.revoke_deadline(&(stream.clone(), group.name.clone(), id.clone()))
            && now + Duration::from_millis(group.rebalance_timeout_ms_of(member.process.kind))
                >= deadline + limits::BLOCKED_AFTER
        {
            let shards = Vec::from_iter(member.revoking.keys().copied());
            let left = deadline.saturating_sub(now).as_secs();
            let message = format!(
                "member {id:?} has not let go of {}. It is fenced in {left} s; {evict}",
                listed(&shards)
            );
            found.push(obstacle(ObstacleKind::RevokeBlocked, shards, Some(id), message));
        }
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
        let grant = group.grants.get(&shard);
        if grant.is_some_and(|grant| grant.generation.is_none()) {
            return Err(Rejection::Invalid(format!(
                "the owner of shard {shard} reads with XREADGROUP and would not learn of the skip; pause the group first"
            )));
        }
        let heard =
            grant.and_then(|grant| self.leases.heard(&(stream.clone(), name.clone(), grant.holder.clone())));
        let stuck = heard.and_then(|(_, report)| report.progress.get(&shard)?.stuck.as_ref());
        let stuck = stuck.filter(|stuck| stuck.record_id == body.record_id);
        let texts = [body.reason.as_deref(), stuck.and_then(|stuck| stuck.error.as_deref())];
        let reason = DeadLetterReason {
            cause: LetterCause::Operator,
            attempts: stuck.map_or(0, |stuck| stuck.attempts),
            error: Vec::from_iter(texts.into_iter().flatten()).join("; "),
        };
        Ok(Skip { of, id: body.record_id, reason, vacant_at: grant.is_none().then(|| group.epoch_of(shard)) })
    }
}

fn obstacle(
    kind: ObstacleKind,
    shards: Vec<ShardIndex>,
    member: Option<&MemberId>,
    message: String,
) -> Obstacle {
    Obstacle { kind, shards, member_id: member.cloned(), record: None, message }
}

fn stuck_record(
    (stream, group): (&StreamName, &GroupName),
    shard: ShardIndex,
    member: &MemberId,
    stuck: &StuckRecord,
) -> Obstacle {
    let StuckRecord { record_id, key, attempts, for_ms, error, .. } = stuck;
    let key = key.as_ref().map(|key| format!(" (key {key:?})")).unwrap_or_default();
    let how = error
        .as_ref()
        .map_or("its handler has not returned".into(), |error| format!("its last error was {error:?}"));
    let message = format!(
        "record {record_id}{key} has held shard {shard} for {} s, at attempt {attempts} of member {member:?}: {how}. \
         Fix the handler, or give the record up with `rscctl group skip {stream} {group} --shard {shard}`",
        for_ms / 1000
    );
    Obstacle {
        record: Some(stuck.clone()),
        ..obstacle(ObstacleKind::StuckRecord, vec![shard], Some(member), message)
    }
}

fn barrier(stream: &Stream, group: &Group, views: &BTreeMap<ShardIndex, ShardView>) -> Option<Obstacle> {
    if group.generation >= stream.layout.published() {
        return None;
    }
    let unfinished = stream.layout.kept().filter_map(|(index, shard)| {
        let next = group.seen_in(views.get(&index)?)?.next_unread?;
        (next <= shard.cut(group.generation)?).then_some(index)
    });
    let shards = Vec::from_iter(unfinished);
    let (now, next) = (group.generation, group.generation.next());
    let message =
        format!("generation {next} waits until generation {now} is read to its end in {}", listed(&shards));
    (!shards.is_empty()).then(|| obstacle(ObstacleKind::Barrier, shards, None, message))
}

fn listed(shards: &[ShardIndex]) -> String {
    let named = Vec::from_iter(shards.iter().take(limits::NAMED_SHARDS).map(ToString::to_string)).join(", ");
    match shards.len() {
        1 => format!("shard {named}"),
        count if count <= limits::NAMED_SHARDS => format!("shards {named}"),
        count => format!("shards {named} and {} more", count - limits::NAMED_SHARDS),
    }
}
