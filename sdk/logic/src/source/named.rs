//! A named producer: it stores the caller's numbered records, but for those that an earlier run has stored.
//!
//! A record's token is a digest of the input through that record. So the floor and each mark also say what the input was, and a
//! run that is given another input stops before it skips or adds anything.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::Routing;
use rsc_protocol::limits::SOURCE_MEMORY_MS;
use rsc_protocol::shard::{Denied, Holder, Mark, Relayed, ShardRef, SourceName, SourceRef, SourceState};
use rsc_protocol::{EncodedRecord, ProducerName, Record, ShardIndex, TRACE_FIELDS};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::relay::Relay;
use super::sender::{News, Task};
use super::types::{RelayId, Request};
use crate::limits::HOLDER_HEARTBEAT;
use crate::producer::{CallError, Cause, Config, LostWrites};

/// A named producer's settings.
#[derive(Debug, Clone)]
pub struct NamedConfig {
    /// Its name.
    pub name: ProducerName,
    /// Its timeout, batches and buffer.
    pub producer: Config,
    /// Every run sends the input from its start to its end.
    pub whole_input: bool,
}

/// Why a named producer has stopped. A new run goes on where it left off, unless the error says otherwise.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NamedError {
    /// Another run has taken the name, or an operator has had it forgotten.
    #[error("a newer producer has taken the name, or the name was forgotten")]
    Superseded,
    /// The records are not those that were stored under this name.
    #[error(
        "the input differs from what was stored under this name, at or before number {number}; another input needs another name"
    )]
    DifferentInput {
        /// The difference is at or before this.
        number: u64,
    },
    /// The run began at the input's start, and ends before records that were stored under this name.
    #[error(
        "the input ends at number {last}, and number {stored} was stored under this name; another input needs another name"
    )]
    ShorterInput {
        /// Its last number.
        last: u64,
        /// The highest that is stored.
        stored: u64,
    },
    /// A number was not above the one before it.
    #[error("number {number} follows number {previous}; numbers start at 1 and must rise")]
    OutOfOrder {
        /// The number.
        number: u64,
        /// The one before it, or 0.
        previous: u64,
    },
    /// The last run did not close, and was so long ago that shards no longer know which of its last records they took.
    #[error(
        "the last run under this name stopped without closing over {days} days ago; all through number {stored_through} is stored, \
         and some later records may be. Go on under another name",
        days = SOURCE_MEMORY_MS / 86_400_000
    )]
    Forgotten {
        /// Every record through this is stored.
        stored_through: u64,
    },
    /// Redis lost records that this run had stored. A new run may not know to store them again.
    #[error(transparent)]
    LostWrites(LostWrites),
    /// A record could not be stored in time, or is not valid.
    #[error(transparent)]
    Send(Cause),
}

/// What a run compares of a record with earlier runs. Trace context differs from run to run, so it is left out.
///
/// Tokens in Redis are made of this, so it must not change.
pub fn fingerprint(record: &Record, keys_only: bool) -> u64 {
    let key = record.key.as_ref().map_or(0, |key| xxh3_64_with_seed(key, 1));
    let is_compared = |name: &[u8]| !keys_only && !TRACE_FIELDS.iter().any(|field| field.as_bytes() == name);
    let compared = record.fields.iter().filter(|(name, _)| is_compared(name));
    compared.fold(key, |seed, (name, value)| xxh3_64_with_seed(value, xxh3_64_with_seed(name, seed)))
}

/// The mark of the record that follows `previous`.
fn digest(previous: Mark, number: u64, fingerprint: u64) -> Mark {
    let digested = [number.to_le_bytes(), fingerprint.to_le_bytes()];
    Mark { number, token: xxh3_64_with_seed(digested.as_flattened(), previous.token) }
}

/// One run of a named producer.
#[derive(Debug)]
pub struct NamedSource {
    config: NamedConfig,
    relay: Relay,
    holder: Holder,
    /// The source's floor and first number when this run began.
    found: Option<(Mark, u64)>,
    /// The last record of this run.
    last: Mark,
    skipped: u64,
    /// Someone waits for records, so they go out although the input has yet to reach an earlier run's marks.
    trusts: bool,
    is_closing: bool,
    has_checked: bool,
    /// The last update followed the last record.
    sent_last: bool,
    is_closed: bool,
    /// The oldest record that waits, or 0 for the start or the close, and since when it has been that.
    waiting: Option<(u64, Duration)>,
    updated_at: Duration,
    error: Option<NamedError>,
}

impl NamedSource {
    /// A run that will start by taking the name. It fails if the stream has no shards. `seed` must differ for each run.
    pub fn new(config: NamedConfig, routing: Arc<Routing>, seed: u64) -> Result<Self, Cause> {
        let stream = routing.stream_prefix.clone();
        let key = routing.shards.first().ok_or_else(|| Cause::NoShards(stream.clone()))?.stream_key.clone();
        let shard = ShardRef { key, incarnation: routing.incarnation };
        let of = SourceRef { shard, name: SourceName::Producer(config.name.clone()) };
        let mut relay = Relay::new(of, stream, config.producer, seed);
        relay.on_routing(routing);
        Ok(Self {
            config,
            relay,
            holder: Holder { id: seed, claims: true, first: 0, closes: false },
            found: None,
            last: Mark::default(),
            skipped: 0,
            trusts: false,
            is_closing: false,
            has_checked: false,
            sent_last: false,
            is_closed: false,
            waiting: None,
            updated_at: Duration::ZERO,
            error: None,
        })
    }

    /// Why it has stopped, if it has.
    pub fn error(&self) -> Option<&NamedError> {
        self.error.as_ref()
    }

    /// Stops it. The first error stays.
    pub fn fail(&mut self, error: NamedError) {
        self.error.get_or_insert(error);
    }

    /// Whether it has the name, and knows what earlier runs have stored.
    pub fn is_ready(&self) -> bool {
        self.holder.first > 0 || self.relay.is_sending()
    }

    /// Every record through this number is stored.
    pub fn stored_through(&self) -> u64 {
        self.relay.history.floor().number
    }

    /// The records of this run that an earlier one had stored.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// The number of this run's last record.
    pub fn last(&self) -> u64 {
        self.last.number
    }

    /// The records that wait to be stored.
    pub fn buffered(&self) -> usize {
        self.relay.buffered().0
    }

    /// Whether the buffer takes another record. If not, asking lets waiting records go out.
    pub fn has_room(&mut self) -> bool {
        if self.relay.history.len() >= self.config.producer.buffer_records {
            // Records that are skipped get no answer to raise the floor over them.
            self.relay.settle(self.updated_at);
        }
        let ((records, bytes), history) = (self.relay.buffered(), &self.relay.history);
        let records = if history.is_verified() { history.len() } else { records };
        let has_room =
            records < self.config.producer.buffer_records && bytes < self.config.producer.buffer_bytes;
        self.trusts |= !has_room;
        has_room
    }

    /// Whether this run's records through `number` are stored. Asking lets waiting records go out.
    pub fn has_stored(&mut self, number: u64) -> bool {
        self.trusts = true;
        self.relay.settle(self.updated_at);
        self.relay.first_unstored().is_none_or(|unstored| unstored > number)
    }

    /// Takes the next record, with its [`fingerprint`]. Call it only once [`Self::is_ready`], and look at [`Self::error`] afterwards.
    pub fn push(&mut self, number: u64, fingerprint: u64, record: EncodedRecord) {
        if self.error.is_none()
            && let Err(error) = self.accept(number, fingerprint, record)
        {
            self.fail(error);
        }
    }

    fn accept(&mut self, number: u64, fingerprint: u64, record: EncodedRecord) -> Result<(), NamedError> {
        let (previous, (floor, _)) = (self.last.number, self.found.unwrap_or_default());
        if self.is_closing {
            return Err(NamedError::Send(Cause::Closed));
        } else if number <= previous {
            return Err(NamedError::OutOfOrder { number, previous });
        } else if previous == 0 {
            self.holder.first = number;
        }
        let compares = self.compares();
        if previous < floor.number && floor.number <= number {
            if compares && digest(self.last, number, fingerprint) != floor {
                return Err(NamedError::DifferentInput { number: floor.number });
            }
            self.last = floor;
        }
        // A run that begins in the middle cannot work out the digest, so it takes the floor's. If it may also have left out
        // records above the floor, it takes the marks'.
        while !compares
            && self.holder.first - 1 > floor.number
            && let Some(mark) = self.relay.history.lowest_unverified().filter(|mark| mark.number <= number)
        {
            self.relay.history.push(mark);
            self.last = mark;
        }
        let is_known = self.last.number == number;
        if !is_known {
            self.last = digest(self.last, number, fingerprint);
        }
        let is_stored =
            is_known || number < floor.number || self.relay.push(self.last, [record].into_iter()) > 0;
        self.skipped += u64::from(is_stored);
        self.check_history()
    }

    /// Whether this run sends the input from its start.
    fn compares(&self) -> bool {
        self.config.whole_input || (1..=self.found.map_or(0, |(_, first)| first)).contains(&self.holder.first)
    }

    fn check_history(&self) -> Result<(), NamedError> {
        self.relay.history.diverged_at().map_or(Ok(()), |number| Err(NamedError::DifferentInput { number }))
    }

    /// Takes no more records. It is [closed](Self::is_closed) once all are stored, and Redis knows that.
    pub fn close(&mut self) {
        let stored = self.relay.history.highest_unverified().unwrap_or(self.stored_through());
        if !self.is_closing && self.compares() && self.last.number < stored {
            self.fail(NamedError::ShorterInput { last: self.last.number, stored });
        }
        (self.is_closing, self.trusts) = (true, true);
    }

    /// Ends a run whose input may have broken off. Records that wait to be compared with an earlier run's are not sent.
    pub fn abandon(&mut self) {
        self.is_closed |= !self.is_closing && !self.trusts && !self.relay.history.is_verified();
        self.is_closing = true;
    }

    /// Whether it has nothing more to do, without an error.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether a shard has hinted that the routing has changed, since the last call.
    pub fn take_wants_routing(&mut self) -> bool {
        std::mem::take(&mut self.relay.wants_routing)
    }

    /// What holds it up, and since when.
    pub fn blocker(&self) -> Option<(Duration, Cause)> {
        self.relay.blocker()
    }

    /// Takes in the stream's routing.
    pub fn on_routing(&mut self, routing: Arc<Routing>) {
        if self.relay.routing().is_some_and(|known| known.incarnation < routing.incarnation) {
            return self.on_stream_missing();
        }
        self.relay.on_routing(routing);
    }

    /// The coordinators did not tell the routing.
    pub fn on_routing_error(&mut self, now: Duration, error: Arc<str>) {
        self.relay.on_routing_error(now, Cause::NoRouting(error));
    }

    /// The coordinators say that the stream does not exist.
    pub fn on_stream_missing(&mut self) {
        self.fail(NamedError::Send(Cause::StreamDeleted(self.relay.stream.clone())));
    }

    /// Before it closes, it makes sure that no shard has lost its last records.
    fn must_check(&self) -> bool {
        self.is_closing && !self.has_checked && self.buffered() == 0
    }

    fn may_close(&self) -> bool {
        self.has_checked && !self.relay.is_reading()
    }

    fn update_due(&self) -> Option<Duration> {
        let wanted = if self.may_close() { Duration::ZERO } else { self.updated_at + HOLDER_HEARTBEAT };
        self.relay.update_due(Some(wanted), false)
    }

    fn deadline(&self) -> Option<Duration> {
        self.waiting.map(|(_, since)| since + self.config.producer.timeout)
    }

    /// When there is next a request to send. It may be in the past.
    pub fn wake_at(&self) -> Option<Duration> {
        let due = [
            self.must_check().then_some(Duration::ZERO),
            self.relay.send_due(self.trusts),
            self.update_due(),
            self.deadline(),
        ];
        due.into_iter().flatten().min().filter(|_| self.error.is_none() && !self.is_closed)
    }

    /// The next request to send.
    pub fn poll(&mut self, now: Duration) -> Option<Request> {
        self.watch_progress(now);
        if self.error.is_some() || self.is_closed {
            return None;
        }
        if self.must_check() {
            self.has_checked = true;
            self.relay.read_marks(now, Task::Fence);
        }
        self.relay.poll_send(now, self.trusts).or_else(|| {
            self.update_due().filter(|at| *at <= now)?;
            self.relay.settle(now);
            // An earlier run's marks that this one has not reached are still needed.
            self.holder.closes = self.may_close() && self.relay.history.is_verified();
            let mut update = self.relay.next_update(self.relay.routing()?.replicas());
            (update.holder, self.updated_at) = (Some(self.holder), now);
            self.sent_last = self.may_close();
            Some(Request::Update(update))
        })
    }

    /// Stops it if its oldest record, its start or its close has taken longer than the timeout.
    fn watch_progress(&mut self, now: Duration) {
        let oldest = self.relay.first_unstored().filter(|_| self.trusts || self.relay.history.is_verified());
        let awaited = oldest.or((!self.is_ready() || self.is_closing && !self.is_closed).then_some(0));
        self.waiting =
            awaited.map(|number| self.waiting.filter(|(it, _)| *it == number).unwrap_or((number, now)));
        if self.deadline().is_some_and(|at| at <= now) {
            self.fail(NamedError::Send(self.blocker().map_or(Cause::TimedOut, |(_, cause)| cause)));
        }
    }

    /// The answer to [`Request::Relay`].
    pub fn on_relayed(&mut self, now: Duration, call: RelayId, answer: Result<Relayed, CallError>) {
        let result = match self.relay.on_relayed(now, call, answer) {
            News::Fenced => Err(NamedError::Superseded),
            News::Unusable(cause) => Err(NamedError::Send(cause)),
            News::Lost => Err(self.lost(call.shard())),
            News::None | News::RoutingChanged => self.check_history(),
        };
        result.err().into_iter().for_each(|error| self.fail(error));
    }

    fn lost(&self, shard: ShardIndex) -> NamedError {
        NamedError::LostWrites(LostWrites { stream: self.relay.stream.clone(), shard, last_stored: None })
    }

    /// The answer to [`Request::Update`].
    pub fn on_source_updated(
        &mut self,
        now: Duration,
        answer: Result<Result<SourceState, Denied>, CallError>,
    ) {
        match answer {
            Ok(Ok(state)) if state.is_forgotten && self.holder.claims => {
                self.fail(NamedError::Forgotten { stored_through: state.floor.number })
            }
            Ok(Ok(state)) => {
                if self.relay.on_updated(&state) {
                    self.fail(self.lost(ShardIndex(0)));
                }
                self.found.get_or_insert((state.floor, state.first));
                (self.holder.claims, self.is_closed) = (false, self.sent_last);
            }
            Ok(Err(Denied::Gone)) if self.holder.claims => self.on_stream_missing(),
            Ok(Err(Denied::Fenced | Denied::Gone)) => self.fail(NamedError::Superseded),
            Ok(Err(denied)) => self.relay.on_update_failed(now, Ok(denied)),
            Err(error) if error.transient => self.relay.on_update_failed(now, Err(error)),
            Err(error) => self.fail(NamedError::Send(error.into())),
        }
        self.relay.settle(now);
        self.check_history().err().into_iter().for_each(|error| self.fail(error));
    }
}
