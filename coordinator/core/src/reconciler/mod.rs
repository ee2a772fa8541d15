//! Brings Redis in line with the state, and reports what it finds there.
//!
//! It is level-triggered, like a Kubernetes controller, and keeps no list of things to do. A shard's next step
//! (`shard`) and a stream's findings (`stream`, `groups`) are worked out from the state and the latest results. So any step or
//! proposal may be lost, and a new leader starts from nothing.

mod abandoned;
mod audit;
mod desired;
mod group_filter;
mod groups;
mod held_moves;
mod incidents;
mod scheduler;
mod shard;
mod stream;
mod verifier;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::ShardView;
use rsc_protocol::{Incarnation, ShardIndex, SlotMap, StreamName};

use self::audit::Audit;
use self::desired::Desired;
use self::incidents::Incidents;
use self::scheduler::{PrimaryId, Scheduler};
use self::shard::{Activity, ShardTracker, StepKind};
use self::stream::StreamTracker;
use crate::action::{Action, StepId, StepResult};
use crate::autoscaler::KeySample;
use crate::changes::Changes;
use crate::command::Op;
use crate::group::Group;
use crate::limits;
use crate::state::State;
use crate::stream::Stream;

#[derive(Debug)]
pub(crate) struct Reconciler {
    cluster: Arc<str>,
    trackers: BTreeMap<Incarnation, StreamTracker>,
    by_name: BTreeMap<StreamName, BTreeSet<Incarnation>>,
    scheduler: Scheduler,
    /// Ids rise with time, so the first is the oldest.
    running: BTreeMap<StepId, Running>,
    started: u64,
    retries: BTreeSet<(Duration, Incarnation, ShardIndex)>,
    reviews: BTreeSet<(Duration, Incarnation)>,
    audit: Audit,
    incidents: Incidents,
}

#[derive(Debug)]
struct Running {
    stream: Incarnation,
    shard: ShardIndex,
    primary: PrimaryId,
    kind: StepKind,
    deadline: Duration,
}

impl Reconciler {
    pub(crate) fn new(cluster: Arc<str>, state: &State, now: Duration) -> Self {
        let mut reconciler = Self {
            cluster,
            trackers: BTreeMap::new(),
            by_name: BTreeMap::new(),
            scheduler: Scheduler::new(),
            running: BTreeMap::new(),
            started: 0,
            retries: BTreeSet::new(),
            reviews: BTreeSet::new(),
            audit: Audit::new(now),
            incidents: Incidents::default(),
        };
        for (&incarnation, tombstone) in &state.tombstones {
            reconciler.track(state, &tombstone.name, incarnation, now);
        }
        for stream in state.streams.values() {
            reconciler.track(state, &stream.name, stream.incarnation, now);
        }
        reconciler
    }

    pub(crate) fn set_slot_map(&mut self, slots: SlotMap) {
        if slots == self.scheduler.slots {
            return;
        }
        self.scheduler.slots = slots;
        for (stream, shard) in self.scheduler.drain() {
            if let Some(tracked) = self.trackers.get(&stream).and_then(|it| it.shards.get(&shard)) {
                self.scheduler.push(stream, shard, &tracked.key);
            }
        }
    }

    pub(crate) fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        let current = state.streams.get(&changes.stream).map(|stream| stream.incarnation);
        if changes.review || changes.all_shards {
            let mut incarnations = self.by_name.get(&changes.stream).cloned().unwrap_or_default();
            incarnations.extend(current);
            for incarnation in incarnations {
                self.track(state, &changes.stream, incarnation, now);
            }
        } else if let Some(incarnation) = current {
            changes.shards.iter().for_each(|&shard| self.enqueue(incarnation, shard));
        }
    }

    /// Starts, updates or ends the tracking of one incarnation of a stream.
    fn track(&mut self, state: &State, name: &StreamName, incarnation: Incarnation, now: Duration) {
        let incarnations = self.by_name.entry(name.clone()).or_default();
        let Some(desired) = Desired::find(state, name, incarnation) else {
            incarnations.remove(&incarnation);
            if incarnations.is_empty() {
                self.by_name.remove(name);
            }
            self.trackers.remove(&incarnation);
            return;
        };
        incarnations.insert(incarnation);
        let tracker = self.trackers.entry(incarnation).or_insert_with(|| StreamTracker::new(name.clone()));
        tracker.track(desired, now);
        let needy = tracker.shards.iter().filter(|(index, tracked)| tracked.need(desired, **index).is_some());
        for shard in needy.map(|(index, _)| *index).collect::<Vec<_>>() {
            self.enqueue(incarnation, shard);
        }
        self.review_by(incarnation, now);
    }

    /// Queues a shard's next step. This ends a backoff early, since a change to the state may have fixed the failure.
    fn enqueue(&mut self, stream: Incarnation, shard: ShardIndex) {
        let Some(tracker) = self.trackers.get_mut(&stream) else { return };
        let Some(tracked) = tracker.shards.get_mut(&shard) else { return };
        match tracked.activity {
            Activity::Queued | Activity::Running(_) => return,
            Activity::BackingOff(until) => _ = self.retries.remove(&(until, stream, shard)),
            Activity::Idle => {}
        }
        tracked.activity = Activity::Queued;
        tracker.busy.insert(shard);
        self.scheduler.push(stream, shard, &tracked.key);
        if tracked.urgent {
            self.scheduler.prioritize(stream, shard, &tracked.key);
        }
    }

    pub(crate) fn prioritize(&mut self, stream: Incarnation, shards: &[ShardIndex], now: Duration) {
        for &shard in shards {
            let tracked = self.trackers.get_mut(&stream).and_then(|it| it.shards.get_mut(&shard));
            let Some(tracked) = tracked.filter(|tracked| !tracked.urgent && self.audit.may_prioritize(now))
            else {
                continue;
            };
            tracked.urgent = true;
            if tracked.activity == Activity::Queued {
                self.scheduler.prioritize(stream, shard, &tracked.key);
            }
            self.inspect(stream, shard);
        }
    }

    fn inspect(&mut self, stream: Incarnation, shard: ShardIndex) {
        let Some(tracked) = self.shard_mut(stream, shard) else { return };
        tracked.inspection_due = true;
        if tracked.activity == Activity::Idle {
            self.enqueue(stream, shard);
        }
    }

    fn shard_mut(&mut self, stream: Incarnation, shard: ShardIndex) -> Option<&mut ShardTracker> {
        self.trackers.get_mut(&stream)?.shards.get_mut(&shard)
    }

    fn review_by(&mut self, stream: Incarnation, time: Duration) {
        if let Some(tracker) =
            self.trackers.get_mut(&stream).filter(|it| it.review_at.is_none_or(|at| time < at))
        {
            if let Some(later) = tracker.review_at.replace(time) {
                self.reviews.remove(&(later, stream));
            }
            self.reviews.insert((time, stream));
        }
    }

    /// A member says that it has read these shards up to their cuts.
    pub(crate) fn hint(&mut self, stream: &Stream, group: &Group, shards: &[ShardIndex]) {
        for &shard in shards.iter().filter(|_| group.generation < stream.layout.published()) {
            let tracker = self.trackers.get(&stream.incarnation);
            if tracker.is_some_and(|it| it.is_unfinished(stream, group, shard)) {
                self.inspect(stream.incarnation, shard);
            }
        }
    }

    pub(crate) fn next_wake(&self) -> Option<Duration> {
        let ready = self.scheduler.is_ready().then_some(Duration::ZERO);
        let retry = self.retries.first().map(|(at, ..)| *at);
        let review = self.reviews.first().map(|(at, _)| *at);
        let audit = self.audit.cursor.map(|_| self.audit.due());
        [ready, retry, review, audit].into_iter().flatten().min()
    }

    pub(crate) fn poll(&mut self, state: &State, now: Duration, actions: &mut Vec<Action>) {
        while let Some((&step, _)) = self.running.first_key_value().filter(|(_, it)| it.deadline <= now) {
            self.completed(state, step, StepResult::Failed("Redis does not answer".into()), now);
        }
        while let Some(&(at, stream, shard)) = self.retries.first().filter(|(at, ..)| *at <= now) {
            self.retries.remove(&(at, stream, shard));
            self.enqueue(stream, shard);
        }
        while let Some(&(at, stream)) = self.reviews.first().filter(|(at, _)| *at <= now) {
            self.reviews.remove(&(at, stream));
            self.review(state, stream, now, actions);
        }
        self.sweep(state, now);
        self.incidents.poll(state, &self.trackers, now, actions);
        while let Some((primary, stream, shard)) = self.scheduler.pop() {
            match self.start(state, primary, stream, shard, now) {
                Some(action) => actions.push(action),
                None => self.scheduler.free(primary),
            }
        }
    }

    fn review(&mut self, state: &State, incarnation: Incarnation, now: Duration, actions: &mut Vec<Action>) {
        let Some(stream) = self.trackers.get(&incarnation).map(|it| it.name.clone()) else {
            return;
        };
        let error = self.stream_error(&stream);
        let Some((tracker, desired)) =
            self.trackers.get_mut(&incarnation).zip(Desired::find(state, &stream, incarnation))
        else {
            return;
        };
        tracker.review_at = None;
        let review = tracker.review(desired, error, now);
        let found = |finding| Action::Propose(Op::Found { stream: stream.clone(), incarnation, finding });
        actions.extend(review.propose.into_iter().map(found));
        review.inspect.into_iter().for_each(|shard| self.inspect(incarnation, shard));
        if let Some(again) = review.again {
            self.review_by(incarnation, again);
        }
    }

    /// Inspects the shards that the audit has reached.
    fn sweep(&mut self, state: &State, now: Duration) {
        let audit = &mut self.audit;
        if audit.begin_sweep_if_due(state, now) {
            self.incidents.begin_sweep();
        }
        let Some((first_stream, first_shard)) = audit.cursor else { return };
        let mut rest = self.trackers.range(first_stream..).flat_map(|(&stream, tracker)| {
            let first = if stream == first_stream { first_shard } else { ShardIndex(0) };
            tracker.shards.range(first..).map(move |(&shard, _)| (stream, shard))
        });
        let batch: Vec<_> = rest.by_ref().take(audit.take(now)).collect();
        audit.cursor = rest.next();
        for (stream, shard) in batch {
            let with_idle = self.audit.includes_idle(stream, shard);
            if let Some(tracked) = self.shard_mut(stream, shard) {
                tracked.group_filter.wants_all |= with_idle;
            }
            self.inspect(stream, shard);
        }
    }

    fn start(
        &mut self,
        state: &State,
        primary: PrimaryId,
        stream: Incarnation,
        shard: ShardIndex,
        now: Duration,
    ) -> Option<Action> {
        let tracker = self.trackers.get_mut(&stream)?;
        let desired = Desired::find(state, &tracker.name, stream)?;
        let tracked = tracker.shards.get_mut(&shard).filter(|it| it.activity == Activity::Queued)?;
        // A stream gets its keys only once every earlier stream of its name has given them up.
        let awaits_predecessor =
            matches!(desired, Desired::Stream(_)) && self.by_name.get(&tracker.name)?.len() > 1;
        let need = tracked.need(desired, shard).filter(|_| !awaits_predecessor);
        let Some((kind, step)) =
            need.and_then(|kind| Some((kind, tracked.start(kind, desired, shard, &self.cluster)?)))
        else {
            (tracked.activity, tracked.urgent) = (Activity::Idle, false);
            tracker.busy.remove(&shard);
            return None;
        };
        self.started += 1;
        let id = StepId(self.started);
        tracked.activity = Activity::Running(id);
        self.running
            .insert(id, Running { stream, shard, primary, kind, deadline: now + limits::STEP_TIMEOUT });
        Some(Action::Run(id, step))
    }

    pub(crate) fn completed(&mut self, state: &State, id: StepId, result: StepResult, now: Duration) {
        let Some(Running { stream, shard, primary, kind, .. }) = self.running.remove(&id) else { return };
        self.scheduler.free(primary);
        let Some(tracker) = self.trackers.get_mut(&stream) else { return };
        let Some(desired) = Desired::find(state, &tracker.name, stream) else { return };
        let Some(tracked) = tracker.shards.get_mut(&shard).filter(|it| it.activity == Activity::Running(id))
        else {
            return;
        };
        let loss = tracked.finish(desired, shard, kind, result, now);
        let (failed, needs_more) = (tracked.failure.is_some(), tracked.need(desired, shard).is_some());
        (tracked.activity, tracked.urgent) = (Activity::Idle, tracked.urgent && needs_more && !failed);
        tracker.busy.remove(&shard);
        if loss.is_some() {
            self.audit.note_loss();
        }
        if failed {
            tracker.failing.insert(shard);
        } else {
            tracker.failing.remove(&shard);
        }
        if failed && needs_more {
            let until = now + tracked.backoff();
            tracked.activity = Activity::BackingOff(until);
            self.retries.insert((until, stream, shard));
        }
        if let StepKind::Sync { .. } = kind {
            tracker.rewound.insert(shard);
        }
        let at_once = tracker.note_result(shard, now) || tracker.busy.is_empty();
        if let Some(signal) = loss {
            self.incidents.note(state, (&tracker.name, stream, &tracker.shards[&shard].key), signal, now);
        }
        // A new stream that waits for this one's keys is given up sooner after a failure, so it is reviewed too.
        let successor =
            state.streams.get(&tracker.name).map(|it| it.incarnation).filter(|&it| failed && it != stream);
        if needs_more && !failed {
            self.enqueue(stream, shard);
        }
        for stream in successor.into_iter().chain([stream]) {
            self.review_by(stream, if at_once { now } else { now + limits::REVIEW_DELAY });
        }
    }

    pub(crate) fn slots(&self) -> &SlotMap {
        &self.scheduler.slots
    }

    /// A shard's latest view and when it came, unless its last step failed.
    pub(crate) fn seen(&self, stream: Incarnation, shard: ShardIndex) -> Option<(Duration, &ShardView)> {
        let tracked = self.trackers.get(&stream)?.shards.get(&shard).filter(|it| it.failure.is_none())?;
        Some((tracked.seen_at, tracked.view.as_ref()?))
    }

    /// Asks for the keys of a shard's newest `records`, for [`Self::take_key_sample`].
    pub(crate) fn sample_keys(&mut self, stream: Incarnation, shard: ShardIndex, records: usize) {
        let Some(tracked) = self.shard_mut(stream, shard) else { return };
        (tracked.sample_due, tracked.sample) = (Some(records), None);
        if tracked.activity == Activity::Idle {
            self.enqueue(stream, shard);
        }
    }

    pub(crate) fn take_key_sample(&mut self, stream: Incarnation, shard: ShardIndex) -> Option<KeySample> {
        self.shard_mut(stream, shard)?.sample.take()
    }

    pub(crate) fn streams(&self) -> impl Iterator<Item = &StreamName> {
        self.by_name.keys()
    }

    pub(crate) fn stream_error(&self, name: &StreamName) -> Option<String> {
        let trackers =
            self.by_name.get(name)?.iter().filter_map(|incarnation| self.trackers.get(incarnation));
        let first = &trackers.clone().find_map(|it| it.failures().next())?.cause;
        Some(match trackers.map(|it| it.failing.len()).sum::<usize>() {
            0 | 1 => first.clone(),
            all => format!("{first} (and {} more shard(s))", all - 1),
        })
    }

    pub(crate) fn views(&self, stream: Incarnation) -> BTreeMap<ShardIndex, ShardView> {
        let shards = self.trackers.get(&stream).into_iter().flat_map(|tracker| &tracker.shards);
        shards
            .filter(|(_, tracked)| tracked.failure.is_none())
            .filter_map(|(index, tracked)| Some((*index, tracked.view.clone()?)))
            .collect()
    }
}
