//! Brings Redis in line with the state, and reports what it finds there.
//!
//! It keeps no list of things to do. A shard's next step and a stream's findings are worked out from the
//! state and the latest results, so any step or proposal may be lost, and a new leader starts from nothing.

mod incidents;
mod job;
mod lanes;
mod pace;
mod scope;
mod strays;
mod verifier;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::ShardView;
use rsc_protocol::{Incarnation, ShardIndex, ShardKey, SlotMap, StreamName};

use crate::group::Group;
use crate::state::{Grave, Stream};
use crate::{Action, Changes, Op, State, StepId, StepResult, tuning};
use incidents::Incidents;
use job::Job;
use lanes::{LaneId, Lanes};
use pace::Pace;
use work::{Place, Sent, Work};

/// One incarnation of a stream.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Stream(&'a Stream),
    Grave(Incarnation, &'a Grave),
}

impl<'a> Subject<'a> {
    fn find(state: &'a State, name: &StreamName, incarnation: Incarnation) -> Option<Self> {
        let stream = state.streams.get(name).filter(|stream| stream.incarnation == incarnation);
        stream.map(Self::Stream).or_else(|| Some(Self::Grave(incarnation, state.graves.get(&incarnation)?)))
    }

    fn incarnation(self) -> Incarnation {
        match self {
            Self::Stream(stream) => stream.incarnation,
            Self::Grave(incarnation, _) => incarnation,
        }
    }

    fn keys(self) -> BTreeMap<ShardIndex, &'a ShardKey> {
        match self {
            Self::Stream(Stream { layout, .. }) => {
                layout.shards.keys().filter_map(|&index| Some((index, layout.key(index)?))).collect()
            }
            Self::Grave(_, grave) => grave.keys.iter().map(|(index, key)| (*index, key)).collect(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Reconciler {
    cluster: Arc<str>,
    jobs: BTreeMap<Incarnation, Job>,
    by_name: BTreeMap<StreamName, BTreeSet<Incarnation>>,
    lanes: Lanes,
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
    lane: LaneId,
    sent: Sent,
    deadline: Duration,
}

/// Sweeps over all shards.
#[derive(Debug, Default)]
struct Audit {
    sweeps: u64,
    sweep_began: Duration,
    /// Where this sweep goes on, unless it is over.
    cursor: Option<(Incarnation, ShardIndex)>,
    pace: Pace,
}

impl Reconciler {
    pub(super) fn new(cluster: Arc<str>, state: &State, now: Duration) -> Self {
        let mut reconciler = Self {
            cluster,
            jobs: BTreeMap::new(),
            by_name: BTreeMap::new(),
            lanes: Lanes::new(),
            running: BTreeMap::new(),
            started: 0,
            retries: BTreeSet::new(),
            reviews: BTreeSet::new(),
            audit: Audit { sweep_began: now, ..Audit::default() },
            incidents: Incidents::default(),
        };
        for (&incarnation, grave) in &state.graves {
            reconciler.adopt(state, &grave.name, incarnation, now);
        }
        for stream in state.streams.values() {
            reconciler.adopt(state, &stream.name, stream.incarnation, now);
        }
        reconciler
    }

    pub(super) fn set_slot_map(&mut self, slots: SlotMap) {
        if slots == self.lanes.slots {
            return;
        }
        self.lanes.slots = slots;
        for (stream, shard) in self.lanes.drain() {
            if let Some(work) = self.jobs.get(&stream).and_then(|job| job.shards.get(&shard)) {
                self.lanes.push(stream, shard, &work.key);
            }
        }
    }

    pub(super) fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        let current = state.streams.get(&changes.stream).map(|stream| stream.incarnation);
        if changes.review || changes.all_shards {
            let mut incarnations = self.by_name.get(&changes.stream).cloned().unwrap_or_default();
            incarnations.extend(current);
            for incarnation in incarnations {
                self.adopt(state, &changes.stream, incarnation, now);
            }
        } else if let Some(incarnation) = current {
            changes.shards.iter().for_each(|&shard| self.enqueue(incarnation, shard));
        }
    }

    fn adopt(&mut self, state: &State, name: &StreamName, incarnation: Incarnation, now: Duration) {
        let incarnations = self.by_name.entry(name.clone()).or_default();
        let Some(subject) = Subject::find(state, name, incarnation) else {
            incarnations.remove(&incarnation);
            if incarnations.is_empty() {
                self.by_name.remove(name);
            }
            self.jobs.remove(&incarnation);
            return;
        };
        incarnations.insert(incarnation);
        let job = self.jobs.entry(incarnation).or_insert_with(|| Job::new(name.clone()));
        job.adopt(subject, now);
        let needy = job.shards.iter().filter(|(index, work)| work.need(subject, **index).is_some());
        for shard in needy.map(|(index, _)| *index).collect::<Vec<_>>() {
            self.enqueue(incarnation, shard);
        }
        self.review_by(incarnation, now);
    }

    /// Queues a shard's next step. A change cuts a backoff short, since it may be what was missing.
    fn enqueue(&mut self, stream: Incarnation, shard: ShardIndex) {
        let Some(job) = self.jobs.get_mut(&stream) else { return };
        let Some(work) = job.shards.get_mut(&shard) else { return };
        match work.place {
            Place::Queued | Place::Running(_) => return,
            Place::BackingOff(until) => _ = self.retries.remove(&(until, stream, shard)),
            Place::Idle => {}
        }
        work.place = Place::Queued;
        job.busy.insert(shard);
        self.lanes.push(stream, shard, &work.key);
        if work.urgent {
            self.lanes.hurry(stream, shard, &work.key);
        }
    }

    pub(super) fn hurry(&mut self, stream: Incarnation, shards: &[ShardIndex], now: Duration) {
        for &shard in shards {
            let work = self.jobs.get_mut(&stream).and_then(|job| job.shards.get_mut(&shard));
            let Some(work) = work.filter(|work| !work.urgent && self.audit.pace.may_hurry(now)) else {
                continue;
            };
            work.urgent = true;
            if work.place == Place::Queued {
                self.lanes.hurry(stream, shard, &work.key);
            }
            self.inspect(stream, shard);
        }
    }

    fn inspect(&mut self, stream: Incarnation, shard: ShardIndex) {
        let Some(work) = self.work(stream, shard) else { return };
        work.look = true;
        if work.place == Place::Idle {
            self.enqueue(stream, shard);
        }
    }

    fn work(&mut self, stream: Incarnation, shard: ShardIndex) -> Option<&mut Work> {
        self.jobs.get_mut(&stream)?.shards.get_mut(&shard)
    }

    fn review_by(&mut self, stream: Incarnation, time: Duration) {
        if let Some(job) = self.jobs.get_mut(&stream).filter(|job| job.review_at.is_none_or(|at| time < at)) {
            if let Some(later) = job.review_at.replace(time) {
                self.reviews.remove(&(later, stream));
            }
            self.reviews.insert((time, stream));
        }
    }

    /// A member says that it has read these shards up to their cuts.
    pub(super) fn hint(&mut self, stream: &Stream, group: &Group, shards: &[ShardIndex]) {
        for &shard in shards.iter().filter(|_| group.generation < stream.layout.published()) {
            let job = self.jobs.get(&stream.incarnation);
            if job.is_some_and(|job| job.reached(stream, group, shard) <= group.generation) {
                self.inspect(stream.incarnation, shard);
            }
        }
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        let ready = self.lanes.is_ready().then_some(Duration::ZERO);
        let retry = self.retries.first().map(|(at, ..)| *at);
        let review = self.reviews.first().map(|(at, _)| *at);
        let audit = self.audit.cursor.map(|_| self.audit.pace.due());
        [ready, retry, review, audit].into_iter().flatten().min()
    }

    pub(super) fn poll(&mut self, state: &State, now: Duration, actions: &mut Vec<Action>) {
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
        self.incidents.poll(state, &self.jobs, now, actions);
        while let Some((lane, stream, shard)) = self.lanes.pop() {
            match self.start(state, lane, stream, shard, now) {
                Some(action) => actions.push(action),
                None => self.lanes.free(lane),
            }
        }
    }

    fn review(&mut self, state: &State, incarnation: Incarnation, now: Duration, actions: &mut Vec<Action>) {
        let Some(stream) = self.jobs.get(&incarnation).map(|job| job.name.clone()) else { return };
        let trouble = self.trouble(&stream);
        let Some((job, subject)) =
            self.jobs.get_mut(&incarnation).zip(Subject::find(state, &stream, incarnation))
        else {
            return;
        };
        job.review_at = None;
        let review = job.review(subject, trouble, now);
        let found = |finding| Action::Propose(Op::Found { stream: stream.clone(), incarnation, finding });
        actions.extend(review.propose.into_iter().map(found));
        review.inspect.into_iter().for_each(|shard| self.inspect(incarnation, shard));
        if let Some(again) = review.again {
            self.review_by(incarnation, again);
        }
    }

    fn sweep(&mut self, state: &State, now: Duration) {
        let audit = &mut self.audit;
        if audit.cursor.is_none() && now >= audit.sweep_began + tuning::AUDIT_PERIOD {
            audit.sweeps += 1;
            audit.sweep_began = now;
            audit.cursor = Some(Default::default());
            audit.pace.begin_sweep(state, now);
            self.incidents.begin_sweep();
        }
        let Some((first_stream, first_shard)) = audit.cursor else { return };
        let mut rest = self.jobs.range(first_stream..).flat_map(|(&stream, job)| {
            let first = if stream == first_stream { first_shard } else { ShardIndex(0) };
            job.shards.range(first..).map(move |(&shard, _)| (stream, shard))
        });
        let batch: Vec<_> = rest.by_ref().take(audit.pace.take(now)).collect();
        audit.cursor = rest.next();
        for (stream, shard) in batch {
            let with_idle = self.audit.pace.includes_idle(self.audit.sweeps + stream.0 + u64::from(shard.0));
            if let Some(work) = self.work(stream, shard) {
                work.scope.wants_all |= with_idle;
            }
            self.inspect(stream, shard);
        }
    }

    fn start(
        &mut self,
        state: &State,
        lane: LaneId,
        stream: Incarnation,
        shard: ShardIndex,
        now: Duration,
    ) -> Option<Action> {
        let job = self.jobs.get_mut(&stream)?;
        let subject = Subject::find(state, &job.name, stream)?;
        let work = job.shards.get_mut(&shard).filter(|work| work.place == Place::Queued)?;
        // A stream gets its keys only once every earlier stream of its name has given them up.
        let is_heir = matches!(subject, Subject::Stream(_)) && self.by_name.get(&job.name)?.len() > 1;
        let need = work.need(subject, shard).filter(|_| !is_heir);
        let Some((sent, step)) =
            need.and_then(|sent| Some((sent, work.start(sent, subject, shard, &self.cluster)?)))
        else {
            (work.place, work.urgent) = (Place::Idle, false);
            job.busy.remove(&shard);
            return None;
        };
        self.started += 1;
        let id = StepId(self.started);
        work.place = Place::Running(id);
        self.running.insert(id, Running { stream, shard, lane, sent, deadline: now + tuning::STEP_TIMEOUT });
        Some(Action::Run(id, step))
    }

    pub(super) fn completed(&mut self, state: &State, id: StepId, result: StepResult, now: Duration) {
        let Some(Running { stream, shard, lane, sent, .. }) = self.running.remove(&id) else { return };
        self.lanes.free(lane);
        let Some(job) = self.jobs.get_mut(&stream) else { return };
        let Some(subject) = Subject::find(state, &job.name, stream) else { return };
        let Some(work) = job.shards.get_mut(&shard).filter(|work| work.place == Place::Running(id)) else {
            return;
        };
        let loss = work.finish(subject, shard, sent, result, now);
        let (failed, needs_more) = (work.fault.is_some(), work.need(subject, shard).is_some());
        (work.place, work.urgent) = (Place::Idle, work.urgent && needs_more && !failed);
        job.busy.remove(&shard);
        if loss.is_some() {
            self.audit.pace.note_loss();
        }
        if failed {
            job.failing.insert(shard);
        } else {
            job.failing.remove(&shard);
        }
        if failed && needs_more {
            let until = now + work.backoff();
            work.place = Place::BackingOff(until);
            self.retries.insert((until, stream, shard));
        }
        if let Sent::Sync { .. } = sent {
            job.rewound.insert(shard);
        }
        let at_once = job.count(shard, now) || job.busy.is_empty();
        if let Some(sign) = loss {
            self.incidents.note(state, (&job.name, stream, &job.shards[&shard].key), sign, now);
        }
        // A failure shortens the patience of a new stream that waits for this one's keys.
        let heir = state.streams.get(&job.name).map(|it| it.incarnation).filter(|&it| failed && it != stream);
        if needs_more && !failed {
            self.enqueue(stream, shard);
        }
        for stream in heir.into_iter().chain([stream]) {
            self.review_by(stream, if at_once { now } else { now + tuning::REVIEW_DELAY });
        }
    }

    pub(super) fn streams(&self) -> impl Iterator<Item = &StreamName> {
        self.by_name.keys()
    }

    pub(super) fn trouble(&self, name: &StreamName) -> Option<String> {
        let jobs = self.by_name.get(name)?.iter().filter_map(|incarnation| self.jobs.get(incarnation));
        let first = &jobs.clone().find_map(|job| job.faults().next())?.cause;
        Some(match jobs.map(|job| job.failing.len()).sum::<usize>() {
            0 | 1 => first.clone(),
            all => format!("{first} (and {} more shard(s))", all - 1),
        })
    }

    pub(super) fn views(&self, stream: Incarnation) -> BTreeMap<ShardIndex, ShardView> {
        let shards = self.jobs.get(&stream).into_iter().flat_map(|job| &job.shards);
        shards
            .filter(|(_, work)| work.fault.is_none())
            .filter_map(|(index, work)| Some((*index, work.view.clone()?)))
            .collect()
    }
}
