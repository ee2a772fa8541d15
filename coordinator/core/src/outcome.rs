//! What applying a command yields. Snapshots keep it, so that a repeated request gets the same answer.

use rsc_protocol::{
    Generation, GroupName, GroupOrder, Incarnation, KeyLayout, StreamName, StreamSettings, Version,
};
use serde::{Deserialize, Serialize};

use crate::group::Group;
use crate::stored::remote;
use crate::stream::Stream;

/// What a command did. [`State::progress`](crate::State::progress) turns it into a reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome(pub(crate) Effect);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Effect {
    Nothing,
    /// Began to create the stream or, if `concurrent`, found that another request had begun to.
    CreateStream {
        stream: StreamSummary,
        concurrent: bool,
    },
    /// The same for a group.
    CreateGroup {
        group: GroupSummary,
        concurrent: bool,
    },
    /// Changed a stream or a group in a way that Redis has once the stream is synced to `spec_version`.
    Change {
        stream: StreamName,
        group: Option<GroupName>,
        spec_version: Version,
    },
    /// Started a reshard, or found the same one under way. The id is 0 if the stream had that shard count already.
    Reshard {
        stream: StreamName,
        incarnation: Incarnation,
        id: Version,
        rollback: bool,
    },
    DeleteStream(StreamSummary),
    DeleteGroup(GroupSummary),
}

/// Enough of a stream to answer its create or its delete after it is gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StreamSummary {
    pub(crate) name: StreamName,
    pub(crate) incarnation: Incarnation,
    pub(crate) version: Version,
    pub(crate) generation: Generation,
    pub(crate) shards: u32,
    #[serde(with = "remote::KeyLayout")]
    pub(crate) layout: KeyLayout,
    #[serde(with = "remote::StreamSettings")]
    pub(crate) settings: StreamSettings,
}

impl StreamSummary {
    pub(crate) fn of(stream: &Stream) -> Self {
        Self {
            name: stream.name.clone(),
            incarnation: stream.incarnation,
            version: stream.version,
            generation: stream.layout.published(),
            shards: stream.layout.count(),
            layout: stream.layout.kind,
            settings: stream.settings,
        }
    }
}

/// Enough of a group to answer its create or its delete after it is gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupSummary {
    pub(crate) stream: StreamName,
    pub(crate) name: GroupName,
    pub(crate) incarnation: Incarnation,
    pub(crate) version: Version,
    pub(crate) generation: Generation,
    pub(crate) epoch: u64,
    pub(crate) shards: u32,
    pub(crate) lease_ms: u64,
    #[serde(default, with = "remote::GroupOrder")]
    pub(crate) order: GroupOrder,
}

impl GroupSummary {
    pub(crate) fn of(stream: &Stream, group: &Group) -> Self {
        Self {
            stream: stream.name.clone(),
            name: group.name.clone(),
            incarnation: group.incarnation,
            version: group.version,
            generation: group.generation,
            epoch: group.epoch,
            shards: stream.layout.count(),
            lease_ms: group.lease_ms,
            order: group.order(),
        }
    }
}
