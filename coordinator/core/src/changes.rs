//! What one command changed, so that whoever waits on the state wakes only for its own part.

use std::collections::BTreeSet;
use std::fmt;

use rsc_protocol::http::{AutoscaleDecision, MigrationState};
use rsc_protocol::{GroupName, MemberId, ShardIndex, StreamName, Version};

use crate::limits;

/// What one command changed. A command concerns one stream.
#[derive(Debug, Clone, PartialEq)]
pub struct Changes {
    /// That stream.
    pub stream: StreamName,
    /// Its version rose, or it was deleted.
    pub routing: bool,
    /// The members that joined, are gone, or have a new assignment.
    pub members: BTreeSet<(GroupName, MemberId)>,
    /// What an operator would want in the log.
    pub events: Vec<Event>,
    /// Every shard must be synced.
    pub(crate) all_shards: bool,
    /// These shards must be synced.
    pub(crate) shards: BTreeSet<ShardIndex>,
    /// More than members and grants changed, so the reconciler looks at the stream again.
    pub(crate) review: bool,
}

impl Changes {
    /// Whether the command changed nothing.
    pub fn is_empty(&self) -> bool {
        !(self.routing || self.all_shards || self.review) && self.members.is_empty() && self.shards.is_empty()
    }
}

/// The transaction of one command: its version, and what it has changed so far.
pub(crate) struct Tx {
    /// The next value of the cluster-wide counter. The state takes it only if something changes.
    pub(crate) version: Version,
    pub(crate) at_ms: i64,
    /// The format that the cluster has switched to.
    format: u32,
    pub(crate) changes: Changes,
}

impl Tx {
    pub(crate) fn new(version: Version, at_ms: i64, format: u32, stream: StreamName) -> Self {
        let changes = Changes {
            stream,
            routing: false,
            members: BTreeSet::new(),
            events: Vec::new(),
            all_shards: false,
            shards: BTreeSet::new(),
            review: false,
        };
        Self { version, at_ms, format, changes }
    }

    /// Whether the state may have the fields that groups ordered by key need.
    pub(crate) fn has_key_order(&self) -> bool {
        self.format >= limits::KEY_ORDER_FORMAT
    }

    /// Notes a change that both clients and every shard's guard must learn of.
    pub(crate) fn publish_and_sync(&mut self) {
        self.changes.routing = true;
        self.changes.all_shards = true;
        self.changes.review = true;
    }
}

/// Something that happened to a stream.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Event {
    /// A member's shards were taken from it.
    Fenced { group: GroupName, member: MemberId, cause: FenceCause },
    /// A reshard reached a state.
    Reshard { id: Version, from: u32, to: u32, state: MigrationState },
    /// A create or a reshard was given up.
    Undone { cause: String },
    /// Redis lost data.
    Loss { cause: String },
    /// A group ordered by shard has slices or held keys in Redis, after a restore or a failover.
    SlicesFound { group: GroupName },
    /// The autoscaler started a reshard, advised one, or held back.
    Autoscale(AutoscaleDecision),
}

/// Why a member's shards were taken from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FenceCause {
    /// Its lease ended, or its process died.
    Expired,
    /// It did not give a shard up within the rebalance timeout.
    RebalanceTimeout,
    /// An operator removed it.
    Evicted,
    /// A newer process took its id.
    Superseded,
    /// It reads Redis itself, and a shard was found to hold packed batches.
    Batches,
    /// It does not know slices, and a shard was found to have some.
    Slices,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fenced { group, member, cause } => {
                let cause = match cause {
                    FenceCause::Expired => "it stopped sending heartbeats",
                    FenceCause::RebalanceTimeout => "it did not give a shard up in time",
                    FenceCause::Evicted => "it was evicted",
                    FenceCause::Superseded => "a newer process took its id",
                    FenceCause::Batches => "it reads Redis itself, and a shard holds packed batches",
                    FenceCause::Slices => "it does not know slices and held keys, and a shard has some",
                };
                write!(f, "member {member:?} of group `{group}` was fenced: {cause}")
            }
            Self::Reshard { id, from, to, state } => {
                write!(f, "reshard {id} from {from} to {to} shards: {state:?}")
            }
            Self::Autoscale(AutoscaleDecision {
                verdict, from_shard_count, to_shard_count, message, ..
            }) => {
                write!(
                    f,
                    "autoscale from {from_shard_count} to {to_shard_count} shards: {verdict:?}: {message}"
                )
            }
            Self::Undone { cause } => write!(f, "a change was undone: {cause}"),
            Self::Loss { cause } => write!(f, "Redis lost data: {cause}"),
            Self::SlicesFound { group } => write!(
                f,
                "group `{group}` is ordered by shard, and Redis has slices or held keys of it; if it should be \
                 ordered by key, set that with `rscctl group update`"
            ),
        }
    }
}
