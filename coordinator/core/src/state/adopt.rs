//! Takes over shard keys that exist in Redis, with their groups at their current positions.
//!
//! An adopted shard is never *fresh* and an adopted group has no reset, so a sync only builds the guard
//! beside what is there. An adoption is never undone, since undoing a create deletes its shards: it waits
//! for Redis, however long that takes and whoever leads.

use std::collections::BTreeSet;

use rsc_protocol::{GroupName, StreamName};

use super::State;
use crate::changes::Tx;
use crate::command::{NewGroup, NewStream};
use crate::group::Group;
use crate::group::order::Readers;
use crate::limits;
use crate::outcome::{Effect, StreamSummary};
use crate::rejection::{Rejection, check_range};
use crate::stream::Stream;

impl State {
    /// Refuses to adopt a stream that exists. Otherwise says whether its adoption has begun, so that its keys
    /// may have this cluster's guards.
    pub fn check_adoptable(&self, stream: &StreamName, request_id: &str) -> Result<bool, Rejection> {
        self.check_free(stream, None, request_id)?;
        Ok(self.requests.knows(request_id) || self.streams.get(stream).is_some_and(Stream::is_being_adopted))
    }

    pub(super) fn adopt_stream(
        &mut self,
        new: &NewStream,
        groups: BTreeSet<GroupName>,
        tx: &mut Tx,
    ) -> Result<Effect, Rejection> {
        if self.streams.contains_key(&tx.changes.stream) {
            return self.create_stream(new, tx);
        }
        check_range("the number of groups", groups.len() as u64, 0, limits::GROUPS as u64)?;
        // A group's incarnation names its dead letters, so each takes its own value of the counter.
        let incarnations = tx.version.0..;
        tx.version.0 += groups.len() as u64;
        let stream = self.ensure_stream(new, tx)?;
        stream.layout.provisioned();
        for (name, incarnation) in groups.into_iter().zip(incarnations) {
            let mut group = Group::new(name.clone(), NewGroup::EXISTING, &stream.layout, tx);
            (group.incarnation.0, group.ready, group.reset) = (incarnation, true, None);
            if tx.has_key_order() {
                // Whoever read it until now did so without guards.
                group.last_readers = Readers::Unguarded;
            }
            group.retarget(&stream.layout, tx);
            stream.groups.insert(name, group);
        }
        Ok(Effect::CreateStream { stream: StreamSummary::of(stream), concurrent: false })
    }
}
