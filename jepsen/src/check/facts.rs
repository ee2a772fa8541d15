//! A history, indexed by record, grant and drill. It judges nothing.
//!
//! It grows one event at a time, so the harness waits on the very conditions that the checkers judge. Only
//! the order of one process's events matters to it; between processes, only their times do.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use rsc::EntryId;

use super::incident::Incident;
use crate::history::{Drill, Event, Grant, Place, ProcessId, RecordId, Role, Time, View, What};

/// An event's time, and its position in the history.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    pub(crate) at: Time,
    pub(crate) event: usize,
}

/// The position of a stream in [`Facts::streams`].
pub(crate) type StreamId = usize;
/// The position of a group in [`Facts::groups`].
pub(crate) type GroupId = usize;

#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) streams: Vec<Stream>,
    pub(crate) groups: Vec<Group>,
    pub(crate) processes: BTreeMap<ProcessId, Process>,
    pub(crate) records: BTreeMap<RecordId, Record>,
    pub(crate) tenures: BTreeMap<(GroupId, Grant, ProcessId), Tenure>,
    pub(crate) drills: Vec<Window>,
    pub(crate) strikes: BTreeMap<u32, Strike>,
    pub(crate) incidents: Vec<Incident>,
    pub(crate) switchovers: Vec<Switchover>,
    /// Each wait for the cluster to come to rest: its start, its end, and the last look.
    pub(crate) rests: Vec<(Time, Mark, View)>,
    pub(crate) pulses: Vec<Time>,
    events: usize,
}

pub(crate) struct Stream {
    pub(crate) name: String,
    pub(crate) trims: bool,
    pub(crate) listed: Option<Mark>,
}

pub(crate) struct Group {
    pub(crate) stream: StreamId,
    pub(crate) name: String,
    pub(crate) created: Time,
}

pub(crate) struct Process {
    pub(crate) name: String,
    /// The stream that it sends to.
    pub(crate) produces: Option<StreamId>,
    pub(crate) consumes: Option<GroupId>,
    pub(crate) started: Time,
    pub(crate) stopped: Option<Time>,
    /// Seconds that its wall clock is ahead.
    pub(crate) clock: i64,
}

#[derive(Default)]
pub(crate) struct Record {
    /// When, and with which key.
    pub(crate) sent: Option<(Mark, u32)>,
    pub(crate) stored: Option<(Mark, Place)>,
    pub(crate) refused: Option<Mark>,
    pub(crate) found: Vec<(Mark, Place)>,
    pub(crate) deliveries: Vec<Delivery>,
}

pub(crate) struct Delivery {
    pub(crate) group: GroupId,
    pub(crate) process: ProcessId,
    pub(crate) grant: Grant,
    pub(crate) id: EntryId,
    pub(crate) began: Mark,
    pub(crate) done: Option<Mark>,
    /// When it was acknowledged, and when Redis confirmed that.
    pub(crate) committed: Option<(Time, Mark)>,
}

/// One process's time with one grant.
pub(crate) struct Tenure {
    pub(crate) assigned: Mark,
    pub(crate) generation: u64,
    pub(crate) revoked: Option<Mark>,
    pub(crate) lost: Option<Mark>,
    /// The first record handed out, which proves that the shard's guard knew the grant by then.
    pub(crate) first_delivery: Option<Mark>,
}

pub(crate) struct Window {
    pub(crate) drill: Drill,
    pub(crate) began: Mark,
    pub(crate) expect_flow: Option<Mark>,
    pub(crate) resumed: Option<Mark>,
    pub(crate) ended: Option<Mark>,
    pub(crate) spoiled: bool,
}

pub(crate) struct Switchover {
    pub(crate) began: Mark,
    healed: Option<Time>,
}

pub(crate) struct Strike {
    pub(crate) fault: String,
    pub(crate) began: Time,
    pub(crate) decided: Option<Time>,
    pub(crate) healed: Option<Time>,
    /// The proof that it took hold, or why it did not.
    pub(crate) outcome: Result<String, String>,
}

impl Record {
    /// Each place at which it was seen: in its receipt, its deliveries and Redis's final contents.
    pub(crate) fn sightings(&self) -> impl Iterator<Item = (Mark, Place)> {
        let delivered = self.deliveries.iter().map(|it| (it.began, Place(it.grant.shard, it.id)));
        self.stored.into_iter().chain(delivered).chain(self.found.iter().copied())
    }

    pub(crate) fn deliveries_to(&self, group: GroupId) -> impl Iterator<Item = &Delivery> {
        self.deliveries.iter().filter(move |delivery| delivery.group == group)
    }

    pub(crate) fn first_done(&self, group: GroupId) -> Option<Mark> {
        self.deliveries_to(group).filter_map(|delivery| delivery.done).min()
    }

    pub(crate) fn sent_after(&self, time: Time) -> bool {
        self.sent.is_some_and(|(sent, _)| sent.at > time)
    }

    pub(crate) fn send(&self) -> Option<Mark> {
        self.sent.map(|(mark, _)| mark)
    }
}

impl Tenure {
    pub(crate) fn ended(&self) -> Option<Mark> {
        self.revoked.max(self.lost)
    }

    pub(crate) fn was_handed_over(&self) -> bool {
        self.revoked.is_some() && self.lost.is_none()
    }
}

impl Window {
    pub(crate) fn span(&self) -> Range<Time> {
        self.began.at..self.ended.map_or(Time::MAX, |ended| ended.at)
    }
}

impl Switchover {
    pub(crate) fn span(&self) -> Range<Time> {
        self.began.at..self.healed.unwrap_or(Time::MAX)
    }
}

impl Facts {
    pub(crate) fn of(events: &[Event]) -> Self {
        let mut facts = Self::default();
        events.iter().for_each(|event| facts.add(event));
        facts
    }

    pub(crate) fn add(&mut self, event: &Event) {
        let mark = Mark { at: event.at, event: self.events };
        self.events += 1;
        // An event about something that was never declared has nothing to attach to.
        let _ = self.attach(mark, event.by, &event.what);
    }

    fn attach(&mut self, mark: Mark, by: ProcessId, what: &What) -> Option<()> {
        match what {
            What::Stream { name, trims } => {
                self.streams.push(Stream { name: name.clone(), trims: *trims, listed: None });
            }
            What::Group { stream, name } => {
                self.groups.push(Group {
                    stream: self.stream_id(stream)?,
                    name: name.clone(),
                    created: mark.at,
                });
            }
            What::Started { process, name, role } => {
                let (produces, consumes) = match &**role {
                    Role::Producer { stream, .. } => (self.stream_id(stream), None),
                    Role::Consumer { stream, group, .. } => (None, self.group_id(stream, group)),
                    Role::EventStore { .. } | Role::Metadata | Role::Peer { .. } => (None, None),
                };
                let (name, started) = (name.clone(), mark.at);
                let life = Process { name, produces, consumes, started, stopped: None, clock: 0 };
                self.processes.insert(*process, life);
            }
            What::Stopped { process } => self.processes.get_mut(process)?.stopped = Some(mark.at),
            What::ClockJumped { seconds } => self.processes.get_mut(&by)?.clock = *seconds,

            What::Send { seq, key } => self.record(RecordId(by, *seq)).sent = Some((mark, *key)),
            What::Stored { seq, place } => self.record(RecordId(by, *seq)).stored = Some((mark, *place)),
            What::NotStored { seq, .. } => self.record(RecordId(by, *seq)).refused = Some(mark),
            What::Found { place, record, .. } => self.record((*record)?).found.push((mark, *place)),
            What::Listed { stream } => self.streams.get_mut(*stream as usize)?.listed = Some(mark),

            &What::Assigned { grant, generation } => {
                let new =
                    Tenure { assigned: mark, generation, revoked: None, lost: None, first_delivery: None };
                self.tenures.entry((self.group_of(by)?, grant, by)).or_insert(new);
            }
            What::Revoked { grant } => self.tenure(by, *grant)?.revoked = Some(mark),
            What::Lost { grant } => self.tenure(by, *grant)?.lost = Some(mark),
            &What::Begin { record, grant, id } => {
                let group = self.group_of(by)?;
                let new =
                    Delivery { group, process: by, grant, id, began: mark, done: None, committed: None };
                self.record(record).deliveries.push(new);
                self.tenure(by, grant)?.first_delivery.get_or_insert(mark);
            }
            What::Done { record, grant } => self.delivery(by, *record, *grant)?.done = Some(mark),
            What::Committed { record, grant, asked } => {
                self.delivery(by, *record, *grant)?.committed = Some((*asked, mark));
            }

            What::Struck { strike, fault } => {
                let outcome = Err("the run ended first".into());
                self.strikes.insert(
                    *strike,
                    Strike { fault: fault.clone(), began: mark.at, decided: None, healed: None, outcome },
                );
            }
            What::Held { strike, proof } => self.decide(*strike, mark, Ok(proof.clone()))?,
            What::Missed { strike, why } => self.decide(*strike, mark, Err(why.clone()))?,
            What::Healed => {
                let open = self.strikes.values_mut().rev().take_while(|strike| strike.healed.is_none());
                open.for_each(|strike| strike.healed = Some(mark.at));
                self.switchovers.last_mut()?.healed.get_or_insert(mark.at);
            }
            What::Switching => self.switchovers.push(Switchover { began: mark, healed: None }),

            What::Destroying(harm) => {
                self.incidents.push(Incident { harm: (**harm).clone(), began: mark, repaired: None });
            }
            What::Repaired => self.incidents.last_mut()?.repaired = Some(mark),

            What::Pulse => self.pulses.push(mark.at),
            What::DrillBegan(drill) => {
                let drill = Drill::clone(drill);
                self.drills.push(Window {
                    drill,
                    began: mark,
                    expect_flow: None,
                    resumed: None,
                    ended: None,
                    spoiled: false,
                });
            }
            What::ExpectFlow => self.drills.last_mut()?.expect_flow = Some(mark),
            What::HandoversResume => self.drills.last_mut()?.resumed = Some(mark),
            What::DrillEnded => self.drills.last_mut()?.ended = Some(mark),
            What::DrillSpoiled => self.drills.last_mut()?.spoiled = true,
            What::Settled { since, view } => self.rests.push((*since, mark, View::clone(view))),

            What::Crashed { .. }
            | What::MaybeStored { .. }
            | What::Failed { .. }
            | What::DataLoss { .. }
            | What::Erred { .. }
            | What::Call { .. }
            | What::Return { .. }
            | What::Store(_)
            | What::Peer { .. }
            | What::Aborted { .. } => {}
        }
        Some(())
    }

    fn decide(&mut self, strike: u32, mark: Mark, outcome: Result<String, String>) -> Option<()> {
        let strike = self.strikes.get_mut(&strike)?;
        (strike.decided, strike.outcome) = (Some(mark.at), outcome);
        Some(())
    }

    fn record(&mut self, id: RecordId) -> &mut Record {
        self.records.entry(id).or_default()
    }

    fn tenure(&mut self, by: ProcessId, grant: Grant) -> Option<&mut Tenure> {
        self.tenures.get_mut(&(self.group_of(by)?, grant, by))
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

    pub(crate) fn is_alive(&self, process: ProcessId, at: Time) -> bool {
        self.processes
            .get(&process)
            .is_some_and(|it| it.started <= at && it.stopped.is_none_or(|end| end > at))
    }

    /// The tenures that living processes had at some time.
    pub(crate) fn held_at(&self, at: Time) -> impl Iterator<Item = (&(GroupId, Grant, ProcessId), &Tenure)> {
        self.tenures.iter().filter(move |((.., process), tenure)| {
            tenure.assigned.at <= at
                && tenure.ended().is_none_or(|end| end.at > at)
                && self.is_alive(*process, at)
        })
    }

    /// The tenures of one shard in one group, from `from`'s token on.
    pub(crate) fn successors(
        &self,
        group: GroupId,
        from: Grant,
    ) -> impl Iterator<Item = (&(GroupId, Grant, ProcessId), &Tenure)> {
        self.tenures.range((group, from, 0)..=(group, Grant { token: u64::MAX, ..from }, ProcessId::MAX))
    }

    /// The records that were sent within `span`. Each producer's are in order of time.
    pub(crate) fn sent_within(&self, span: Range<Time>) -> impl Iterator<Item = (&RecordId, &Record)> {
        let Range { start, end } = span;
        let was_there =
            move |it: &Process| it.started < end && it.stopped.is_none_or(|stopped| stopped > start);
        self.processes.iter().filter(move |(_, it)| was_there(it)).flat_map(move |(&process, _)| {
            let all = self.records.range(RecordId(process, 0)..=RecordId(process, u64::MAX));
            all.rev()
                .take_while(move |(_, it)| it.sent_after(start))
                .filter(move |(_, it)| !it.sent_after(end))
        })
    }

    /// The living producers that stored nothing which they sent within `span`.
    pub(crate) fn idle_producers(&self, span: Range<Time>) -> impl Iterator<Item = (ProcessId, StreamId)> {
        let stored = |record: &Record| record.stored.is_some_and(|(stored, _)| span.contains(&stored.at));
        let busy = HashSet::<_>::from_iter(
            self.sent_within(span.clone()).filter(|it| stored(it.1)).map(|it| it.0.0),
        );
        let producers = self.processes.iter().filter_map(|(&id, process)| Some((id, process.produces?)));
        producers.filter(move |(id, _)| self.is_alive(*id, span.start) && !busy.contains(id))
    }

    pub(crate) fn pulses_within(&self, span: Range<Time>) -> &[Time] {
        let from = &self.pulses[self.pulses.partition_point(|&at| at < span.start)..];
        &from[..from.partition_point(|&at| at < span.end)]
    }

    /// How many faults of each kind took hold.
    pub(crate) fn held_faults(&self) -> HashMap<&str, usize> {
        let mut counts = HashMap::new();
        for strike in self.strikes.values().filter(|strike| strike.outcome.is_ok()) {
            *counts.entry(strike.fault.as_str()).or_default() += 1;
        }
        counts
    }
}
