//! The oracle's state: its own record of what was sent, and of what each group must receive.
//!
//! It is built from what the simulator observes, and never from the product's own reports. `check/` updates it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_core::{Outcome, SeekTo};
use rsc_logic::producer::Receipt;
use rsc_protocol::http::GroupShards;
use rsc_protocol::shard::{Grant, ShardRef};
use rsc_protocol::{
    EntryId, GrantEpoch, GroupName, Incarnation, KeyHash, KeyRange, MemberId, Record, Sequence, ShardIndex,
    ShardKey, Slice, Version,
};

use crate::ids::{Pid, Serial};
use crate::promise::Violation;

#[derive(Default)]
pub(crate) struct Oracle {
    pub(crate) violation: Option<Violation>,
    /// The grants under which processes are reading now.
    pub(crate) ownerships: Vec<Ownership>,
    /// Groups in which entries may be pending under the name of an owner that never received them.
    pub(crate) with_stray_pending: BTreeSet<GroupName>,
    /// Processes that may lose their member id without a violation: another process had the same id, or they were
    /// removed from their group.
    pub(crate) displaceable: BTreeSet<Pid>,
    /// The member ids that a process of an SDK has used.
    pub(crate) guarded: BTreeSet<(GroupName, MemberId)>,
    /// By [`Serial`].
    pub(crate) sends: Vec<SentRecord>,
    /// By producer and key: the last record sent, and the last stored.
    pub(crate) chains: BTreeMap<(Pid, u8), (Serial, Option<Serial>)>,
    pub(crate) models: Vec<GroupModel>,
    /// The request ids of the changes that were applied.
    pub(crate) requests: BTreeSet<String>,
    /// The highest version that each guard was synced to.
    pub(crate) versions: BTreeMap<ShardRef, Version>,
    pub(crate) recovery: Recovery,
    pub(crate) losses: Losses,
    pub(crate) pipeline: Pipeline,
    /// Set while the backlog lasts that every member must get a share of.
    pub(crate) drain: Option<Drain>,
}

pub(crate) struct Drain {
    /// Its first record.
    pub(crate) first: Serial,
    /// The processes that have started one of its records.
    pub(crate) workers: BTreeSet<Pid>,
}

/// Tells a grant from every other of its group. It orders by epoch.
pub(crate) type Token = (GrantEpoch, Slice);

pub(crate) fn token(grant: &Grant) -> Token {
    (grant.epoch, grant.slice)
}

pub(crate) struct Ownership {
    pub(crate) pid: Pid,
    pub(crate) member: MemberId,
    pub(crate) grant: Grant,
}

/// What the oracle expects of one incarnation of a group.
pub(crate) struct GroupModel {
    pub(crate) name: GroupName,
    pub(crate) incarnation: Incarnation,
    /// The stream's incarnation, once the group's creation is confirmed.
    pub(crate) stream: Option<Incarnation>,
    /// As users see it, after the last command. None until it is created.
    pub(crate) view: Option<GroupShards>,
    /// The version of its creation or its last seek. Grants from before count for nothing.
    pub(crate) since: Version,
    /// The creation or seek in progress. No record is required until it is acknowledged.
    pub(crate) moving: Option<(SeekTo, Outcome)>,
    /// By [`Serial`].
    pub(crate) expectations: Vec<Expect>,
    /// Each epoch that keys in a shard's guard were raised to, and when, oldest first.
    pub(crate) takeovers: BTreeMap<ShardKey, Vec<(KeyRange, GrantEpoch, Duration)>>,
    /// When each member was last fenced.
    pub(crate) fenced: BTreeMap<MemberId, Version>,
    pub(crate) released: BTreeSet<Token>,
    /// The grants whose readers had to start over, as records that they had read or set aside were gone.
    pub(crate) restarted: BTreeSet<Token>,
    /// The newest grant under which a record of each key was started.
    pub(crate) tokens: BTreeMap<KeyHash, Token>,
    /// How far keys of each shard are committed, beyond the group's position.
    pub(crate) commits: BTreeMap<ShardKey, Vec<(KeyRange, EntryId)>>,
    pub(crate) held: HeldHistory,
}

/// What became of a group's keys that failed.
#[derive(Default)]
pub(crate) struct HeldHistory {
    /// The unhandled records that were set aside, and by which grant. A loss of data does not excuse that grant.
    pub(crate) set_aside: BTreeMap<Serial, Token>,
    /// The records that were handled at some time. A rollback that undoes a seek may pass those again.
    pub(crate) ever_handled: BTreeSet<Serial>,
    /// How many updates each grant has made.
    pub(crate) updates: BTreeMap<Token, u64>,
    /// The records whose handlers asked for a delay: until when, and under which grant.
    pub(crate) delays: BTreeMap<Serial, (Duration, Grant)>,
    /// The keys whose delays an operator has cut short.
    pub(crate) urged: BTreeSet<KeyHash>,
    /// The records that have moved to another shard.
    pub(crate) moved: BTreeSet<Serial>,
    /// Whether the group has ever been ordered by key.
    pub(crate) had_slices: bool,
}

/// Whether a group must receive a record.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Expect {
    /// It may come or not.
    Optional,
    /// It must come.
    Required,
    /// It must not.
    Forbidden,
    /// It was handled. This is the newest guarded grant that handled it.
    Handled(Option<Token>),
}

impl GroupModel {
    pub(crate) fn expected(&self, serial: Serial) -> Expect {
        self.expectations.get(serial.0).copied().unwrap_or(Expect::Optional)
    }

    pub(crate) fn set(&mut self, serial: Serial, expected: Expect) {
        if self.expectations.len() <= serial.0 {
            self.expectations.resize(serial.0 + 1, Expect::Optional);
        }
        self.expectations[serial.0] = expected;
    }

    /// Whether the grant is of this group, and from after its last seek.
    pub(crate) fn counts(&self, grant: &Grant) -> bool {
        self.incarnation == grant.group_incarnation && grant.epoch.0 > self.since.0
    }
}

impl Oracle {
    pub(crate) fn model(&self, group: &GroupName) -> Option<&GroupModel> {
        self.models.iter().find(|model| model.name == *group)
    }

    pub(crate) fn model_mut(&mut self, incarnation: Incarnation) -> Option<&mut GroupModel> {
        self.models.iter_mut().find(|model| model.incarnation == incarnation)
    }

    pub(crate) fn model_of(&self, grant: &Grant) -> Option<&GroupModel> {
        self.models.iter().find(|model| model.incarnation == grant.group_incarnation)
    }
}

pub(crate) struct SentRecord {
    /// None for a version 1 producer, which is promised no order. A redriven record is the operator's.
    pub(crate) producer: Option<Pid>,
    pub(crate) key: Option<u8>,
    /// The record before it of that producer and key.
    pub(crate) previous: Option<Serial>,
    /// Its id in a shard's stream, where a redriven record never is.
    pub(crate) stored: Option<EntryId>,
    /// What it was last delivered with, to any group.
    pub(crate) sequence: Option<Sequence>,
    /// Its producer was told that it is not stored.
    pub(crate) denied: bool,
    /// Its producer was told that it is stored, and when.
    pub(crate) receipt: Option<(Receipt, std::time::Duration)>,
}

impl SentRecord {
    pub(crate) fn key_hash(&self) -> KeyHash {
        KeyHash::of(self.key.as_ref().map(std::slice::from_ref))
    }
}

#[derive(Default)]
pub(crate) enum Recovery {
    #[default]
    Never,
    Ongoing,
    Repaired {
        at: Duration,
        /// The first record sent since.
        first: Serial,
    },
}

impl Recovery {
    pub(crate) fn has_lost_data(&self) -> bool {
        !matches!(self, Self::Never)
    }

    /// Whether a loss of data suspends the promises for this record.
    pub(crate) fn excuses(&self, serial: Serial) -> bool {
        match self {
            Self::Never => false,
            Self::Ongoing => true,
            Self::Repaired { first, .. } => serial < *first,
        }
    }

    /// Since when the guards have been intact, unless a repair is still under way.
    pub(crate) fn intact_since(&self) -> Option<Duration> {
        match self {
            Self::Never => Some(Duration::ZERO),
            Self::Ongoing => None,
            Self::Repaired { at, .. } => Some(*at),
        }
    }
}

#[derive(Default)]
pub(crate) struct Losses {
    pub(crate) all: Vec<LostRecords>,
    /// For each shard, the newest entry that a leader must have checkpointed.
    pub(crate) checkpointed: BTreeMap<ShardKey, Serial>,
    /// When a loss was last committed to the state, and when producers were last told of one.
    pub(crate) reported_at: Option<Duration>,
    pub(crate) announced_at: Option<Duration>,
    /// When each producer was last told of a loss in a shard.
    pub(crate) told_at: BTreeMap<(Pid, ShardIndex), Duration>,
    /// How often a shard had restarted when a grant was last claimed there.
    pub(crate) claims: BTreeMap<(Incarnation, Token), u64>,
}

/// The records that one shard lost at one time, less those that it has got back.
pub(crate) struct LostRecords {
    pub(crate) key: ShardKey,
    pub(crate) stream: Incarnation,
    pub(crate) at: Duration,
    pub(crate) records: BTreeMap<Serial, EntryId>,
    /// One of them that a leader must have checkpointed.
    pub(crate) seen_by_leader: Option<Serial>,
    pub(crate) seen_by_client: bool,
}

/// The outputs that must stay in order: since one seek, of one producer's key, and under one key.
pub(crate) type OutputChain = (Version, (Pid, u8), u8);

/// What stages and the named producer have written, or were to write.
#[derive(Default)]
pub(crate) struct Pipeline {
    pub(crate) results: Vec<ResultRecord>,
    /// Each call of a stage's handler, for each of its records.
    pub(crate) attempts: Vec<Attempt>,
    /// What became of a record, since the creation or seek of its group with this version.
    pub(crate) settled: BTreeMap<(Version, Serial), Settled>,
    /// The records of which a successful attempt emitted nothing.
    pub(crate) may_be_empty: BTreeSet<(Version, Serial)>,
    /// The last output that was stored, with its record.
    pub(crate) last_outputs: BTreeMap<OutputChain, (Serial, usize)>,
    /// A stage has reported that outputs may be stored twice.
    pub(crate) may_repeat: bool,
    /// The named producer's input, with its numbers.
    pub(crate) lines: Vec<(u64, Record)>,
    /// How many of them some run has called stored.
    pub(crate) checked_lines: usize,
    /// The last line of each key that was stored.
    pub(crate) last_lines: BTreeMap<u8, usize>,
    pub(crate) is_imported: bool,
}

pub(crate) struct ResultRecord {
    pub(crate) origin: Origin,
    pub(crate) key: Option<u8>,
    /// An outbox has taken it.
    pub(crate) is_committed: bool,
    pub(crate) is_stored: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Line,
    /// Of this attempt.
    Output(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) group: Incarnation,
    /// The version of its group's creation or last seek, unless its grant is from before that.
    pub(crate) seek: Option<Version>,
    pub(crate) serial: Serial,
    pub(crate) succeeds: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Settled {
    /// This attempt's outputs are stored.
    By(usize),
    Letter,
}
