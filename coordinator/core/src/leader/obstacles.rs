//! Why a group is not moving, in words that name the next step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::http::{GroupShards, MemberStatus, Obstacle, ObstacleKind, Progress, StuckRecord};
use rsc_protocol::shard::{GroupView, ShardView};
use rsc_protocol::{GroupOrder, MemberId, ShardIndex, Slice};

use super::Leader;
use super::planning::survey;
use crate::barrier::{Barrier, Immovable};
use crate::group::Group;
use crate::group::order::HeldKeys;
use crate::limits;
use crate::rejection::name_some;
use crate::slices::position_of;
use crate::stream::Stream;

/// One group, and Redis's views of its stream's shards.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) stream: &'a Stream,
    pub(super) group: &'a Group,
    pub(super) views: &'a BTreeMap<ShardIndex, ShardView>,
}

impl Leader {
    pub(super) fn obstacles(&self, subject: Subject, status: &GroupShards, now: Duration) -> Vec<Obstacle> {
        let Subject { stream, group, views } = subject;
        let mut found = Vec::new();
        let unseen: Vec<_> =
            status.shards.iter().map(|it| it.shard_index).filter(|it| !views.contains_key(it)).collect();
        if !unseen.is_empty() {
            let cause = self
                .stream_error(&stream.name)
                .unwrap_or_else(|| "it did not answer, or lacks the keys".into());
            let seek = if group.reset.is_some() {
                ". No shard is read until a seek has reached them all"
            } else {
                ""
            };
            let message = format!("Redis cannot serve {}: {cause}{seek}", listed(&unseen));
            found.push(obstacle(ObstacleKind::Redis, unseen, None, message));
        }
        if group.paused {
            let message = format!("the group is paused; resume it with {}", subject.command("resume", ""));
            found.push(obstacle(ObstacleKind::Paused, Vec::new(), None, message));
        }
        if group.members.is_empty() {
            let message = "the group has no member; start a consumer".into();
            found.push(obstacle(ObstacleKind::NoMembers, Vec::new(), None, message));
        }
        for member in &status.members {
            self.member_obstacles(subject, member, now, &mut found);
            found.extend(
                member.shard_progress.iter().filter_map(|it| subject.stuck_record(&member.member_id, it)),
            );
        }
        found.extend(self.idle_members(subject, now).into_iter().chain(subject.unreachable_held()));
        found.extend(subject.unrelayed_outputs().into_iter().chain(subject.unread_generation()));
        found.extend(subject.unfinished_at_barrier());
        if group.held_keys != HeldKeys::InPlace {
            let cause = self
                .stream_error(&stream.name)
                .map(|cause| format!(", which fails: {cause}"))
                .unwrap_or_default();
            let message =
                format!("no shard is read until the group's held keys have moved to their new shards{cause}");
            found.push(obstacle(ObstacleKind::Barrier, Vec::new(), None, message));
        }
        found
    }

    /// Adds the obstacles that a silent or slow member causes.
    fn member_obstacles(
        &self,
        subject: Subject,
        status: &MemberStatus,
        now: Duration,
        found: &mut Vec<Obstacle>,
    ) {
        let (group, id) = (subject.group, &status.member_id);
        let Some(member) = group.members.get(id) else { return };
        let evict = format!("{} does that now", subject.command("evict", " MEMBER"));
        let is_silent = |&ms: &u64| Duration::from_millis(ms) > group.silent_after(member);
        if let Some(ms) = status.last_heard_ms_ago.filter(is_silent).filter(|_| !member.held.is_empty()) {
            let slices = Vec::from_iter(member.held.iter().copied());
            let message = format!(
                "member {id:?} holds {} and has been silent for {} s. It is removed after {} s; {evict}",
                listed(&slices),
                ms / 1000,
                group.lease_ms_of(member.process.kind) / 1000
            );
            found.push(obstacle(ObstacleKind::SilentMember, shards_of(&slices), Some(id), message));
        }
        let key = (subject.stream.name.clone(), group.name.clone(), id.clone());
        if let Some(deadline) = self.leases.revoke_deadline(&key)
            && now + Duration::from_millis(group.rebalance_timeout_ms_of(member.process.kind))
                >= deadline + limits::BLOCKED_AFTER
        {
            let slices = Vec::from_iter(member.revoking.keys().copied());
            let left = deadline.saturating_sub(now).as_secs();
            let message = format!(
                "member {id:?} has not let go of {}. It is fenced in {left} s; {evict}",
                listed(&slices)
            );
            found.push(obstacle(ObstacleKind::RevokeBlocked, shards_of(&slices), Some(id), message));
        }
    }

    /// The backlogs that the planner would share, if the group were ordered by key.
    fn idle_members(&self, subject: Subject, now: Duration) -> Option<Obstacle> {
        if subject.group.order() == GroupOrder::Key {
            return None;
        }
        let survey = survey(&subject.stream.name, subject.group, &self.leases, now);
        let is_behind = |(backlog_ms, _): &(u64, Slice)| *backlog_ms >= limits::SHOWN_BACKLOG_MS;
        let behind = survey.slices.iter().filter_map(|slice| slice.split().filter(is_behind));
        let (shards, idle) =
            (Vec::from_iter(behind.map(|(_, half)| half.shard)), survey.idle_members().len());
        let message = format!(
            "handlers cannot keep up with {}, while {idle} member(s) have little or nothing to do. A shard has one \
             owner in a group ordered by shard; {} lets members share it",
            listed(&shards),
            subject.command("update", " --order key")
        );
        (idle > 0 && !shards.is_empty()).then(|| obstacle(ObstacleKind::IdleMembers, shards, None, message))
    }
}

impl Subject<'_> {
    fn command(self, verb: &str, arguments: &str) -> String {
        format!("`rscctl group {verb} {} {}{arguments}`", self.stream.name, self.group.name)
    }

    fn seen(&self, shard: ShardIndex) -> Option<&GroupView> {
        self.group.seen_in(self.views.get(&shard)?)
    }

    fn stuck_record(self, member: &MemberId, reported: &Progress) -> Option<Obstacle> {
        let (shard, stuck) = (reported.shard.shard_index, reported.stuck.as_ref()?);
        if stuck.output_blocked {
            return self.blocked_output(member, shard, stuck);
        }
        let slice = Slice { shard, keys: reported.keys.unwrap_or_default() };
        let (seen, by_shard) = (self.seen(shard), self.group.order() == GroupOrder::Shard);
        // The report can be older than the commit that passed its record. A held record is behind the position anyway.
        let is_passed = |seen: &GroupView| {
            seen.next_unread.is_none_or(|next| next > stuck.record_id)
                || (!seen.slices.is_empty() && position_of(seen, slice.keys) >= stuck.record_id)
        };
        // Ordered by key, a held record is an obstacle only while its handler does not return.
        let may_be_held = |seen: &GroupView| seen.held.keys > 0 && (by_shard || stuck.error.is_none());
        if seen.is_some_and(|seen| is_passed(seen) && !may_be_held(seen)) {
            return None;
        }
        let StuckRecord { record_id, key, attempts, for_ms, error, retry_in_ms, held_keys_full, .. } = stuck;
        let key = key.as_ref().map(|key| format!(" (key {key:?})")).unwrap_or_default();
        let (record, seconds) = (format!("record {record_id}{key}"), for_ms / 1000);
        let skip = self.command("skip", &format!(" --shard {shard}"));
        let (kind, mut message) = match (error, retry_in_ms) {
            (Some(error), _) if *held_keys_full && !by_shard => {
                let message = format!(
                    "{record} has held shard {slice} for {seconds} s, as there is no room to set it aside: {error:?}. List \
                     the held keys with {}, and fix their handlers or give them up with {}",
                    self.command("held", ""),
                    self.command("skip", " --key KEY --all")
                );
                (ObstacleKind::HeldKeysFull, message)
            }
            (_, Some(ms)) => {
                let message = format!(
                    "{record} holds shard {slice} for another {} s, a delay that the handler of member {member:?} \
                     asked for. Wait, or give the record up with {skip}",
                    ms.div_ceil(1000)
                );
                (ObstacleKind::DelayedRecord, message)
            }
            (error, None) => {
                let how = error.as_ref().map_or("its handler has not returned".into(), |error| {
                    format!("its last error was {error:?}")
                });
                let message = format!(
                    "{record} has held shard {slice} for {seconds} s, at attempt {attempts} of member {member:?}: {how}. \
                     Fix the handler, or give the record up with {skip}"
                );
                (ObstacleKind::StuckRecord, message)
            }
        };
        if let Some(lag) = seen.and_then(|seen| seen.lag).filter(|&lag| lag > 1 && by_shard) {
            let update = self.command("update", " --order key");
            message += &format!(
                ". {} more record(s) wait in the shard; after {update}, only its own key would",
                lag - 1
            );
        }
        Some(Obstacle { record: Some(stuck.clone()), ..obstacle(kind, vec![shard], Some(member), message) })
    }

    /// It names no record, since skipping one would not help.
    fn blocked_output(self, member: &MemberId, shard: ShardIndex, stuck: &StuckRecord) -> Option<Obstacle> {
        // The report can be older than the relay that stored them.
        if self.seen(shard).is_some_and(|seen| seen.outputs == Some(0)) {
            return None;
        }
        let message = format!(
            "member {member:?} has not been able to store the outputs of shard {shard} for {} s: {:?}. They are kept, \
             and the shard goes on once their stream takes them",
            stuck.for_ms / 1000,
            stuck.error.as_deref().unwrap_or_default()
        );
        Some(obstacle(ObstacleKind::WaitingOutputs, vec![shard], Some(member), message))
    }

    /// Outputs that no member will store as things are.
    fn unrelayed_outputs(self) -> Option<Obstacle> {
        let until = match self.group {
            group if group.paused => "the group is resumed",
            group if group.members.is_empty() => "a consumer runs",
            group if group.members.len() > group.modern => "its members use the current SDK's handlers",
            _ => return None,
        };
        let waiting = |shard: &ShardIndex| Some((*shard, self.seen(*shard)?.outputs.filter(|&it| it > 0)?));
        let (shards, counts): (Vec<_>, Vec<_>) = self.views.keys().filter_map(waiting).unzip();
        let message = format!(
            "{} committed output(s) wait beside {}, and are not stored in their streams until {until}",
            counts.iter().sum::<u64>(),
            listed(&shards)
        );
        (!shards.is_empty()).then(|| obstacle(ObstacleKind::WaitingOutputs, shards, None, message))
    }

    /// Records that were redriven for the current SDK, while the group has gone back to members that never look for them.
    fn unreachable_held(self) -> Option<Obstacle> {
        let holds = |shard: &ShardIndex| self.seen(*shard).is_some_and(|seen| seen.held.keys > 0);
        let has_old = self.group.members.len() > self.group.modern;
        let shards = Vec::from_iter(self.views.keys().copied().filter(|shard| has_old && holds(shard)));
        let message = format!(
            "redriven records wait beside {}, where only the current SDK's handlers find them. Upgrade the group's members, or \
             list the records with {}, give them up with {} and redrive them again",
            listed(&shards),
            self.command("held", ""),
            self.command("skip", " --key KEY --all")
        );
        (!shards.is_empty()).then(|| obstacle(ObstacleKind::StuckRecord, shards, None, message))
    }

    /// The shards in which the group meets `test`, if it has a later generation to go to.
    fn at_barrier(self, test: impl Fn(ShardIndex, &GroupView) -> bool) -> Option<Vec<ShardIndex>> {
        let layout = &self.stream.layout;
        let kept =
            layout.kept().map(|(index, _)| index).filter(|_| self.group.generation < layout.published());
        let shards =
            Vec::from_iter(kept.filter(|&index| self.seen(index).is_some_and(|seen| test(index, seen))));
        (!shards.is_empty()).then_some(shards)
    }

    fn unread_generation(self) -> Option<Obstacle> {
        let (now, next) = (self.group.generation, self.group.generation.next());
        let shards = self.at_barrier(|index, seen| {
            let cut = self.stream.layout.shards.get(&index).and_then(|shard| shard.cut(now));
            seen.next_unread.zip(cut).is_some_and(|(unread, cut)| unread <= cut)
        })?;
        let message = format!(
            "generation {next} waits until generation {now} is read to its end in {}",
            listed(&shards)
        );
        Some(obstacle(ObstacleKind::Barrier, shards, None, message))
    }

    fn unfinished_at_barrier(self) -> Vec<Obstacle> {
        let barrier = Barrier::of(self.stream, self.group, self.views.values());
        let next = self.group.generation.next();
        let held = [
            (Immovable::Keyless, "held records without a key, which cannot move to another shard,"),
            (Immovable::Redriven, "redriven records"),
            (Immovable::OfStage, "held keys, which a stage cannot move while it reads the shard as a whole,"),
        ];
        let held = held.into_iter().filter_map(|(kind, what)| {
            let shards = self.at_barrier(|index, seen| barrier.immovable(index, seen) == Some(kind))?;
            let message = format!(
                "generation {next} waits until the {what} are handled in {}; list them with {}",
                listed(&shards),
                self.command("held", "")
            );
            Some((shards, message))
        });
        let outputs = self.at_barrier(|index, seen| barrier.waits_for_outputs(index, seen)).map(|shards| {
            let message =
                format!("generation {next} waits until the outputs of {} are stored", listed(&shards));
            (shards, message)
        });
        held.chain(outputs)
            .map(|(shards, message)| obstacle(ObstacleKind::Barrier, shards, None, message))
            .collect()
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

fn shards_of(slices: &[Slice]) -> Vec<ShardIndex> {
    BTreeSet::from_iter(slices.iter().map(|slice| slice.shard)).into_iter().collect()
}

/// Names shards, or slices of them.
fn listed(shards: &[impl ToString]) -> String {
    let named = name_some(shards.iter().map(ToString::to_string), shards.len(), limits::NAMED_SHARDS);
    if shards.len() == 1 { format!("shard {named}") } else { format!("shards {named}") }
}
