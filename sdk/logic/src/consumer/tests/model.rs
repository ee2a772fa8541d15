//! One group's view of one shard, as `rsc_protocol::shard` describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::shard::{Claimed, Committed, Denied, Fetched, Grant, Link, ShardRef};
use rsc_protocol::{Entry, EntryId, Generation, GrantEpoch, Incarnation, Record, ShardIndex, ShardKey};

use crate::consumer::{Answer, Failure, Reader, Request};

pub(super) fn id(number: u64) -> EntryId {
    EntryId { ms: number, seq: 0 }
}

pub(super) fn grant(epoch: u64) -> Grant {
    Grant {
        shard: ShardRef {
            key: ShardKey::plain(&"s".parse().unwrap(), ShardIndex(0)),
            incarnation: Incarnation(1),
        },
        group: "g".parse().unwrap(),
        group_incarnation: Incarnation(2),
        generation: Generation(1),
        epoch: GrantEpoch(epoch),
    }
}

#[derive(Debug, Default, Clone)]
pub(super) struct Shard {
    pub(super) entries: BTreeMap<EntryId, Record>,
    pub(super) added: u64,
    pub(super) position: EntryId,
    pub(super) entries_read: u64,
    pub(super) pending: BTreeSet<EntryId>,
    pub(super) acked: Vec<EntryId>,
    pub(super) epoch: GrantEpoch,
    pub(super) cut: Option<EntryId>,
    pub(super) published: bool,
    pub(super) missed: u64,
    pub(super) link: u64,
}

#[derive(Debug)]
pub(super) enum Reply {
    Claimed(Answer<Claimed>),
    Fetched(Answer<Fetched>),
    Committed(Answer<Committed>),
}

impl Reply {
    pub(super) fn failed(request: &Request, failure: Failure) -> Self {
        match request {
            Request::Claim(_) => Self::Claimed(Err(failure)),
            Request::Fetch(_) => Self::Fetched(Err(failure)),
            Request::Commit(_) => Self::Committed(Err(failure)),
        }
    }

    pub(super) fn deliver(self, reader: &mut Reader, now: Duration) {
        match self {
            Self::Claimed(answer) => reader.on_claimed(now, answer),
            Self::Fetched(answer) => reader.on_fetched(now, answer),
            Self::Committed(answer) => reader.on_committed(now, answer),
        }
    }
}

impl Shard {
    /// Appends under the next id, from 1.
    pub(super) fn append(&mut self, record: Record) {
        self.added += 1;
        self.entries.insert(id(self.added), record);
    }

    /// Lets a version 1 member read everything so far, and leave these ids pending.
    pub(super) fn orphan(&mut self, pending: impl IntoIterator<Item = u64>) {
        (self.position, self.entries_read) = (id(self.added), self.added);
        self.pending = pending.into_iter().map(id).collect();
    }

    pub(super) fn run(&mut self, request: &Request) -> Reply {
        let (grant, link) = match request {
            Request::Claim(claim) => (&claim.grant, Link(self.link)),
            Request::Fetch(fetch) => (&fetch.grant, Link(self.link)),
            Request::Commit(commit) => (&commit.grant, Link(self.link)),
        };
        match request {
            _ if grant.epoch < self.epoch => Reply::failed(request, Failure::Denied(Denied::Fenced)),
            Request::Claim(claim) => {
                self.epoch = grant.epoch;
                let is_held = |seen| seen <= self.position || self.entries.contains_key(&seen);
                let seen_intact = !claim.forked && claim.seen.is_none_or(is_held);
                Reply::Claimed(Ok(Claimed {
                    link,
                    position: self.position,
                    entries_read: Some(self.entries_read),
                    orphans: !self.pending.is_empty(),
                    acked: self.acked.clone(),
                    seen_intact,
                    rolled_back: !seen_intact,
                    announced: None,
                    missed: std::mem::take(&mut self.missed),
                }))
            }
            _ if grant.epoch > self.epoch => Reply::failed(request, Failure::Denied(Denied::Unclaimed)),
            Request::Fetch(fetch) => {
                let wanted = |id| {
                    fetch.orphans_through.is_none_or(|through| id <= through && self.pending.contains(&id))
                };
                let entries = self.entries.range(fetch.after.plus(1)..).filter(|(id, _)| wanted(**id));
                let entries =
                    entries.take(fetch.count).map(|(&id, record)| Entry { id, record: record.clone() });
                let generation = Generation(1 + u64::from(self.published));
                Reply::Fetched(Ok(Fetched {
                    link,
                    entries: entries.collect(),
                    abridged: false,
                    generation,
                    cut: self.cut,
                    run: None,
                }))
            }
            Request::Commit(commit) => {
                self.pending.retain(|&id| id > commit.through);
                if commit.through > self.position {
                    (self.position, self.entries_read) = (commit.through, commit.entries_read.unwrap());
                }
                if let Some(acked) = &commit.release {
                    self.acked.clone_from(acked);
                }
                let missed = std::mem::take(&mut self.missed);
                Reply::Committed(Ok(Committed { entries_read: Some(self.entries_read), missed }))
            }
        }
    }
}
