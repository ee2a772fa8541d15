//! What the index knows of each record, grant, process, drill and fault.

use std::collections::BTreeMap;
use std::ops::Range;

use rsc::EntryId;
use rsc_protocol::KeyHash;

use crate::history::{Drill, Grant, LossScope, Place, ProcessId, Time};

/// An event's time, and its position in the history.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EventRef {
    pub(crate) at: Time,
    pub(crate) event: usize,
}

/// The position of a stream in the index's `streams`.
pub(crate) type StreamId = usize;

/// The position of a group in the index's `groups`.
pub(crate) type GroupId = usize;

pub(crate) struct Stream {
    pub(crate) name: String,
    pub(crate) trims: bool,
    pub(crate) listed: Option<EventRef>,
    /// Whether it was ever meant to be packed.
    pub(crate) packed: bool,
    /// The records in each batch that was seen, by its shard and id.
    pub(crate) batches: BTreeMap<(u32, EntryId), u64>,
}

pub(crate) struct Group {
    pub(crate) stream: StreamId,
    pub(crate) name: String,
    pub(crate) created: Time,
    /// Whether it was ever meant to be ordered by key.
    pub(crate) by_key: bool,
    /// When it got its first grant in each generation.
    pub(crate) entered: BTreeMap<u64, Time>,
}

pub(crate) struct Process {
    pub(crate) name: String,
    /// The stream that it sends to.
    pub(crate) produces: Option<StreamId>,
    pub(crate) consumes: Option<GroupId>,
    pub(crate) is_stage: bool,
    pub(crate) started: Time,
    pub(crate) stopped: Option<Time>,
    /// Seconds that its wall clock is ahead.
    pub(crate) clock: i64,
    /// The time and number of each of its sends, in order.
    pub(crate) sends: Vec<(Time, u64)>,
}

#[derive(Default)]
pub(crate) struct Record {
    /// When, and with which key.
    pub(crate) sent: Option<(EventRef, u32)>,
    /// Of its key. Older histories lack it.
    pub(crate) hash: Option<KeyHash>,
    pub(crate) stored: Option<(EventRef, Place)>,
    pub(crate) refused: Option<EventRef>,
    pub(crate) found: Vec<(EventRef, Place)>,
    pub(crate) deliveries: Vec<Delivery>,
    /// When the harness had waited for it to be trimmed, and whether it was still kept.
    pub(crate) probed: Option<(EventRef, bool)>,
}

pub(crate) struct Delivery {
    pub(crate) group: GroupId,
    pub(crate) process: ProcessId,
    pub(crate) grant: Grant,
    /// Where the record was stored. That is in another shard than the grant's if its key was held at a reshard.
    pub(crate) place: Place,
    /// Older histories have none.
    pub(crate) sequence: Option<String>,
    pub(crate) began: EventRef,
    pub(crate) done: Option<EventRef>,
    /// When it failed, or asked for a delay.
    pub(crate) failed: Option<EventRef>,
    /// When it was acknowledged, and when Redis confirmed that.
    pub(crate) committed: Option<(Time, EventRef)>,
}

/// The period in which one process held one grant.
pub(crate) struct Ownership {
    pub(crate) assigned: EventRef,
    pub(crate) generation: u64,
    pub(crate) revoked: Option<EventRef>,
    pub(crate) lost: Option<EventRef>,
    /// The first record handed out, which proves that the shard's guard knew the grant by then.
    pub(crate) first_delivery: Option<EventRef>,
}

pub(crate) struct DrillWindow {
    pub(crate) drill: Drill,
    pub(crate) began: EventRef,
    pub(crate) expect_flow: Option<EventRef>,
    pub(crate) resumed: Option<EventRef>,
    pub(crate) ended: Option<EventRef>,
    pub(crate) spoiled: bool,
}

pub(crate) struct Switchover {
    pub(crate) began: EventRef,
    pub(crate) healed: Option<Time>,
}

pub(crate) struct Attempt {
    pub(crate) fault: String,
    pub(crate) began: Time,
    pub(crate) decided: Option<Time>,
    pub(crate) healed: Option<Time>,
    /// The proof that it took hold, or why it did not.
    pub(crate) outcome: Result<String, String>,
}

/// One loss of data on purpose.
pub(crate) struct Incident {
    /// Sorted.
    pub(crate) scope: LossScope,
    pub(crate) began: EventRef,
    pub(crate) repaired: Option<EventRef>,
}

impl Record {
    /// Each place at which it was seen: in its receipt, its deliveries and Redis's final contents.
    pub(crate) fn sightings(&self) -> impl Iterator<Item = (EventRef, Place)> {
        let delivered = self.deliveries.iter().map(|it| (it.began, it.place));
        self.stored.into_iter().chain(delivered).chain(self.found.iter().copied())
    }

    pub(crate) fn deliveries_to(&self, group: GroupId) -> impl Iterator<Item = &Delivery> {
        self.deliveries.iter().filter(move |delivery| delivery.group == group)
    }

    pub(crate) fn first_done(&self, group: GroupId) -> Option<EventRef> {
        self.deliveries_to(group).filter_map(|delivery| delivery.done).min()
    }

    /// Whether its key is among the grant's, in whatever shard.
    pub(crate) fn has_key_of(&self, grant: Grant) -> bool {
        self.hash.is_none_or(|hash| grant.keys.contains(hash))
    }

    pub(crate) fn sent_after(&self, time: Time) -> bool {
        self.sent.is_some_and(|(sent, _)| sent.at > time)
    }

    pub(crate) fn send(&self) -> Option<EventRef> {
        self.sent.map(|(when, _)| when)
    }
}

impl Ownership {
    pub(crate) fn ended(&self) -> Option<EventRef> {
        self.revoked.max(self.lost)
    }

    pub(crate) fn was_handed_over(&self) -> bool {
        self.revoked.is_some() && self.lost.is_none()
    }
}

impl DrillWindow {
    pub(crate) fn span(&self) -> Range<Time> {
        self.began.at..self.ended.map_or(Time::MAX, |ended| ended.at)
    }
}

impl Switchover {
    pub(crate) fn span(&self) -> Range<Time> {
        self.began.at..self.healed.unwrap_or(Time::MAX)
    }
}
