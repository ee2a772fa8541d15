//! The replicated metadata, and the one function that changes it.
//!
//! A command either is rejected and changes nothing, or takes full effect under one new version (checkpoints
//! need none). No input makes it panic:
//! a panic here would stop every replica, and again at each restart.

mod adopt;
mod category;
mod invariants;
mod layout;
mod losses;
mod progress;
mod requests;
mod reshard;
mod restore;
mod stream;
mod views;

use std::collections::BTreeMap;

use rsc_protocol::{GroupName, Incarnation, MinReplicas, ShardIndex, ShardKey, StreamName, Version, limits};
use serde::{Deserialize, Serialize};

pub(crate) use layout::{Layout, Shard};
pub use losses::{Checkpoint, Loss};
pub use progress::{Answer, Progress};
pub(crate) use stream::Stream;
pub(crate) use views::{GroupSummary, StreamSummary};

use crate::changes::Tx;
use crate::command::{Did, check_text};
use crate::group::Group;
use crate::{
    Changes, Command, Event, FenceCause, Finding, NewGroup, NewStream, Op, Outcome, Rejection, placement,
    tuning,
};

/// All metadata of a cluster. A snapshot [stores](crate::stored) it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The cluster-wide counter.
    version: Version,
    pub(crate) streams: BTreeMap<StreamName, Stream>,
    /// Deleted streams whose shards Redis may still have. Their names are free.
    pub(crate) graves: BTreeMap<Incarnation, Grave>,
    /// Why the latest undone creates failed.
    undone: BTreeMap<Incarnation, Rejection>,
    /// Balanced keys chosen so far.
    placed: u64,
    losses: Vec<Loss>,
    requests: requests::Requests,
    #[serde(default)]
    pub(crate) categories: BTreeMap<StreamName, category::Category>,
    /// None until the first switch of format.
    #[serde(default)]
    format: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grave {
    pub(crate) name: StreamName,
    pub(crate) version: Version,
    pub(crate) keys: BTreeMap<ShardIndex, ShardKey>,
}

impl State {
    /// The version of the last change.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The format that the cluster has switched to.
    pub fn format(&self) -> u32 {
        self.format.unwrap_or(1)
    }

    /// Switches to `format`, unless the cluster is there or further already.
    pub fn switch(&mut self, format: u32) {
        if format > self.format() {
            self.format = Some(format);
        }
    }

    /// Applies the next command of the log.
    pub fn apply(&mut self, command: Command) -> (Result<Outcome, Rejection>, Changes) {
        let Command { at_ms, request_id, op } = command;
        let mut tx = Tx::new(Version(self.version.0 + 1), at_ms, op.stream().clone());
        if op.format() > self.format() {
            // Not remembered, since a snapshot of this format cannot hold it.
            let early = format!("the cluster has not switched to format {}", op.format());
            return (Err(Rejection::Invalid(early)), tx.changes);
        }
        let request = request_id.and_then(|id| Some((id, op.as_asked()?)));
        if let Some((id, asked)) = &request {
            if let Err(rejection) = check_text("the request id", id, limits::TEXT_BYTES) {
                return (Err(rejection), tx.changes);
            }
            if let Some(first) = self.requests.first_result(id, asked) {
                return (first.clone(), tx.changes);
            }
        }
        let result = self.run(op, &mut tx).map(Outcome);
        if !tx.changes.is_empty() {
            self.version = tx.version;
            if let Some(stream) = self.streams.get_mut(&tx.changes.stream) {
                stream.finish(&mut tx);
            }
        }
        if let Some((id, asked)) = request {
            self.requests.remember(id, asked, result.clone());
        }
        (result, tx.changes)
    }

    /// Refuses a create whose name is taken, unless its own earlier try may be what took it.
    pub fn check_free(
        &self,
        stream: &StreamName,
        group: Option<&GroupName>,
        request_id: &str,
    ) -> Result<(), Rejection> {
        if self.requests.knows(request_id) || self.live_with(stream, group).is_err() {
            return Ok(());
        }
        Err(match group {
            Some(group) => Rejection::GroupExists(stream.clone(), group.clone()),
            None => Rejection::StreamExists(stream.clone()),
        })
    }

    pub(crate) fn live(&self, name: &StreamName) -> Result<&Stream, Rejection> {
        self.streams.get(name).filter(|it| it.live).ok_or_else(|| Rejection::UnknownStream(name.clone()))
    }

    /// A live stream, which must have `group` if the route named one.
    fn live_with(&self, name: &StreamName, group: Option<&GroupName>) -> Result<&Stream, Rejection> {
        let stream = self.live(name)?;
        group.map(|group| stream.group(group)).transpose()?;
        Ok(stream)
    }

    fn run(&mut self, op: Op, tx: &mut Tx) -> Result<Did, Rejection> {
        self.check_group_shards(&op)?;
        let name = op.stream().clone();
        let stream = self.streams.get_mut(&name).filter(|it| it.live);
        let stream = stream.ok_or_else(|| Rejection::UnknownStream(name.clone()));
        let changed = |group, stamp| Ok(Did::Change { stream: name.clone(), group, stamp });
        match op {
            Op::CreateStream { new, .. } => self.create_stream(&new, tx),
            Op::CreateGroup { group, new, new_stream, .. } => self.create_group(group, new, &new_stream, tx),
            Op::UpdateStream { settings, .. } => {
                let stream = stream?;
                let settings = settings.over(stream.settings)?;
                if settings == stream.settings {
                    return changed(None, stream.stamp);
                }
                stream.settings = settings;
                tx.restamp();
                changed(None, tx.version)
            }
            Op::DeleteStream { force, .. } => {
                self.check_not_feed(&name)?;
                self.delete_stream(force, tx)
            }
            Op::Scale { group, shards, slots, .. } => {
                let stream = stream?;
                group.map(|group| stream.group(&group)).transpose()?;
                let id = stream.scale(shards, &slots, &mut self.placed, tx)?;
                Ok(Did::Reshard { stream: name, incarnation: stream.incarnation, id, rollback: false })
            }
            Op::Rollback { group, resharding_id, .. } => {
                let stream = stream?;
                group.map(|group| stream.group(&group)).transpose()?;
                let id = stream.roll_back(&resharding_id, tx)?;
                Ok(Did::Reshard { stream: name, incarnation: stream.incarnation, id, rollback: true })
            }
            Op::DeleteGroup { group, force, .. } => {
                let stream = stream?;
                let doomed = stream.group(&group)?;
                check_idle(&name, doomed, force)?;
                doomed.dissolve(tx);
                let summary = GroupSummary { version: tx.version, ..GroupSummary::of(stream, doomed) };
                stream.groups.remove(&group);
                tx.restamp();
                Ok(Did::DeleteGroup(summary))
            }
            Op::Seek { group, to, .. } => {
                let (sought, layout) = stream?.group_mut(&group)?;
                sought.seek(to, layout, tx);
                changed(Some(group), tx.version)
            }
            Op::SetPaused { group, paused, .. } => {
                stream?.group_mut(&group)?.0.set_paused(paused, tx);
                changed(Some(group), Version(0))
            }
            Op::Evict { group, member, .. } => {
                let (from, _) = stream?.group_mut(&group)?;
                if !from.members.contains_key(&member) {
                    return Err(Rejection::UnknownMember(name, group, member));
                }
                from.expel(&[member], FenceCause::Evicted, tx);
                changed(Some(group), Version(0))
            }
            Op::Heartbeat { group, beat, .. } => {
                let (joined, layout) = stream?.group_mut(&group)?;
                if beat.group_incarnation.is_some_and(|meant| meant != joined.incarnation) {
                    return Err(Rejection::Recreated(name, group));
                }
                joined.heartbeat(beat, layout, tx);
                Ok(Did::Nothing)
            }
            Op::Expire { group, members, .. } => {
                let (group, _) = stream?.group_mut(&group)?;
                let current =
                    |(id, joined): &(_, _)| group.members.get(id).is_some_and(|it| it.joined == *joined);
                let expired: Vec<_> = members.into_iter().filter(current).map(|(id, _)| id).collect();
                group.expel(&expired, FenceCause::Expired, tx);
                Ok(Did::Nothing)
            }
            Op::Overrun { group, member, revoked, .. } => {
                stream?.group_mut(&group)?.0.overrun(&member, revoked, tx);
                Ok(Did::Nothing)
            }
            Op::Found { incarnation, finding, .. } => {
                self.learn(incarnation, finding, tx);
                Ok(Did::Nothing)
            }
            Op::CreateCategory { new, buckets, .. } => self.create_category(&new, buckets, tx),
            Op::ConfirmCategory { feed, .. } => self.confirm_category(feed, tx),
            Op::AuditCategory { feed, heads, lost, .. } => Ok(self.audit_category(feed, heads, lost, tx)),
            Op::DeleteCategory { force, .. } => self.delete_category(force, tx),
            Op::AdoptStream { new, groups, .. } => self.adopt_stream(&new, groups, tx),
        }
    }

    /// Refuses a change that would take a stream's shards times its groups past the limit, or further past it.
    /// Earlier formats had no such limit, and their logs must replay as they were first applied.
    fn check_group_shards(&self, op: &Op) -> Result<(), Rejection> {
        let (shards, groups) = match (op, self.streams.get(op.stream())) {
            _ if self.format() < 3 => return Ok(()),
            (Op::CreateGroup { group, .. }, Some(stream)) if !stream.groups.contains_key(group) => {
                let target = stream.reshard.as_ref().map_or(0, |reshard| reshard.to);
                (stream.layout.count().max(target), stream.groups.len() + 1)
            }
            (Op::Scale { shards, .. }, Some(stream)) if *shards > stream.layout.count() => {
                (*shards, stream.groups.len())
            }
            (Op::AdoptStream { new, groups, .. }, None) => (new.shards, groups.len()),
            _ => return Ok(()),
        };
        if shards > limits::SHARDS || (shards as usize).saturating_mul(groups) <= limits::GROUP_SHARDS {
            return Ok(());
        }
        Err(Rejection::Invalid(format!(
            "stream `{}` would have {groups} groups on {shards} shards, and groups times shards is limited to {}; \
             delete a group, or use fewer shards",
            op.stream(),
            limits::GROUP_SHARDS
        )))
    }

    fn delete_stream(&mut self, force: bool, tx: &mut Tx) -> Result<Did, Rejection> {
        let name = tx.changes.stream.clone();
        let stream = self.live(&name)?;
        stream.groups.values().try_for_each(|group| check_idle(&name, group, force))?;
        let summary = StreamSummary { version: tx.version, ..StreamSummary::of(stream) };
        self.bury(&Rejection::UnknownStream(name), tx);
        Ok(Did::DeleteStream(summary))
    }

    /// Checks `new`, and builds its stream if the name is free.
    fn ensure_stream(&mut self, new: &NewStream, tx: &mut Tx) -> Result<&mut Stream, Rejection> {
        let settings = new.checked_settings()?;
        let name = tx.changes.stream.clone();
        if !self.streams.contains_key(&name) {
            if self.streams.len() + self.graves.len() >= limits::STREAMS {
                return Err(Rejection::Invalid(format!(
                    "the cluster has {} streams, counting those being deleted, which is the limit; delete one first",
                    limits::STREAMS
                )));
            }
            let keys =
                placement::new_keys(&name, new.layout, &[], new.shards, &new.redis.slots, &mut self.placed)?;
            self.streams.insert(name.clone(), Stream::new(settings, Layout::new(new.layout, keys), tx));
        }
        self.streams.get_mut(&name).ok_or(Rejection::UnknownStream(name))
    }

    fn create_stream(&mut self, new: &NewStream, tx: &mut Tx) -> Result<Did, Rejection> {
        let stream = self.ensure_stream(new, tx)?;
        if stream.live {
            return Err(Rejection::StreamExists(stream.name.clone()));
        }
        // A rival cannot yet be told that the stream exists: the first create may still be undone.
        Ok(Did::CreateStream {
            stream: StreamSummary::of(stream),
            rival: stream.incarnation.0 != tx.version.0,
        })
    }

    fn create_group(
        &mut self,
        name: GroupName,
        new: NewGroup,
        new_stream: &NewStream,
        tx: &mut Tx,
    ) -> Result<Did, Rejection> {
        new.check()?;
        let stream = self.ensure_stream(new_stream, tx)?;
        match stream.groups.get(&name) {
            Some(group) if group.live => Err(Rejection::GroupExists(stream.name.clone(), name)),
            Some(group) => Ok(Did::CreateGroup { group: GroupSummary::of(stream, group), rival: true }),
            None if stream.groups.len() >= limits::GROUPS => Err(Rejection::Invalid(format!(
                "stream `{}` has {} groups, which is the limit; delete one first",
                stream.name,
                limits::GROUPS
            ))),
            None => {
                let group = Group::new(name.clone(), new, &stream.layout, tx);
                let summary = GroupSummary::of(stream, &group);
                stream.groups.insert(name, group);
                Ok(Did::CreateGroup { group: summary, rival: false })
            }
        }
    }

    /// Removes the command's stream. Creates that still wait on it fail with `cause`.
    fn bury(&mut self, cause: &Rejection, tx: &mut Tx) {
        let Some(stream) = self.streams.remove(&tx.changes.stream) else { return };
        self.forget_category(&stream.name);
        tx.restamp();
        if !stream.live {
            self.undo(stream.incarnation, cause);
        }
        for group in stream.groups.values() {
            group.dissolve(tx);
            if !group.live {
                self.undo(group.incarnation, cause);
            }
        }
        let layout = &stream.layout;
        let keys =
            layout.shards.keys().filter_map(|&index| Some((index, layout.key(index)?.clone()))).collect();
        self.graves.insert(stream.incarnation, Grave { name: stream.name, version: tx.version, keys });
    }

    fn undo(&mut self, create: Incarnation, cause: &Rejection) {
        if self.undone.len() >= tuning::REMEMBERED_REQUESTS {
            self.undone.pop_first();
        }
        self.undone.insert(create, cause.clone());
    }

    /// The streams whose `minReplicas` is `auto` and still 0.
    pub fn awaiting_replicas(&self) -> impl Iterator<Item = (StreamName, Incarnation)> {
        let waiting = self.streams.iter().filter(|(_, it)| it.settings.replicas() == MinReplicas::AUTO);
        waiting.map(|(name, stream)| (name.clone(), stream.incarnation))
    }

    fn learn(&mut self, incarnation: Incarnation, finding: Finding, tx: &mut Tx) {
        let stream = self.streams.get_mut(&tx.changes.stream).filter(|it| it.incarnation == incarnation);
        match (finding, stream) {
            (Finding::Loss { number, cause }, _) => self.record_loss(number, cause, tx),
            (Finding::LossyShards { number, shards }, _) => {
                self.record_lossy_shards((number, incarnation), &shards, tx)
            }
            (Finding::Checkpoints(all), _) => self.record_checkpoints(&all),
            (Finding::Purged, _) => tx.changes.review = self.graves.remove(&incarnation).is_some(),
            (_, None) => {}
            (Finding::Synced { stamp, cuts }, Some(stream)) => stream.confirm(stamp, &cuts, tx),
            (Finding::Replicated, Some(stream)) => {
                if stream.settings.replicas() == MinReplicas::AUTO {
                    stream.settings.min_replicas = 1;
                    tx.restamp();
                }
            }
            (Finding::Rewound(shards), Some(stream)) => {
                for group in stream.groups.values_mut().filter(|group| group.unguarded > 0) {
                    shards.iter().for_each(|(&shard, &synced)| group.confirm_grant(shard, synced, tx));
                }
            }
            (Finding::Stranded { group, shard, epoch }, Some(stream)) => {
                if let Some(group) = stream.groups.get_mut(&group) {
                    group.rewind(shard, epoch, tx);
                }
            }
            (Finding::Failed { since, occupied, cause }, Some(stream)) => {
                if !stream.awaited().any(|awaited| awaited == since) {
                    return;
                }
                tx.changes.events.push(Event::Undone { cause: cause.clone() });
                if stream.reshard.as_ref().is_some_and(|reshard| reshard.since == since) {
                    return stream.give_up(Some(cause), tx);
                }
                let fail = if occupied { Rejection::KeyTaken } else { Rejection::RedisFailed };
                let cause = fail(stream.name.clone(), cause);
                if !stream.live && incarnation.0 == since.0 {
                    return self.bury(&cause, tx);
                }
                stream.groups.retain(|_, group| group.incarnation.0 != since.0);
                tx.restamp();
                self.undo(Incarnation(since.0), &cause);
            }
            (Finding::Read { group, reset, from, to, stragglers }, Some(stream)) => {
                if let Ok((group, layout)) = stream.group_mut(&group)
                    && (group.reset_at, group.reset, group.generation) == (reset, None, from)
                    && (from..=layout.published()).contains(&to)
                {
                    group.pass(to, stragglers, layout, tx);
                }
            }
            (Finding::Trimmed(generation), Some(stream)) => stream.prune(generation, tx),
            (Finding::Unused { generation, shards }, Some(stream)) => {
                if generation == stream.layout.published() {
                    stream.retire(&stream.unused() & &shards, tx);
                }
            }
            (Finding::Retired(results), Some(stream)) => stream.finish_retiring(results, tx),
        }
    }
}

fn check_idle(stream: &StreamName, group: &Group, force: bool) -> Result<(), Rejection> {
    if force || group.members.is_empty() {
        return Ok(());
    }
    Err(Rejection::HasMembers(stream.clone(), group.name.clone(), group.members.len()))
}
