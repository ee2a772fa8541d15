//! The state of each simulated client, and of the deployment that keeps them running. `actors/` drives them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rsc_logic::consumer::{GrantId, Membership, Reader, ReaderConfig};
use rsc_logic::producer::Producer;
use rsc_logic::source::NamedSource;
use rsc_protocol::shard::Grant;
use rsc_protocol::{Generation, GroupName, Incarnation, KeyHash, MemberId, ShardIndex, Version};

use crate::ids::{Pid, Serial};

pub(crate) enum Actor {
    Producer(Box<ProducerActor>),
    Consumer(Box<Consumer>),
    V1Member(Box<V1Member>),
    Importer(Box<Importer>),
}

impl Actor {
    pub(crate) fn member(&self) -> Option<&(GroupName, MemberId)> {
        match self {
            Self::Producer(_) | Self::Importer(_) => None,
            Self::Consumer(consumer) => Some(&consumer.member),
            Self::V1Member(member) => Some(&member.member),
        }
    }
}

/// What the supervisor keeps running.
#[derive(Default)]
pub(crate) struct DesiredState {
    pub(crate) groups: Vec<DesiredGroup>,
    pub(crate) members: Vec<DesiredMember>,
    pub(crate) producers: Vec<Pid>,
    pub(crate) importer: Option<Pid>,
    pub(crate) last_member_id: u32,
}

/// A group that should exist.
pub(crate) struct DesiredGroup {
    pub(crate) name: GroupName,
    /// Some of its members speak version 1.
    pub(crate) mixed: bool,
    /// Its handlers emit outputs.
    pub(crate) is_stage: bool,
    /// The last fault of each key in the group's handlers. It may be over.
    pub(crate) faults: BTreeMap<KeyHash, KeyFault>,
    /// Its handlers cannot keep up until this time.
    pub(crate) slow_until: Duration,
}

/// What handlers do with one key's records, whichever member runs them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyFault {
    pub(crate) kind: KeyFaultKind,
    /// None if it lasts until the run cures it.
    pub(crate) until: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum KeyFaultKind {
    Fails,
    /// They ask for a delay.
    Delays,
    Hangs,
}

impl KeyFault {
    pub(crate) fn is_active(self, now: Duration) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

/// A member that should be running.
pub(crate) struct DesiredMember {
    pub(crate) member: (GroupName, MemberId),
    pub(crate) process: Option<Pid>,
}

pub(crate) struct ProducerActor {
    pub(crate) logic: Producer<Serial>,
    /// The incarnation and generation of its newest routing.
    pub(crate) routed: (Incarnation, Generation),
    pub(crate) version: Version,
    pub(crate) watch_at: Duration,
    /// Its stream is gone, so it exits once every send has its outcome.
    pub(crate) orphaned: bool,
}

pub(crate) struct Importer {
    pub(crate) logic: NamedSource,
    /// The next line to send. A run that resumes learns it at its start.
    pub(crate) next: Option<usize>,
    pub(crate) watch_at: Duration,
}

/// A grant can be started again, and its new reader must not get the answers or acknowledgements of the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReaderId {
    pub(crate) grant: GrantId,
    pub(crate) number: u32,
}

pub(crate) struct Consumer {
    pub(crate) member: (GroupName, MemberId),
    pub(crate) readers: BTreeMap<ReaderId, (Grant, Reader)>,
    /// How many readers it has started.
    pub(crate) started: u32,
    /// It stands for a released SDK, which knows neither slices nor held keys.
    pub(crate) is_old: bool,
    pub(crate) closing: bool,
    pub(crate) membership: Membership,
    pub(crate) config: ReaderConfig,
    /// The most records that its handler takes at once.
    pub(crate) batch: usize,
    pub(crate) attempt_limit: Option<u32>,
    /// The reader that holds the isolation lock, followed by those that wait for it.
    pub(crate) isolation_queue: VecDeque<ReaderId>,
    /// The heartbeat in flight, and its deadline.
    pub(crate) in_flight: Option<(String, Duration)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// Releases a shard by leaving it out, and dies of one failed heartbeat.
    Python,
    /// Lists a shard as draining until it is revoked, and tries again.
    Jvm,
}

pub(crate) struct V1Member {
    pub(crate) member: (GroupName, MemberId),
    pub(crate) assigned: BTreeSet<ShardIndex>,
    pub(crate) closing: bool,
    pub(crate) style: Style,
    pub(crate) epoch: i64,
    pub(crate) metadata_version: Version,
    /// Shards with a read or a batch under way.
    pub(crate) busy: BTreeSet<ShardIndex>,
    pub(crate) revoking: BTreeSet<ShardIndex>,
    /// The heartbeat that it waits for.
    pub(crate) awaited: Option<String>,
}
