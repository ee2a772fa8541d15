//! A history, indexed by record, grant and drill. It judges nothing.
//!
//! It grows one event at a time, so the harness can wait on the same conditions that the checkers judge. Each process's
//! events must come in order. Events of different processes are compared only by their times.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rsc_protocol::KeyRange;

use super::model::{
    Attempt, Delivery, DrillWindow, EventRef, Group, GroupId, Incident, Ownership, Process, Record, Stream,
    StreamId, Switchover,
};
use crate::history::{Drill, Event, Grant, Kind, Place, ProcessId, RecordId, Role, Time, View};

#[derive(Default)]
pub(crate) struct Index {
    pub(crate) streams: Vec<Stream>,
    pub(crate) groups: Vec<Group>,
    pub(crate) processes: BTreeMap<ProcessId, Process>,
    pub(crate) records: BTreeMap<RecordId, Record>,
    pub(crate) ownerships: BTreeMap<(GroupId, Grant, ProcessId), Ownership>,
    pub(crate) drills: Vec<DrillWindow>,
    pub(crate) attempts: BTreeMap<u32, Attempt>,
    pub(crate) incidents: Vec<Incident>,
    pub(crate) switchovers: Vec<Switchover>,
    /// Each wait for the cluster to converge: its start, its end, and the last view.
    pub(crate) settle_waits: Vec<(Time, EventRef, View)>,
    pub(crate) ticks: Vec<Time>,
    events: usize,
}

impl Index {
    pub(crate) fn of(events: &[Event]) -> Self {
        let mut index = Self::default();
        events.iter().for_each(|event| index.add(event));
        index
    }

    pub(crate) fn add(&mut self, event: &Event) {
        let when = EventRef { at: event.at, event: self.events };
        self.events += 1;
        // An event about something that was never declared has nothing to attach to.
        let _ = self.attach(when, event.by, &event.kind);
    }

    fn attach(&mut self, when: EventRef, by: ProcessId, kind: &Kind) -> Option<()> {
        match kind {
            Kind::Stream { name, trims } => {
                self.streams.push(Stream {
                    name: name.clone(),
                    trims: *trims,
                    listed: None,
                    packed: false,
                    batches: BTreeMap::new(),
                });
            }
            Kind::Packed { stream } => self.streams.get_mut(*stream)?.packed = true,
            &Kind::Batch { stream, place, records } => {
                self.streams.get_mut(stream)?.batches.insert((place.0, place.1), records);
            }
            Kind::Group { stream, name } => {
                self.groups.push(Group {
                    stream: self.stream_id(stream)?,
                    name: name.clone(),
                    created: when.at,
                    by_key: false,
                    entered: BTreeMap::new(),
                });
            }
            Kind::Ordered { group, by_key } => self.groups.get_mut(*group)?.by_key |= by_key,
            Kind::Started { process, name, role } => {
                let (produces, consumes) = match &**role {
                    Role::Producer { stream, .. } | Role::Backlog { stream, .. } => {
                        (self.stream_id(stream), None)
                    }
                    Role::Consumer { stream, group, .. } => (None, self.group_id(stream, group)),
                    Role::EventStore { .. } | Role::Import { .. } | Role::Metadata | Role::Peer { .. } => {
                        (None, None)
                    }
                };
                let (name, started) = (name.clone(), when.at);
                let is_stage = matches!(**role, Role::Consumer { output: Some(_), .. });
                let new = Process {
                    name,
                    produces,
                    consumes,
                    is_stage,
                    started,
                    stopped: None,
                    clock: 0,
                    sends: Vec::new(),
                };
                self.processes.insert(*process, new);
            }
            Kind::Stopped { process } => self.processes.get_mut(process)?.stopped = Some(when.at),
            Kind::ClockJumped { seconds } => self.processes.get_mut(&by)?.clock = *seconds,

            &Kind::Send { seq, key, hash } => {
                let record = self.record(RecordId(by, seq));
                (record.sent, record.hash) = (Some((when, key)), hash);
                self.processes.get_mut(&by)?.sends.push((when.at, seq));
            }
            &Kind::Probed { record, kept } => self.record(record).probed = Some((when, kept)),
            Kind::Stored { seq, place } => self.record(RecordId(by, *seq)).stored = Some((when, *place)),
            Kind::NotStored { seq, .. } => self.record(RecordId(by, *seq)).refused = Some(when),
            Kind::Found { place, record, .. } => self.record((*record)?).found.push((when, *place)),
            Kind::Listed { stream } => self.streams.get_mut(*stream as usize)?.listed = Some(when),

            &Kind::Assigned { grant, generation } => {
                let new =
                    Ownership { assigned: when, generation, revoked: None, lost: None, first_delivery: None };
                let group = self.group_of(by)?;
                self.ownerships.entry((group, grant, by)).or_insert(new);
                self.groups[group].entered.entry(generation).or_insert(when.at);
            }
            Kind::Revoked { grant } => self.ownership(by, *grant)?.revoked = Some(when),
            Kind::Lost { grant } => self.ownership(by, *grant)?.lost = Some(when),
            &Kind::Begin { record, grant, id, moved_from, ref sequence } => {
                let (group, place) = (self.group_of(by)?, Place(moved_from.unwrap_or(grant.shard), id));
                let new = Delivery {
                    group,
                    process: by,
                    grant,
                    place,
                    sequence: sequence.clone(),
                    began: when,
                    done: None,
                    failed: None,
                    committed: None,
                };
                self.record(record).deliveries.push(new);
                self.ownership(by, grant)?.first_delivery.get_or_insert(when);
            }
            Kind::Done { record, grant } => self.delivery(by, *record, *grant)?.done = Some(when),
            Kind::Failed { record } | Kind::Delayed { record } => {
                self.records.get_mut(record)?.deliveries.iter_mut().rfind(|it| it.process == by)?.failed =
                    Some(when);
            }
            Kind::Committed { record, grant, asked } => {
                self.delivery(by, *record, *grant)?.committed = Some((*asked, when));
            }

            Kind::Injected { attempt, fault } => {
                let outcome = Err("the run ended first".into());
                self.attempts.insert(
                    *attempt,
                    Attempt { fault: fault.clone(), began: when.at, decided: None, healed: None, outcome },
                );
            }
            Kind::Held { attempt, proof } => self.decide(*attempt, when, Ok(proof.clone()))?,
            Kind::Missed { attempt, why } => self.decide(*attempt, when, Err(why.clone()))?,
            Kind::Healed => {
                let open = self.attempts.values_mut().rev().take_while(|attempt| attempt.healed.is_none());
                open.for_each(|attempt| attempt.healed = Some(when.at));
                self.switchovers.last_mut()?.healed.get_or_insert(when.at);
            }
            Kind::Switching => self.switchovers.push(Switchover { began: when, healed: None }),

            Kind::LosingData(scope) => {
                self.incidents.push(Incident { scope: scope.clone().sorted(), began: when, repaired: None });
            }
            Kind::Repaired => self.incidents.last_mut()?.repaired = Some(when),

            Kind::Tick => self.ticks.push(when.at),
            Kind::DrillBegan(drill) => {
                let drill = Drill::clone(drill);
                self.drills.push(DrillWindow {
                    drill,
                    began: when,
                    expect_flow: None,
                    resumed: None,
                    ended: None,
                    spoiled: false,
                });
            }
            Kind::ExpectFlow => self.drills.last_mut()?.expect_flow = Some(when),
            Kind::HandoversResume => self.drills.last_mut()?.resumed = Some(when),
            Kind::DrillEnded => self.drills.last_mut()?.ended = Some(when),
            Kind::DrillSpoiled => self.drills.last_mut()?.spoiled = true,
            Kind::Settled { since, view } => self.settle_waits.push((*since, when, View::clone(view))),

            Kind::Crashed { .. }
            | Kind::MaybeStored { .. }
            | Kind::DataLoss { .. }
            | Kind::Erred { .. }
            | Kind::Call { .. }
            | Kind::Return { .. }
            | Kind::Store(_)
            | Kind::Pipeline(_)
            | Kind::Peer { .. }
            | Kind::Request(_)
            | Kind::Cache(..)
            | Kind::Autoscaled { .. }
            | Kind::Balanced { .. }
            | Kind::Aborted { .. } => {}
        }
        Some(())
    }

    fn decide(&mut self, attempt: u32, when: EventRef, outcome: Result<String, String>) -> Option<()> {
        let attempt = self.attempts.get_mut(&attempt)?;
        (attempt.decided, attempt.outcome) = (Some(when.at), outcome);
        Some(())
    }

    fn record(&mut self, id: RecordId) -> &mut Record {
        self.records.entry(id).or_default()
    }

    fn ownership(&mut self, by: ProcessId, grant: Grant) -> Option<&mut Ownership> {
        self.ownerships.get_mut(&(self.group_of(by)?, grant, by))
    }

    fn delivery(&mut self, by: ProcessId, record: RecordId, grant: Grant) -> Option<&mut Delivery> {
        self.records.get_mut(&record)?.deliveries.iter_mut().rfind(|it| (it.process, it.grant) == (by, grant))
    }

    fn group_of(&self, process: ProcessId) -> Option<GroupId> {
        self.processes.get(&process)?.consumes
    }

    pub(crate) fn stream_id(&self, name: &str) -> Option<StreamId> {
        self.streams.iter().position(|stream| stream.name == name)
    }

    pub(crate) fn group_id(&self, stream: &str, name: &str) -> Option<GroupId> {
        let stream = self.stream_id(stream)?;
        self.groups.iter().position(|group| group.stream == stream && group.name == name)
    }

    pub(crate) fn group_name(&self, group: GroupId) -> String {
        let Group { stream, name, .. } = &self.groups[group];
        format!("{}/{name}", self.streams[*stream].name)
    }

    pub(crate) fn process_name(&self, process: ProcessId) -> String {
        self.processes.get(&process).map_or("harness".into(), |it| format!("{} #{process}", it.name))
    }

    pub(crate) fn stream_of(&self, record: RecordId) -> Option<StreamId> {
        self.processes.get(&record.0)?.produces
    }

    pub(crate) fn groups_of(&self, stream: StreamId) -> impl Iterator<Item = GroupId> {
        (0..self.groups.len()).filter(move |&group| self.groups[group].stream == stream)
    }

    /// Each stream that has a group: its number, its name and the name of its first group.
    pub(crate) fn one_group_of_each_stream(&self) -> Vec<(StreamId, String, String)> {
        let first = |(id, stream): (StreamId, &Stream)| {
            Some((id, stream.name.clone(), self.groups[self.groups_of(id).next()?].name.clone()))
        };
        self.streams.iter().enumerate().filter_map(first).collect()
    }

    /// The group's members that were alive at `at`.
    pub(crate) fn members_at(&self, group: GroupId, at: Time) -> impl Iterator<Item = ProcessId> {
        let ever = self.processes.iter().filter(move |(_, it)| it.consumes == Some(group));
        ever.map(|(&id, _)| id).filter(move |&id| self.is_alive(id, at))
    }

    pub(crate) fn is_alive(&self, process: ProcessId, at: Time) -> bool {
        self.processes
            .get(&process)
            .is_some_and(|it| it.started <= at && it.stopped.is_none_or(|end| end > at))
    }

    /// The grants that running processes held at `at`.
    pub(crate) fn held_at(
        &self,
        at: Time,
    ) -> impl Iterator<Item = (&(GroupId, Grant, ProcessId), &Ownership)> {
        self.ownerships.iter().filter(move |((.., process), ownership)| {
            ownership.assigned.at <= at
                && ownership.ended().is_none_or(|end| end.at > at)
                && self.is_alive(*process, at)
        })
    }

    /// The group's ownerships that overlap `from`, from its token on, in the order of their tokens.
    pub(crate) fn successors(
        &self,
        group: GroupId,
        from: Grant,
    ) -> impl Iterator<Item = (&(GroupId, Grant, ProcessId), &Ownership)> {
        let first = Grant { keys: KeyRange::new(0, 0).unwrap_or(from.keys), ..from };
        let later = self
            .ownerships
            .range((group, first, 0)..=(group, Grant { token: u64::MAX, ..from }, ProcessId::MAX));
        later.filter(move |((_, grant, _), _)| grant.overlaps(from))
    }

    /// The records that one process sent within `span`, in order.
    fn sent_by(
        &self,
        process: ProcessId,
        span: Range<Time>,
    ) -> impl DoubleEndedIterator<Item = (&RecordId, &Record)> {
        let sends = &self.processes[&process].sends;
        let sends = &sends[sends.partition_point(|&(at, _)| at <= span.start)..];
        let sends = &sends[..sends.partition_point(|&(at, _)| at <= span.end)];
        let ends = sends.first().zip(sends.last()).filter(|(first, last)| first.1 <= last.1).into_iter();
        ends.flat_map(move |(first, last)| {
            self.records.range(RecordId(process, first.1)..=RecordId(process, last.1))
        })
    }

    /// The records that were sent within `span`. Each producer's come latest first.
    pub(crate) fn sent_within(&self, span: Range<Time>) -> impl Iterator<Item = (&RecordId, &Record)> {
        self.processes.keys().flat_map(move |&process| self.sent_by(process, span.clone()).rev())
    }

    /// The living producers that stored nothing which they sent within `span`.
    pub(crate) fn idle_producers(&self, span: Range<Time>) -> impl Iterator<Item = (ProcessId, StreamId)> {
        let producers = self.processes.iter().filter_map(|(&id, process)| Some((id, process.produces?)));
        producers.filter(move |&(id, _)| {
            let stored = |record: &Record| record.stored.is_some_and(|(stored, _)| span.contains(&stored.at));
            self.is_alive(id, span.start) && !self.sent_by(id, span.clone()).any(|(_, it)| stored(it))
        })
    }

    /// The group's count of shards when the cluster was last at rest before `at`.
    pub(crate) fn shard_count(&self, group: GroupId, at: Time) -> Option<usize> {
        let views = self.settle_waits.iter().rev().filter(|(_, when, _)| when.at <= at);
        let mut seen = views.flat_map(|(.., view)| &view.groups);
        seen.find(|it| self.group_id(&it.stream, &it.name) == Some(group)).map(|it| it.owners.len())
    }

    /// Whether a loss of data or a switchover was under way at some time from `began` to `ended`.
    pub(super) fn meets_incident(&self, began: Time, ended: Time) -> bool {
        self.incidents.iter().any(|it| began < it.end() && ended >= it.scope.since)
    }

    pub(crate) fn ticks_within(&self, span: Range<Time>) -> &[Time] {
        let from = &self.ticks[self.ticks.partition_point(|&at| at < span.start)..];
        &from[..from.partition_point(|&at| at < span.end)]
    }

    /// How many faults of each kind took hold.
    pub(crate) fn held_faults(&self) -> HashMap<&str, usize> {
        let mut counts = HashMap::new();
        for attempt in self.attempts.values().filter(|attempt| attempt.outcome.is_ok()) {
            *counts.entry(attempt.fault.as_str()).or_default() += 1;
        }
        counts
    }
}
