//! Creates and deletes streams and groups.
//!
//! A new stream or group stays hidden until Redis has it, and its create is undone if that fails. A deleted stream
//! leaves a tombstone until Redis has deleted its shards.

use rsc_protocol::{GroupName, Incarnation, StreamName};

use super::{State, Tombstone};
use crate::changes::Tx;
use crate::command::{NewGroup, NewStream};
use crate::group::Group;
use crate::layout::Layout;
use crate::outcome::{Effect, GroupSummary, StreamSummary};
use crate::rejection::Rejection;
use crate::stream::Stream;
use crate::{limits, placement};

impl State {
    pub(super) fn delete_stream(&mut self, force: bool, tx: &mut Tx) -> Result<Effect, Rejection> {
        let name = tx.changes.stream.clone();
        let stream = self.ready_stream(&name)?;
        stream.groups.values().try_for_each(|group| check_idle(&name, group, force))?;
        let summary = StreamSummary { version: tx.version, ..StreamSummary::of(stream) };
        self.remove_stream(&Rejection::UnknownStream(name), tx);
        Ok(Effect::DeleteStream(summary))
    }

    /// Checks `new`, and builds its stream if the name is free.
    pub(super) fn ensure_stream(&mut self, new: &NewStream, tx: &mut Tx) -> Result<&mut Stream, Rejection> {
        let settings = new.checked_settings()?;
        let name = tx.changes.stream.clone();
        if !self.streams.contains_key(&name) {
            if self.streams.len() + self.tombstones.len() >= limits::STREAMS {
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

    pub(super) fn create_stream(&mut self, new: &NewStream, tx: &mut Tx) -> Result<Effect, Rejection> {
        let stream = self.ensure_stream(new, tx)?;
        if stream.ready {
            return Err(Rejection::StreamExists(stream.name.clone()));
        }
        // A concurrent create cannot yet be told that the stream exists: the first create may still be undone.
        Ok(Effect::CreateStream {
            stream: StreamSummary::of(stream),
            concurrent: stream.incarnation.0 != tx.version.0,
        })
    }

    pub(super) fn create_group(
        &mut self,
        name: GroupName,
        new: NewGroup,
        new_stream: &NewStream,
        tx: &mut Tx,
    ) -> Result<Effect, Rejection> {
        new.check()?;
        let stream = self.ensure_stream(new_stream, tx)?;
        match stream.groups.get(&name) {
            Some(group) if group.ready => Err(Rejection::GroupExists(stream.name.clone(), name)),
            Some(group) => {
                Ok(Effect::CreateGroup { group: GroupSummary::of(stream, group), concurrent: true })
            }
            None if stream.groups.len() >= limits::GROUPS => Err(Rejection::Invalid(format!(
                "stream `{}` has {} groups, which is the limit; delete one first",
                stream.name,
                limits::GROUPS
            ))),
            None => {
                let group = Group::new(name.clone(), new, &stream.layout, tx);
                let summary = GroupSummary::of(stream, &group);
                stream.groups.insert(name, group);
                Ok(Effect::CreateGroup { group: summary, concurrent: false })
            }
        }
    }

    /// Removes the command's stream. Creates that still wait on it fail with `cause`.
    pub(super) fn remove_stream(&mut self, cause: &Rejection, tx: &mut Tx) {
        let Some(stream) = self.streams.remove(&tx.changes.stream) else { return };
        self.categories.remove(&stream.name);
        tx.publish_and_sync();
        if !stream.ready {
            self.undo(stream.incarnation, cause);
        }
        for group in stream.groups.values() {
            group.wake_members(tx);
            if !group.ready {
                self.undo(group.incarnation, cause);
            }
        }
        let layout = &stream.layout;
        let keys =
            layout.shards.keys().filter_map(|&index| Some((index, layout.key(index)?.clone()))).collect();
        self.tombstones
            .insert(stream.incarnation, Tombstone { name: stream.name, version: tx.version, keys });
    }

    pub(super) fn undo(&mut self, create: Incarnation, cause: &Rejection) {
        if self.undone.len() >= limits::REMEMBERED_REQUESTS {
            self.undone.pop_first();
        }
        self.undone.insert(create, cause.clone());
    }
}

impl Stream {
    pub(super) fn delete_group(
        &mut self,
        name: &GroupName,
        force: bool,
        tx: &mut Tx,
    ) -> Result<Effect, Rejection> {
        let group = self.group(name)?;
        check_idle(&self.name, group, force)?;
        group.wake_members(tx);
        let summary = GroupSummary { version: tx.version, ..GroupSummary::of(self, group) };
        self.groups.remove(name);
        tx.publish_and_sync();
        Ok(Effect::DeleteGroup(summary))
    }
}

fn check_idle(stream: &StreamName, group: &Group, force: bool) -> Result<(), Rejection> {
    if force || group.members.is_empty() {
        return Ok(());
    }
    Err(Rejection::HasMembers(stream.clone(), group.name.clone(), group.members.len()))
}
