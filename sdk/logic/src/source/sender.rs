//! Sends a source's records to the shards of one route, and learns their marks.
//!
//! A shard gets its records in order, one request at a time, from the first that is not known to be stored. So no record is
//! missing below a mark. A request whose outcome is unknown is simply made again, since the mark tells.

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Mark, Relay, RelayOutcome, RelayPart, Relayed, Route, ShardRef, SourceId};
use rsc_protocol::{EncodedRecord, Routable, ShardIndex, StreamName, shard_for_key};

use super::history::History;
use super::types::RelayId;
use crate::limits::{KEYLESS_RUN, KNOWN_MARK, SEND_BACKOFF};
use crate::producer::{CallError, Cause, Config};

#[derive(Debug)]
pub(super) struct Numbered {
    pub(super) number: u64,
    pub(super) record: EncodedRecord,
}

/// What a sender does with its shards.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Task {
    Send,
    /// It reads every mark before it sends, which also fences the name's earlier holders.
    Fence,
    /// A later generation is published. It reads every mark once that is final, and sends nothing.
    Close,
}

/// What an answer means beyond its own shard.
#[derive(Debug, PartialEq)]
pub(super) enum News {
    None,
    RoutingChanged,
    /// The shard has lost records that it had taken.
    Lost,
    Fenced,
    Unusable(Cause),
}

#[derive(Debug, Default)]
struct Queue {
    records: VecDeque<Numbered>,
    /// The shard's mark, and when that was heard.
    mark: Option<(Mark, Duration)>,
    /// The number that an earlier sender knew the mark to have reached.
    expected: u64,
    /// It is ready, paused or in flight.
    is_scheduled: bool,
    /// The mark that the request in flight must find.
    in_flight: Option<u64>,
    failures: u32,
    blocked: Option<(Duration, Cause)>,
}

#[derive(Debug)]
pub(super) struct Sender {
    id: u64,
    pub(super) route: Arc<Route>,
    pub(super) task: Task,
    queues: Vec<Queue>,
    /// The highest of the route's earlier marks.
    earlier_through: u64,
    /// The shards whose mark has yet to be read.
    unread: usize,
    ready: VecDeque<usize>,
    paused: BTreeSet<(Duration, usize)>,
    pub(super) records: usize,
    pub(super) bytes: usize,
}

/// Records without a key go by their number, so that every run of the source routes them alike.
fn shard_of(numbered: &Numbered, count: usize) -> Option<usize> {
    let count = NonZeroU32::new(count as u32)?;
    Some(match numbered.record.key() {
        Some(key) => shard_for_key(key, count).0 as usize,
        None => (numbered.number / KEYLESS_RUN % u64::from(count.get())) as usize,
    })
}

impl Sender {
    pub(super) fn new(id: u64, route: Arc<Route>, task: Task) -> Self {
        let (count, reads) = (route.shards.len(), task != Task::Send);
        let unread = if reads { count } else { 0 };
        Self {
            id,
            task,
            queues: (0..count).map(|_| Queue { is_scheduled: reads, ..Queue::default() }).collect(),
            earlier_through: route.earlier.iter().flatten().map(|mark| mark.number).max().unwrap_or(0),
            unread,
            ready: (0..unread).collect(),
            paused: BTreeSet::new(),
            records: 0,
            bytes: 0,
            route,
        }
    }

    /// The number that each shard's mark must still have reached.
    pub(super) fn known_marks(&self, now: Duration) -> Vec<u64> {
        self.queues.iter().map(|queue| queue.known_mark(now)).collect()
    }

    /// Makes a lower mark a loss.
    pub(super) fn expect(&mut self, marks: Vec<u64>) {
        self.queues.iter_mut().zip(marks).for_each(|(queue, mark)| queue.expected = mark);
    }

    /// The mark of each shard, once all were read.
    pub(super) fn marks(&self) -> Option<Vec<Mark>> {
        let mark = |queue: &Queue| queue.mark.map(|(mark, _)| mark).unwrap_or_default();
        (self.unread == 0).then(|| self.queues.iter().map(mark).collect())
    }

    pub(super) fn is_reading(&self) -> bool {
        self.unread > 0
    }

    /// Returns false if the record is known to be stored.
    pub(super) fn push(&mut self, numbered: Numbered) -> bool {
        let covers = |marks: &Vec<Mark>| {
            shard_of(&numbered, marks.len()).is_some_and(|shard| numbered.number <= marks[shard].number)
        };
        if numbered.number <= self.earlier_through && self.route.earlier.iter().any(covers) {
            return false;
        }
        let shard = shard_of(&numbered, self.queues.len()).expect("a route has shards");
        let queue = &mut self.queues[shard];
        if queue.mark.is_some_and(|(mark, _)| numbered.number <= mark.number) {
            return false;
        }
        (self.records, self.bytes) = (self.records + 1, self.bytes + numbered.record.size());
        queue.records.push_back(numbered);
        if !std::mem::replace(&mut queue.is_scheduled, true) {
            self.ready.push_back(shard);
        }
        true
    }

    /// The records that are not known to be stored, in order.
    pub(super) fn into_records(self) -> Vec<Numbered> {
        let mut records = Vec::from_iter(self.queues.into_iter().flat_map(|queue| queue.records));
        records.sort_by_key(|numbered| numbered.number);
        records
    }

    pub(super) fn first_unstored(&self) -> Option<u64> {
        self.queues.iter().filter_map(|queue| Some(queue.records.front()?.number)).min()
    }

    pub(super) fn drop_through(&mut self, number: u64) {
        (0..self.queues.len()).for_each(|shard| self.drop_from_queue(shard, number));
    }

    fn drop_from_queue(&mut self, shard: usize, through: u64) {
        while let Some(stored) = self.queues[shard].records.pop_front_if(|it| it.number <= through) {
            (self.records, self.bytes) = (self.records - 1, self.bytes - stored.record.size());
        }
    }

    /// What has held up a shard for longest, and since when.
    pub(super) fn blocker(&self) -> Option<&(Duration, Cause)> {
        self.queues.iter().filter_map(|queue| queue.blocked.as_ref()).min_by_key(|(since, _)| *since)
    }

    /// When there is a request to make.
    pub(super) fn due(&self) -> Option<Duration> {
        if self.ready.is_empty() { self.paused.first().map(|(at, _)| *at) } else { Some(Duration::ZERO) }
    }

    pub(super) fn poll(
        &mut self,
        now: Duration,
        (routing, config, holder): (&Routing, Config, u64),
        history: &History,
    ) -> Option<(RelayId, Relay)> {
        while let Some(&(_, shard)) = self.paused.first().filter(|(at, _)| *at <= now) {
            self.paused.pop_first();
            self.ready.push_back(shard);
        }
        loop {
            let shard = self.ready.pop_front()?;
            let (queue, source) = (&mut self.queues[shard], SourceId::Routed(self.route.source));
            let (part, records) = if self.unread > 0 && queue.mark.is_none() {
                (RelayPart::query(source), Arc::default())
            } else if self.unread == 0
                && self.task != Task::Close
                && let Some(batch) = queue.next_batch(now, source, config.for_format(routing.format), history)
            {
                batch
            } else {
                (queue.is_scheduled, queue.blocked) = (false, None);
                continue;
            };
            queue.in_flight = Some(queue.known_mark(now));
            let relay = Relay {
                shard: ShardRef {
                    key: self.route.shards[shard].clone(),
                    incarnation: self.route.incarnation,
                },
                generation: self.route.generation,
                holder,
                parts: vec![part],
                records,
                format: routing.format,
                min_replicas: routing.replicas(),
            };
            return Some((RelayId { sender: self.id, shard }, relay));
        }
    }

    pub(super) fn on_relayed(
        &mut self,
        now: Duration,
        (call, answer): (RelayId, Result<Relayed, CallError>),
        (stream, history, rng): (&StreamName, &mut History, &mut fastrand::Rng),
    ) -> News {
        let queue = self.queues.get_mut(call.shard).filter(|_| call.sender == self.id);
        let Some(after) = queue.and_then(|queue| queue.in_flight.take()) else { return News::None };
        let (shard, is_closing) = (call.shard(), self.task == Task::Close);
        let Relayed { outcome, marks } = match answer {
            Ok(relayed) => relayed,
            Err(error) => {
                let (transient, cause) = (error.transient, Cause::from(error));
                self.pause(now, shard, cause.clone(), rng);
                return if transient { News::None } else { News::Unusable(cause) };
            }
        };
        let blocker = match outcome {
            RelayOutcome::Fenced => return News::Fenced,
            RelayOutcome::Refused(refusal) => Cause::of_refusal(refusal, stream, shard),
            RelayOutcome::NoGuard => Some(Cause::AwaitingRepair(shard)),
            RelayOutcome::Gone => Some(Cause::StreamDeleted(stream.clone())),
            RelayOutcome::Stored | RelayOutcome::Open => None,
        };
        let has_guard = !matches!(outcome, RelayOutcome::NoGuard | RelayOutcome::Gone);
        // Only a guard that is rolled back can be open in an earlier generation. A removed shard's guard may be gone for good.
        let is_final = !has_guard || blocker == Some(Cause::Resharding);
        let mark = marks.first().copied().filter(|_| if is_closing { is_final } else { has_guard });
        let was_read = mark.is_some() && self.unread > 0;
        if let Some(mark) = mark {
            history.verify(mark);
            self.queues[call.shard].mark = Some((mark, now));
            self.drop_from_queue(call.shard, mark.number);
        }
        let has_moved = is_final && !is_closing;
        match blocker.or(is_closing.then_some(Cause::AwaitingRepair(shard))).filter(|_| !was_read) {
            Some(cause) => self.pause(now, shard, cause, rng),
            None => {
                (self.queues[call.shard].failures, self.queues[call.shard].blocked) = (0, None);
                self.ready.push_back(call.shard);
            }
        }
        if was_read {
            self.finish_reading_one();
        }
        match mark {
            Some(mark) if mark.number < after && outcome != RelayOutcome::Gone => News::Lost,
            _ if has_moved => News::RoutingChanged,
            _ => News::None,
        }
    }

    fn finish_reading_one(&mut self) {
        self.unread -= 1;
        if self.unread == 0 {
            for (shard, queue) in self.queues.iter_mut().enumerate() {
                if !std::mem::replace(&mut queue.is_scheduled, true) {
                    self.ready.push_back(shard);
                }
            }
        }
    }

    fn pause(&mut self, now: Duration, shard: ShardIndex, cause: Cause, rng: &mut fastrand::Rng) {
        let queue = &mut self.queues[shard.0 as usize];
        self.paused
            .insert((now + SEND_BACKOFF.delay_with_light_jitter(queue.failures, rng), shard.0 as usize));
        queue.failures = queue.failures.saturating_add(1);
        queue.blocked = Some((queue.blocked.as_ref().map_or(now, |(since, _)| *since), cause));
    }
}

impl Queue {
    /// Naming this exposes a shard that has lost its mark. One that may have expired is not named.
    fn known_mark(&self, now: Duration) -> u64 {
        match self.mark {
            Some((mark, at)) if now < at + KNOWN_MARK => mark.number,
            Some(_) => 0,
            None => self.expected,
        }
    }

    fn next_batch(
        &self,
        now: Duration,
        source: SourceId,
        config: Config,
        history: &History,
    ) -> Option<(RelayPart, Arc<[EncodedRecord]>)> {
        let mut bytes = 0;
        let fitting = self.records.iter().take(config.batch_records).take_while(|numbered| {
            bytes += numbered.record.size();
            bytes <= config.batch_bytes
        });
        let count = fitting.count().max(1);
        let (first, last) = (self.records.front()?.number, self.records[count - 1].number);
        let after = self.known_mark(now);
        let records = self.records.range(..count).map(|numbered| numbered.record.clone()).collect();
        Some((RelayPart { source, after, first, through: history.mark_of(last)? }, records))
    }
}
