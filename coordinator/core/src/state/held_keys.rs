//! Where a held key is, and how a dead letter gets back to its group.

use rsc_protocol::shard::Redrive;
use rsc_protocol::{GroupName, Record, ShardIndex, StreamName};

use super::State;
use crate::group::Group;
use crate::group::order::{HeldKeys, Readers};
use crate::limits;
use crate::rejection::{Rejection, name_some};
use crate::stream::Stream;

/// How to redrive a dead letter.
#[derive(Debug, Clone, PartialEq)]
pub enum RedriveRoute {
    /// Set it aside for its group alone. If the shard finds the request stale, ask again.
    Hold(Redrive),
    /// The group is between two generations, or in a seek. Ask again shortly.
    Wait,
    /// Append it to the stream, marked for its group.
    Append,
}

impl State {
    /// Whether a key that the group holds may be in two shards, or in another than its generation routes it to.
    pub fn is_moving_held_keys(&self, stream: &StreamName, group: &GroupName) -> bool {
        self.ready_group(stream, group).is_ok_and(|(_, group)| group.held_keys != HeldKeys::InPlace)
    }

    /// How to redrive `record`, a dead letter in shard `from`, so that no other group gets it.
    pub fn redrive_route(
        &self,
        stream: &StreamName,
        group: &GroupName,
        from: ShardIndex,
        record: &Record,
    ) -> Result<RedriveRoute, Rejection> {
        let (stream, group) = self.ready_group(stream, group)?;
        let is_moved = group.may_have_slices();
        let is_current = group.generation == stream.layout.published();
        let is_open = is_current && stream.reshard.as_ref().is_none_or(|reshard| !reshard.sealing);
        let can_hold = is_moved || (is_open && group.readers() == Readers::Modern);
        if !can_hold {
            return check_append(stream, group).map(|()| RedriveRoute::Append);
        } else if group.held_keys != HeldKeys::InPlace || group.reset.is_some() {
            return Ok(RedriveRoute::Wait);
        }
        let shard = match &record.key {
            Some(key) => stream.holder_of(group.generation, key),
            None if group.target.has(from) => Some(from),
            None => group.target.shards().next(),
        };
        match shard.and_then(|shard| Some((shard, stream.group_ref(group, shard)?))) {
            Some((shard, of)) => {
                let (generation, version, record) = (group.generation, group.version, record.clone());
                Ok(RedriveRoute::Hold(Redrive { of, shard, generation, version, is_moved, record }))
            }
            None if !is_current => Ok(RedriveRoute::Wait),
            None => Err(Rejection::Invalid(format!(
                "stream `{0}` has no shard to redrive to; add one with `rscctl stream scale {0} --shards N`",
                stream.name
            ))),
        }
    }
}

/// Refuses to append a copy that another group would take for a new record.
fn check_append(stream: &Stream, group: &Group) -> Result<(), Rejection> {
    let exposed =
        stream.groups.values().filter(|it| it.name != group.name && it.readers() == Readers::Unguarded);
    let names = Vec::from_iter(exposed.map(|it| format!("`{}`", it.name)));
    if names.is_empty() {
        return Ok(());
    }
    let (why, remedy) = match group.readers() {
        Readers::Modern => ("it has not finished a reshard", "try again once it has"),
        _ => (
            "it is not read with the current SDK's handlers",
            "consume it with those or with `rscctl consume` first",
        ),
    };
    let total = names.len();
    Err(Rejection::Invalid(format!(
        "a redrive for group `{}` must be appended to the stream, since {why}. The copy would also reach {}, whose \
         members read Redis themselves; {remedy}",
        group.name,
        name_some(names.into_iter(), total, limits::NAMED_MEMBERS)
    )))
}
