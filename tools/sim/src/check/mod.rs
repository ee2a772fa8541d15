//! The oracle: it sees every command, every write and every delivery, and holds them to the promises.
//!
//! It keeps its own account of what was sent and of what each group is owed, and never asks the product
//! whether all is well.

mod convergence;
mod lapse;
mod losses;
mod metadata;
mod owners;
mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use rsc_core::{Outcome, SeekTo};
use rsc_protocol::http::GroupShards;
use rsc_protocol::shard::{Grant, ShardRef};
use rsc_protocol::{GrantEpoch, GroupName, Incarnation, MemberId, ShardKey, Version};

pub(crate) use records::Serial;

use crate::world::{Pid, World};

/// What can be broken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Promise {
    /// A stored record reaches every group.
    NoLoss,
    /// A send is stored once, as its outcome says.
    StoredOnce,
    /// A record starts only after the one before it of its producer and key.
    KeyOrder,
    /// A shard has one owner in a group, and a deposed owner can do nothing.
    OneOwner,
    /// A graceful change repeats nothing and pauses no shard that stays.
    QuietHandover,
    /// Records flow with no coordinator.
    DataPlaneIndependence,
    /// Every replica has every change, and each acts once.
    DurableMetadata,
    /// Once faults stop, every shard has an owner and every reshard ends.
    Convergence,
    /// A planned failover loses no acknowledged write.
    SafeSwitchover,
    /// A loss in Redis reaches health, and the clients that it touched.
    ReportedLoss,
    /// A group is not given what a seek or its start put behind it.
    Seek,
    /// No panic, no broken invariant of the state, and no false report of lost data.
    Sanity,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        clap::ValueEnum::to_possible_value(self).map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

/// The first thing that went wrong in a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// What was broken.
    pub promise: Promise,
    /// When, on the virtual clock.
    pub at: Duration,
    /// How.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "violates {} at {:.4} s: {}", self.promise, self.at.as_secs_f64(), self.detail)
    }
}

#[derive(Default)]
pub(crate) struct Oracle {
    pub(crate) violation: Option<Violation>,
    /// The grants that processes are reading under.
    pub(crate) tenures: Vec<Tenure>,
    /// Groups in which entries may be pending under the name of an owner that does not know of them.
    pub(crate) haunted: BTreeSet<GroupName>,
    /// Processes that may rightly lose their member id: they ran beside a namesake, or were out of their group.
    displaceable: BTreeSet<Pid>,
    /// By [`Serial`].
    sends: Vec<records::Send>,
    /// By producer and key: the last record sent, and the last stored.
    chains: BTreeMap<(Pid, u8), (Serial, Option<Serial>)>,
    books: Vec<Book>,
    /// The users' changes that were applied.
    requests: BTreeSet<String>,
    /// The highest version that each guard was synced to.
    versions: BTreeMap<ShardRef, Version>,
    lapse: lapse::Lapse,
    losses: losses::Losses,
}

pub(crate) struct Tenure {
    pub(crate) pid: Pid,
    member: MemberId,
    grant: Grant,
}

/// The account of one incarnation of a group.
pub(crate) struct Book {
    name: GroupName,
    incarnation: Incarnation,
    /// The stream's, once the group is confirmed.
    stream: Option<Incarnation>,
    /// As users see it, after the last command. None until it is created.
    pub(crate) view: Option<GroupShards>,
    /// The version of its creation or its last seek. Grants from before count for nothing.
    since: Version,
    /// That move, until it is acknowledged. Nothing is owed meanwhile.
    moving: Option<(SeekTo, Outcome)>,
    /// By [`Serial`].
    marks: Vec<Mark>,
    /// Each epoch that a shard's guard was raised to, and when.
    takeovers: BTreeMap<ShardKey, Vec<(GrantEpoch, Duration)>>,
    /// When each member was last fenced.
    fenced: BTreeMap<MemberId, Version>,
    released: BTreeSet<(ShardKey, GrantEpoch)>,
}

/// What a record is to a group.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Mark {
    /// It may come or not.
    Free,
    /// It must come.
    Owed,
    /// It must not.
    Barred,
    /// It came. This is the highest guarded grant that handled it.
    Handled(Option<GrantEpoch>),
}

impl Book {
    fn mark(&self, serial: Serial) -> Mark {
        self.marks.get(serial.0).copied().unwrap_or(Mark::Free)
    }

    fn set(&mut self, serial: Serial, mark: Mark) {
        if self.marks.len() <= serial.0 {
            self.marks.resize(serial.0 + 1, Mark::Free);
        }
        self.marks[serial.0] = mark;
    }

    /// Whether the grant is of this group, and from after its last seek.
    fn counts(&self, grant: &Grant) -> bool {
        self.incarnation == grant.group_incarnation && grant.epoch.0 > self.since.0
    }
}

impl Oracle {
    pub(crate) fn book(&self, group: &GroupName) -> Option<&Book> {
        self.books.iter().find(|book| book.name == *group)
    }

    fn book_mut(&mut self, incarnation: Incarnation) -> Option<&mut Book> {
        self.books.iter_mut().find(|book| book.incarnation == incarnation)
    }

    fn book_of(&self, grant: &Grant) -> Option<&Book> {
        self.books.iter().find(|book| book.incarnation == grant.group_incarnation)
    }
}

impl World {
    /// Ends the run after this step.
    pub(crate) fn fail(&mut self, promise: Promise, detail: String) {
        trace!(self, "!! {promise}: {detail}");
        self.oracle.violation.get_or_insert(Violation { promise, at: self.now, detail });
    }
}
