//! One stream: the findings that its shards' results add up to.
//!
//! A finding that lets a group or a reshard advance rests only on views that prove it. A view that is missing or
//! stale can delay a finding, but never cause one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::shard::{GroupView, ShardView};
use rsc_protocol::{EntryId, Generation, ShardIndex, StreamName, Version};

use super::desired::Desired;
use super::held_moves::RunningMoves;
use super::shard::{Failure, ShardTracker};
use crate::command::Finding;
use crate::limits;
use crate::stream::Stream;

#[derive(Debug)]
pub(super) struct StreamTracker {
    pub(super) name: StreamName,
    pub(super) shards: BTreeMap<ShardIndex, ShardTracker>,
    /// The shards whose step is queued or running.
    pub(super) busy: BTreeSet<ShardIndex>,
    /// Those whose last step failed.
    pub(super) failing: BTreeSet<ShardIndex>,
    /// Those whose last sync may have confirmed a grant.
    pub(super) rewound: BTreeSet<ShardIndex>,
    pub(super) review_at: Option<Duration>,
    round: Option<Round>,
    /// When this leader first saw each create or reshard phase that waits.
    awaited: BTreeMap<Version, Duration>,
    /// When each finding that has not yet taken effect was last proposed.
    proposed: BTreeMap<Finding, Duration>,
    /// When next to inspect the shards that groups are finishing, and how often that was done since the last change.
    polling: Option<(Duration, u32)>,
}

/// Brings every shard up to one spec version. Later versions wait for the next round, so that a stream that
/// keeps changing still confirms its earlier changes.
#[derive(Debug)]
struct Round {
    spec_version: Version,
    left: BTreeSet<ShardIndex>,
    progressed: Duration,
}

/// What a review found.
#[derive(Default)]
pub(super) struct Review {
    pub(super) propose: Vec<Finding>,
    pub(super) inspect: BTreeSet<ShardIndex>,
    pub(super) again: Option<Duration>,
}

impl Review {
    fn again_by(&mut self, time: Duration) {
        self.again = Some(self.again.map_or(time, |again| again.min(time)));
    }
}

impl StreamTracker {
    pub(super) fn new(name: StreamName) -> Self {
        Self {
            name,
            shards: BTreeMap::new(),
            busy: BTreeSet::new(),
            failing: BTreeSet::new(),
            rewound: BTreeSet::new(),
            review_at: None,
            round: None,
            awaited: BTreeMap::new(),
            proposed: BTreeMap::new(),
            polling: None,
        }
    }

    /// Takes in a change to the stream.
    pub(super) fn track(&mut self, desired: Desired, now: Duration) {
        let keys = desired.keys();
        self.shards.retain(|index, _| keys.contains_key(index));
        for set in [&mut self.busy, &mut self.failing, &mut self.rewound] {
            set.retain(|index| keys.contains_key(index));
        }
        for (index, key) in keys {
            self.shards.entry(index).or_insert_with(|| ShardTracker::new(key.clone(), now));
        }
        let round = self.round.take();
        let Desired::Stream(stream) = desired else { return };
        let moves = RunningMoves::of(stream);
        for (index, tracked) in &mut self.shards {
            stream.layout.shards.get(index).inspect(|shard| tracked.verifier.follow(shard));
            tracked.moves.follow(moves.clone());
            tracked.removed_at =
                (index.0 >= stream.layout.count()).then(|| tracked.removed_at.unwrap_or(now));
        }
        self.awaited =
            stream.awaited().map(|it| (it, self.awaited.get(&it).copied().unwrap_or(now))).collect();
        self.polling = Some((now + limits::BARRIER_POLL.delay(0), 0));
        if stream.synced < stream.spec_version {
            let unfinished = round.filter(|round| round.spec_version > stream.synced);
            let (spec_version, progressed) =
                unfinished.map_or((stream.spec_version, now), |it| (it.spec_version, it.progressed));
            let left = self
                .kept(stream)
                .filter(|(_, tracked)| tracked.synced < spec_version)
                .map(|(index, _)| index)
                .collect();
            self.round = Some(Round { spec_version, left, progressed });
        }
    }

    /// Notes a shard's result. Returns whether it ended the round.
    pub(super) fn note_result(&mut self, index: ShardIndex, now: Duration) -> bool {
        let Some((round, tracked)) = self.round.as_mut().zip(self.shards.get(&index)) else { return false };
        let counts = tracked.synced >= round.spec_version && round.left.remove(&index);
        if counts {
            round.progressed = now;
        }
        counts && round.left.is_empty()
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.failing.iter().filter_map(|index| self.shards.get(index)?.failure.as_ref())
    }

    fn kept<'a>(&'a self, stream: &'a Stream) -> impl Iterator<Item = (ShardIndex, &'a ShardTracker)> {
        stream.layout.kept().filter_map(|(index, _)| Some((index, self.shards.get(&index)?)))
    }

    pub(super) fn view(&self, index: ShardIndex) -> Option<&ShardView> {
        self.shards.get(&index)?.view.as_ref()
    }

    /// Works out the findings to propose. `error` is why steps under this stream's name fail, including those of
    /// an earlier incarnation.
    pub(super) fn review(&mut self, desired: Desired, error: Option<String>, now: Duration) -> Review {
        let mut review = Review::default();
        match desired {
            Desired::Tombstone(_, tombstone) => {
                let gone = self.shards.values().all(|it| it.deleted == Some((tombstone.version, true)));
                review.propose.extend(gone.then_some(Finding::Purged));
            }
            Desired::Stream(stream) => {
                self.review_round(stream, error, now, &mut review);
                self.review_grants(stream, &mut review);
                self.review_groups(stream, now, &mut review);
                review.propose.extend(self.review_slices(stream));
                self.review_leftovers(stream, now, &mut review);
                let views = stream.layout.shards.keys().map(|&index| self.view(index));
                review.propose.extend(stream.packing.review(views));
            }
        }
        let earlier = std::mem::take(&mut self.proposed);
        for finding in std::mem::take(&mut review.propose) {
            let recently = earlier.get(&finding).copied().filter(|&at| now < at + limits::PROPOSE_AGAIN);
            if recently.is_none() {
                review.propose.push(finding.clone());
            }
            review.again_by(recently.unwrap_or(now) + limits::PROPOSE_AGAIN);
            self.proposed.insert(finding, recently.unwrap_or(now));
        }
        review
    }

    fn review_round(&self, stream: &Stream, error: Option<String>, now: Duration, review: &mut Review) {
        let Some(round) = &self.round else { return };
        if round.left.is_empty() {
            let spec_version =
                self.kept(stream).map(|(_, tracked)| tracked.synced).fold(stream.spec_version, Ord::min);
            let cuts = self.kept(stream).filter_map(|(index, tracked)| Some((index, tracked.cut?))).collect();
            return review.propose.push(Finding::Synced { spec_version, cuts });
        }
        let is_new = |index: &&ShardIndex| {
            stream.layout.shards.get(index).is_some_and(|it| it.fresh && it.retiring.is_none())
        };
        let taken = self
            .failing
            .iter()
            .filter(is_new)
            .find_map(|it| self.shards.get(it)?.failure.as_ref().filter(|it| it.occupied));
        if let Some(failure) = taken {
            let since =
                stream.reshard.as_ref().map_or(Version(stream.incarnation.0), |reshard| reshard.since);
            return review.propose.push(Finding::Failed {
                since,
                occupied: true,
                cause: failure.cause.clone(),
            });
        }
        let timeout = if error.is_some() { limits::GIVE_UP_FAILING } else { limits::GIVE_UP_SILENT };
        for (&since, &seen) in &self.awaited {
            match seen.max(round.progressed) + timeout {
                deadline if deadline > now => review.again_by(deadline),
                _ => {
                    let cause = error.clone().unwrap_or_else(|| "Redis does not answer".into());
                    review.propose.push(Finding::Failed { since, occupied: false, cause });
                }
            }
        }
    }

    fn review_grants(&mut self, stream: &Stream, review: &mut Review) {
        let synced = |index: &ShardIndex| self.shards.get(index).map_or(Version(0), |it| it.synced);
        let groups: Vec<_> = stream.groups.values().filter(|group| group.unguarded > 0).collect();
        self.rewound.retain(|index| groups.iter().any(|group| group.awaits(*index, synced(index))));
        if !self.rewound.is_empty() {
            review
                .propose
                .push(Finding::Rewound(self.rewound.iter().map(|index| (*index, synced(index))).collect()));
        }
        if !groups.is_empty() {
            review
                .propose
                .extend(self.kept(stream).flat_map(|(at, tracked)| tracked.abandoned.findings(stream, at)));
        }
    }

    fn review_groups(&mut self, stream: &Stream, now: Duration, review: &mut Review) {
        let layout = &stream.layout;
        let polls = self.polling.is_some_and(|(at, _)| at <= now);
        let mut waiting = false;
        for group in stream.groups.values().filter(|group| group.reset.is_none()) {
            let to = self.next_generation(stream, group);
            if to == group.generation && to < layout.published() && !group.members.is_empty() {
                waiting = true;
                if polls {
                    let kept = layout.kept().map(|(index, _)| index);
                    review.inspect.extend(kept.filter(|&index| self.is_unfinished(stream, group, index)));
                }
            }
            review.propose.extend(self.progress(stream, group, to));
        }
        if let Some((_, done)) = self.polling.filter(|_| polls) {
            let [last, next] = [done, done + 1].map(|polls| limits::BARRIER_POLL.delay(polls));
            self.polling = (next > last).then_some((now + next, done + 1));
        }
        if let Some((at, _)) = self.polling.filter(|_| waiting) {
            review.again_by(at);
        }
    }

    /// Finds the generations and the removed shards that nobody needs any more.
    fn review_leftovers(&self, stream: &Stream, now: Duration, review: &mut Review) {
        let layout = &stream.layout;
        let generation = layout.published();
        if layout.oldest < generation {
            let first =
                |index| first_with_records(stream, index, self.view(index).map(|view| (view, view.first)));
            let oldest = layout.kept().map(|(index, _)| first(index)).fold(stream.oldest_in_use(), Ord::min);
            review.propose.extend((oldest > layout.oldest).then_some(Finding::Trimmed(oldest)));
        }
        let mut empty = BTreeSet::new();
        let mut retired = BTreeMap::new();
        for (&index, tracked) in self.shards.range(ShardIndex(layout.count())..) {
            let ordered = layout.shards.get(&index).and_then(|shard| shard.retiring);
            retired.extend(
                tracked.deleted.filter(|(done, _)| Some(*done) == ordered).map(|result| (index, result)),
            );
            if tracked.removed_at.is_some_and(|at| now >= at + limits::REMOVED_SHARD_STAYS)
                && tracked.view.as_ref().is_some_and(|view| view.generation == generation && is_empty(view))
            {
                empty.insert(index);
            }
        }
        let shards = if empty.is_empty() { empty } else { &empty & &stream.unused() };
        review.propose.extend((!shards.is_empty()).then_some(Finding::Unused { generation, shards }));
        review.propose.extend((!retired.is_empty()).then_some(Finding::Retired(retired)));
    }
}

/// Whether a shard has nothing that its deletion would lose.
fn is_empty(view: &ShardView) -> bool {
    let keeps = |it: &GroupView| it.dead_letters > 0 || it.held.keys > 0 || it.has_waiting_outputs();
    view.length == 0 && view.producers == 0 && !view.groups.iter().any(keeps)
}

/// The first generation that may have a record of interest in a shard, given a view and the first such
/// record in it. A view says nothing of its own generation or later ones, which can still grow.
pub(super) fn first_with_records(
    stream: &Stream,
    index: ShardIndex,
    seen: Option<(&ShardView, Option<EntryId>)>,
) -> Generation {
    let published = stream.layout.published();
    let Some(shard) = stream.layout.shards.get(&index) else { return published };
    let created = shard.cuts.first().map_or(published, |(sealed, _)| *sealed);
    let Some((view, record)) = seen else { return created };
    record.and_then(|id| shard.generation_of(id)).unwrap_or(published).min(view.generation).max(created)
}
