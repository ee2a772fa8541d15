//! The replicated metadata.
//!
//! This file has its types and the common lookups. `apply` has the one function that changes it, and `views` and
//! `progress` turn it into HTTP replies.

mod adopt;
mod apply;
mod category;
mod findings;
pub(crate) mod held_keys;
mod invariants;
mod lifecycle;
pub(crate) mod progress;
mod restore;
mod upgrade;
mod views;

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::{
    GroupName, Incarnation, MemberId, MinReplicas, ShardIndex, ShardKey, StreamName, Version,
};
use serde::{Deserialize, Serialize};

use crate::dedup::Requests;
use crate::group::Group;
use crate::rejection::Rejection;
use crate::stream::Stream;

/// All metadata of a cluster. A snapshot [stores](crate::stored) it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The cluster-wide counter.
    version: Version,
    pub(crate) streams: BTreeMap<StreamName, Stream>,
    /// Deleted streams. A new stream may take one's name at once.
    pub(crate) tombstones: BTreeMap<Incarnation, Tombstone>,
    /// The causes of the latest creates that were undone.
    undone: BTreeMap<Incarnation, Rejection>,
    /// How many keys of the `balanced` layout were chosen so far.
    placed: u64,
    losses: Vec<Loss>,
    requests: Requests,
    #[serde(default)]
    pub(crate) categories: BTreeMap<StreamName, Category>,
    /// None until the first switch of format.
    #[serde(default)]
    format: Option<u32>,
}

/// A deleted stream whose shards Redis may still have.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tombstone {
    pub(crate) name: StreamName,
    pub(crate) version: Version,
    pub(crate) keys: BTreeMap<ShardIndex, ShardKey>,
}

/// A category of the event store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Category {
    feed: Incarnation,
    buckets: u32,
    /// Whether Redis was given every bucket.
    ready: bool,
    /// What identifies the newest commit that a leader saw in each bucket that has one.
    #[serde(default)]
    heads: BTreeMap<u32, String>,
    /// The buckets that are missing from Redis, or have lost commits.
    #[serde(default)]
    lost: BTreeSet<u32>,
}

/// One incident in which Redis lost data, however many shards it hit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// It counts incidents from 1.
    pub number: u64,
    /// When it was noticed, in milliseconds since 1970.
    pub at_ms: i64,
    /// The first stream that showed it.
    pub stream: StreamName,
    /// What showed it.
    pub cause: String,
    /// The other streams that it hit.
    #[serde(default)]
    pub other_streams: BTreeSet<StreamName>,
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

    /// The latest incidents of data loss, oldest first.
    pub fn losses(&self) -> &[Loss] {
        &self.losses
    }

    pub(crate) fn loss_count(&self) -> u64 {
        self.losses.last().map_or(0, |loss| loss.number)
    }

    /// Refuses a create whose name is taken, unless its own earlier attempt may be what took it.
    pub fn check_free(
        &self,
        stream: &StreamName,
        group: Option<&GroupName>,
        request_id: &str,
    ) -> Result<(), Rejection> {
        if self.requests.knows(request_id) || self.ready_stream_with(stream, group).is_err() {
            return Ok(());
        }
        Err(match group {
            Some(group) => Rejection::GroupExists(stream.clone(), group.clone()),
            None => Rejection::StreamExists(stream.clone()),
        })
    }

    /// A stream that clients can see.
    pub(crate) fn ready_stream(&self, name: &StreamName) -> Result<&Stream, Rejection> {
        self.streams.get(name).filter(|it| it.ready).ok_or_else(|| Rejection::UnknownStream(name.clone()))
    }

    /// The same for a group.
    pub(crate) fn ready_group(
        &self,
        stream: &StreamName,
        group: &GroupName,
    ) -> Result<(&Stream, &Group), Rejection> {
        self.ready_stream(stream).and_then(|stream| Ok((stream, stream.group(group)?)))
    }

    /// A ready stream, which must have `group` if the route named one.
    fn ready_stream_with(&self, name: &StreamName, group: Option<&GroupName>) -> Result<&Stream, Rejection> {
        let stream = self.ready_stream(name)?;
        group.map(|group| stream.group(group)).transpose()?;
        Ok(stream)
    }

    /// A group's epoch, if the group exists.
    pub fn group_epoch(&self, stream: &StreamName, group: &GroupName) -> Option<u64> {
        Some(self.ready_group(stream, group).ok()?.1.epoch)
    }

    /// Whether the group exists and has this member.
    pub fn has_member(&self, stream: &StreamName, group: &GroupName, member: &MemberId) -> bool {
        let group = self.streams.get(stream).and_then(|stream| stream.groups.get(group));
        group.is_some_and(|group| group.members.contains_key(member))
    }

    /// Whether a member has a slice to give up, or a grant that waits for Redis.
    pub fn is_moving(&self, stream: &StreamName, group: &GroupName, member: &MemberId) -> bool {
        let Ok((_, group)) = self.ready_group(stream, group) else {
            return false;
        };
        group.members.get(member).is_some_and(|member| {
            !member.revoking.is_empty() || member.held.iter().any(|slice| group.is_unconfirmed(slice))
        })
    }

    /// The streams whose `minReplicas` is `auto` and still 0.
    pub fn awaiting_replicas(&self) -> impl Iterator<Item = (StreamName, Incarnation)> {
        let waiting = self.streams.iter().filter(|(_, it)| it.settings.replicas() == MinReplicas::AUTO);
        waiting.map(|(name, stream)| (name.clone(), stream.incarnation))
    }
}
