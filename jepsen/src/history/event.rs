//! What a history is made of. This is a stored format: add variants and defaulted fields, change nothing.

use rsc::EntryId;
use rsc_protocol::{KeyHash, KeyRange};
use serde::{Deserialize, Serialize};

use super::cache::{CacheName, CacheOp};
use super::event_store::StoreOp;
use super::ids::{Place, ProcessId, RecordId, Time};
use super::peer::Peer;
use super::pipeline::PipelineOp;
use super::requests::RequestOp;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    pub(crate) at: Time,
    pub(crate) by: ProcessId,
    #[serde(rename = "is")]
    pub(crate) kind: Kind,
}

/// An intent is recorded before the act and an outcome after it, so an intent alone means "unknown".
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum Kind {
    // Streams, groups and processes.
    Stream { name: String, trims: bool },
    /// The stream with this number is created as packed, or is about to be changed to that.
    Packed { stream: usize },
    Group { stream: String, name: String },
    /// The group with this number is created with this order, or is about to be changed to it.
    Ordered { group: usize, by_key: bool },
    Started { process: ProcessId, name: String, role: Box<Role> },
    /// The harness killed the process, or saw it leave.
    Stopped { process: ProcessId },
    /// A process ended that nobody had asked to.
    Crashed { name: String, log: String },

    // Producers.
    Send { seq: u64, key: u32, #[serde(default)] hash: Option<KeyHash> },
    Stored { seq: u64, place: Place },
    NotStored { seq: u64, cause: String },
    MaybeStored { seq: u64, cause: String },

    // Consumers.
    Assigned { grant: Grant, generation: u64 },
    Revoked { grant: Grant },
    Lost { grant: Grant },
    /// `moved_from` is the shard that the record was stored in, if that is not the grant's.
    Begin {
        record: RecordId, grant: Grant, id: EntryId,
        #[serde(default, skip_serializing_if = "Option::is_none")] moved_from: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")] sequence: Option<String>,
    },
    /// The handler has succeeded, and is about to acknowledge.
    Done { record: RecordId, grant: Grant },
    Failed { record: RecordId },
    /// The handler asks to get the record again later.
    Delayed { record: RecordId },
    /// Redis confirmed the acknowledgement that was made just after `asked`.
    Committed { record: RecordId, grant: Grant, asked: Time },

    // Any client.
    DataLoss { report: String, #[serde(default)] shard: Option<u32> },
    /// The SDK gave a consumer an error: for a commit under `grant`, or else as the end of its run.
    Erred { cause: String, grant: Option<Grant> },
    /// The wall clock is now this far ahead of the true one.
    ClockJumped { seconds: i64 },

    // Metadata. `node` is the only coordinator asked, if there is one.
    Call { op: u64, name: u64, call: Call, node: Option<u64> },
    Return { op: u64, reply: Reply },

    /// The event store.
    Store(StoreOp),

    /// A named producer, stages and their outputs.
    Pipeline(PipelineOp),

    // The toolkit.
    Peer { #[serde(rename = "site")] dataset: usize, did: Peer },
    Request(RequestOp),
    Cache(CacheName, CacheOp),

    // Faults. `attempt` numbers the tries.
    #[serde(rename = "struck")]
    Injected { #[serde(rename = "strike")] attempt: u32, fault: String },
    Held { #[serde(rename = "strike")] attempt: u32, proof: String },
    Missed { #[serde(rename = "strike")] attempt: u32, why: String },
    /// Every fault has been undone.
    Healed,
    /// A running Redis primary is about to be replaced. That lasts until the next [`Kind::Healed`].
    Switching,
    /// Redis is about to lose data on purpose.
    #[serde(rename = "destroying")]
    LosingData(Box<LossScope>),
    /// The coordinators say that they have repaired what Redis last lost.
    Repaired,

    // Observations.
    /// The machine kept up for one more [`TICK`](crate::limits::TICK).
    #[serde(rename = "pulse")]
    Tick,
    /// From here to [`Kind::DrillEnded`], nothing disturbs the cluster but the drill.
    DrillBegan(Box<Drill>),
    /// Records sent from now on must get through.
    ExpectFlow,
    /// Until now, no `on_revoked` of the drill could return.
    HandoversResume,
    DrillEnded,
    /// The cluster turned out not to have converged before the last drill.
    DrillSpoiled,
    /// The harness waited from `since` for the healed cluster to converge. This is the last view that it took.
    Settled { since: Time, view: Box<View> },
    /// A packed batch that was in Redis at some time, under the id of its last record.
    Batch { stream: usize, place: Place, records: u64 },
    /// A record that was in Redis at the end. `record` is none if no producer of ours could have sent it.
    Found { stream: u32, place: Place, record: Option<RecordId> },
    /// Every record of the stream has been listed. Streams are numbered in the order declared.
    Listed { stream: u32 },
    /// The harness waited for a record to be trimmed from its shard, and it was, or it is still `kept`.
    Probed { record: RecordId, kept: bool },
    /// A stream of `from` shards was far over its target rate and could grow to `max`. After a wait it had `to`.
    Autoscaled { from: u32, max: u32, to: u32 },
    /// A consumer was `slow` for a while. Its target had so many thousandths of a shard before that, and after.
    Balanced { slow: ProcessId, before: u32, after: u32 },
    /// The run stopped early.
    Aborted { why: String },
}

/// What a deliberate loss of data may take.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LossScope {
    /// Every group had handled what was stored before this.
    pub(crate) since: Time,
    /// Each shard on the primary, as its stream's number and its own.
    pub(crate) shards: Vec<(usize, u32)>,
    /// Shards that a reshard may add, on this primary or another.
    #[serde(default)]
    pub(crate) new_shards: Vec<(usize, u32)>,
    /// Whether acknowledged writes go. Otherwise only writes that no replica confirmed do.
    pub(crate) erases: bool,
    /// Every write to the shards that began after this is certainly lost. It is 0 if all their contents are.
    #[serde(default)]
    pub(crate) lost_since: Option<Time>,
    /// Whether it is a switchover, which may well lose nothing.
    #[serde(default)]
    pub(crate) planned: bool,
}

impl LossScope {
    pub(crate) fn sorted(mut self) -> Self {
        self.shards.sort_unstable();
        self.new_shards.sort_unstable();
        self
    }

    /// It must be [sorted](Self::sorted).
    pub(crate) fn may_reach(&self, shard: (usize, u32)) -> bool {
        self.shards.binary_search(&shard).or_else(|_| self.new_shards.binary_search(&shard)).is_ok()
    }

    /// Whether the primary goes back to an earlier copy, and so keeps what was stored before [`Self::since`].
    pub(crate) fn is_old_dump(&self) -> bool {
        self.erases && self.lost_since.is_some_and(|since| since > 0)
    }
}

/// What a client does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum Role {
    Producer { stream: String, timeout_ms: u64 },
    /// Sends one slow record with each of these keys.
    Backlog { stream: String, keys: Vec<u32> },
    /// A `troubled` one meets keys that fail, wait or are slow for seconds. One with an `output` is a stage.
    Consumer {
        stream: String, group: String, style: ConsumeMode,
        #[serde(default)] troubled: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")] output: Option<String>,
    },
    /// A named producer.
    Import { stream: String },
    Metadata,
    Peer { #[serde(rename = "seat")] peer_id: u32 },
    EventStore { reshards: bool },
}

/// The form of the SDK's consumer that a client uses.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ConsumeMode {
    Serial,
    Parallel,
    Batch,
    /// Awaits the commit of each record.
    Subscription,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) shard: u32,
    pub(crate) token: u64,
    #[serde(default, skip_serializing_if = "is_all")]
    pub(crate) keys: KeyRange,
}

fn is_all(keys: &KeyRange) -> bool {
    *keys == KeyRange::ALL
}

impl Grant {
    pub(crate) fn is_whole(self) -> bool {
        is_all(&self.keys)
    }

    /// Whether a record can be under both.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.shard == other.shard && self.keys.intersection(other.keys).is_some()
    }
}

/// An operation on a name that holds a value or nothing. No two creates have the same value, and none has 0.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    Create(u64),
    Delete,
    Read,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    /// The value that was created, deleted or read.
    Value(u64),
    Absent,
    Exists,
    Unknown(String),
}

/// A stretch that exercises a promise which holds only while nothing else is wrong.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum Drill {
    /// No coordinator can answer.
    Outage,
    /// One member joins or leaves.
    Membership { stream: String, group: String },
    Reshard { stream: String },
    /// Slots move and primaries change.
    Redis,
    /// One of two replicas is frozen, of the primary that has this shard: a stream's number and its own. It also
    /// has these `others` of the stream.
    FrozenReplica { shard: (usize, u32), #[serde(default)] others: Vec<u32> },
    /// A backlog of slow records lies in one slice of the group with this number.
    Backlog { group: usize },
    /// In the group with this number, these keys fail or ask for a delay at every attempt.
    FailingKeys { group: usize, keys: Vec<KeyHash> },
}

/// The cluster as the coordinators describe it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct View {
    /// The leader that each node names.
    pub(crate) leaders: Vec<Option<u64>>,
    pub(crate) groups: Vec<GroupView>,
    /// Requests that failed.
    pub(crate) errors: Vec<String>,
    /// Whether the producers had stopped, so that nothing may be left to read.
    pub(crate) draining: bool,
    /// How often health says that Redis lost data.
    #[serde(default)]
    pub(crate) losses: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupView {
    pub(crate) stream: String,
    pub(crate) name: String,
    pub(crate) generation: u64,
    pub(crate) resharding: bool,
    /// Whether every member holds its target.
    pub(crate) stable: bool,
    /// The process that owns each shard of the published generation.
    pub(crate) owners: Vec<Option<ProcessId>>,
    pub(crate) lag: Option<u64>,
    /// If it is ordered by key: each slice of those shards in order, with its owner.
    #[serde(default)]
    pub(crate) slices: Option<Vec<(u32, KeyRange, Option<ProcessId>)>>,
    /// Whether it is ordered by key, or has yet to finish a change back.
    #[serde(default)]
    pub(crate) may_have_slices: bool,
    /// Outputs that it has committed, and that may not be in their stream yet.
    #[serde(default)]
    pub(crate) waiting_outputs: u64,
}
