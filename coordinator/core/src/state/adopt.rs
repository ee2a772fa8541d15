//! Takes over shard keys that exist in Redis, with their groups where they stand.
//!
//! An adopted shard is never *fresh* and an adopted group has no reset, so a sync only builds the guard
//! beside what is there. An adoption is never undone, since undoing a create deletes its shards: it waits
//! for Redis, however long and under whichever leader.

use std::collections::BTreeSet;

use rsc_protocol::http::{Adopt, Create};
use rsc_protocol::{GroupName, KeyLayout, StartFrom, StreamName, StreamSettings, limits};

use super::{State, Stream, StreamSummary};
use crate::changes::Tx;
use crate::command::Did;
use crate::group::Group;
use crate::rejection::check_range;
use crate::{Deployment, NewGroup, NewStream, Rejection, tuning};

impl NewStream {
    /// The stream that `body` makes of `shards` existing keys, and its settings. It trims only as far as
    /// `body` asks: its history was written under no promise of ours to delete it.
    pub fn adopted(
        body: &Adopt,
        shards: u32,
        redis: Deployment,
    ) -> Result<(Self, StreamSettings), Rejection> {
        check_range("shardCount", shards.into(), 1, limits::SHARDS.into())?;
        let create = Create {
            initial_shard_count: Some(shards),
            key_layout: Some(KeyLayout::Plain),
            keep: body.keep.or(Some(tuning::MAX_SETTING)),
            retention_ms: body.retention_ms.or(Some(tuning::MAX_SETTING)),
            max_len: body.max_len,
            overflow: body.overflow,
            min_replicas: body.min_replicas,
            min_replicas_auto: body.min_replicas_auto,
            requested_by: body.requested_by.clone(),
            reason: body.reason.clone(),
            ..Create::default()
        };
        let new = Self::from_body(&create, redis)?;
        let settings = new.checked_settings()?;
        Ok((new, settings))
    }
}

impl Stream {
    /// Whether it was adopted, and Redis does not have all its guards yet.
    pub(crate) fn is_being_adopted(&self) -> bool {
        !self.live && self.layout.shards.values().all(|shard| !shard.fresh)
    }
}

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
    ) -> Result<Did, Rejection> {
        if self.streams.contains_key(&tx.changes.stream) {
            return self.create_stream(new, tx);
        }
        check_range("the number of groups", groups.len() as u64, 0, limits::GROUPS as u64)?;
        // A group's incarnation names its dead letters, so each takes a reading of the counter for itself.
        let incarnations = tx.version.0..;
        tx.version.0 += groups.len() as u64;
        let stream = self.ensure_stream(new, tx)?;
        stream.layout.provisioned();
        let defaults = NewGroup {
            start_from: StartFrom::Earliest,
            lease_ms: tuning::DEFAULT_LEASE_MS,
            rebalance_timeout_ms: tuning::DEFAULT_REBALANCE_TIMEOUT_MS,
        };
        for (name, incarnation) in groups.into_iter().zip(incarnations) {
            let mut group = Group::new(name.clone(), defaults, &stream.layout, tx);
            (group.incarnation.0, group.live, group.reset) = (incarnation, true, None);
            group.retarget(&stream.layout, tx);
            stream.groups.insert(name, group);
        }
        Ok(Did::CreateStream { stream: StreamSummary::of(stream), rival: false })
    }
}
