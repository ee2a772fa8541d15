//! Every bound and timing of this crate.

use std::time::Duration;

use rsc_protocol::limits::PRODUCER_MEMORY_MS;

use crate::backoff::Backoff;

// Discovery.

/// How often the view is fetched when nothing goes wrong.
pub(crate) const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
/// The least time between two fetches, however much goes wrong.
pub(crate) const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

// Producing.

/// The pauses of a shard queue whose batches are not being stored.
pub(crate) const SEND_BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
/// Deadlines are checked at most this often, because a check visits every shard queue.
pub(crate) const EXPIRY_TICK: Duration = Duration::from_millis(10);
/// How long a shard remembers a producer id.
pub(crate) const SHARD_MEMORY: Duration = Duration::from_millis(PRODUCER_MEMORY_MS);
/// How long a shard queue is idle before it checks that Redis still has its last batch. By then the leader
/// has a checkpoint of that batch, and would notice a later loss itself.
pub(crate) const CHECK_WHEN_QUIET: Duration = Duration::from_secs(10);
/// A closing producer checks only batches that are at least this old, so a short run costs no further call.
pub(crate) const CHECK_AT_CLOSE: Duration = Duration::from_millis(100);
/// The pause after a check that got no answer, or found no guard.
pub(crate) const CHECK_AGAIN: Duration = Duration::from_secs(1);
/// How often a producer tries to leave its report in a shard that has no guard.
pub(crate) const REPORT_TRIES: u32 = 120;
/// The most keyless records that go to one shard in a row.
pub(crate) const MAX_RUN: u64 = 128;
/// How many blocked shards a keyless record skips before it takes the next one anyway.
pub(crate) const MAX_SKIPS: usize = 8;
/// The most that `Config::deadline_margin` can be.
pub(crate) const MAX_DEADLINE_MARGIN: Duration = Duration::from_secs(1);
/// The largest `batch_records`.
pub(crate) const MAX_BATCH_RECORDS: usize = 10_000;
/// The largest `batch_bytes`.
pub(crate) const MAX_BATCH_BYTES: usize = 16 << 20;
/// The largest `buffer_records` and `buffer_bytes`.
pub(crate) const MAX_BUFFER: usize = 1 << 31;

// Named producers and outboxes.

/// Records without a key go to one shard in runs of this many numbers. Marks in Redis rely on it, so it must not change.
pub(crate) const KEYLESS_RUN: u64 = 64;
/// How long after a source last heard of a mark it expects the shard to have it still.
pub(crate) const KNOWN_MARK: Duration = Duration::from_secs(24 * 3600);
/// How often an idle named producer tells Redis that it lives.
pub(crate) const HOLDER_HEARTBEAT: Duration = Duration::from_secs(3600);
/// The most outputs that one request relays to a shard.
pub(crate) const RELAY_RECORDS: usize = 1024;
/// How often a stage that waits for room in an outbox looks whether another owner has made some.
pub(crate) const FULL_OUTBOX_POLL: Duration = Duration::from_millis(250);
/// How long outputs wait for those of records in progress, while the stage has no backlog.
pub(crate) const OUTPUT_DELAY: Duration = Duration::from_millis(2);
/// Outputs that are committed without a wait.
pub(crate) const COMMIT_OUTPUT_BYTES: usize = 512 << 10;
/// A stage delivers nothing while this many bytes of outputs wait for a commit.
pub(crate) const PENDING_OUTPUT_BYTES: usize = 2 << 20;
/// Or this many acknowledgements.
pub(crate) const PENDING_ACKS: usize = 16_384;
/// With this many bytes waiting, a handler's outputs are dropped, and its records come again.
pub(crate) const MOST_PENDING_OUTPUT_BYTES: usize = 32 << 20;
/// How long outputs may be held up before that is reported. A reshard takes less.
pub(crate) const BLOCKED_AFTER: Duration = Duration::from_secs(1);
/// How long a handover waits for the relay. After that, the next owner goes on with it.
pub(crate) const RELEASE_WAIT: Duration = Duration::from_secs(2);

// Membership.

/// How long a join may take. It is not held, but may wait for an election.
pub(crate) const JOIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The least and the most that a heartbeat's reply may take beyond its hold. Between them it is a fifth
/// of the lease, which leaves time to try other nodes when one is frozen.
pub(crate) const HEARTBEAT_SLACK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3));
/// The pauses after failed heartbeats. The longest is well below the second after which a coordinator
/// presumes a silent process dead.
pub(crate) const HEARTBEAT_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(10), Duration::from_millis(400));
/// The least time between two heartbeats when the first brought nothing new.
pub(crate) const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
/// The least time between two heartbeats that report changes, so that 1,000 releases are not 1,000 requests.
/// It grows while no reply comes. The last change of a burst is sent at once.
pub(crate) const CHANGES_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(5), Duration::from_millis(100));
/// How many of its latest heartbeats a member leaves open. See [`HeartbeatRequest`](crate::consumer::HeartbeatRequest).
pub const OPEN_HEARTBEATS: usize = 8;
/// The pauses before a shard is read again, after its grant ended here without a revoke.
pub(crate) const RESTART_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(10));
/// How long such an end counts toward that backoff.
pub(crate) const RESTART_MEMORY: Duration = Duration::from_secs(60);
/// The longest that a member tries to tell the coordinator that it leaves. After that, its lease just
/// expires.
pub(crate) const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

// Reading.

/// How long after a fetch was sent its answer still shows that the reader owns the shard.
pub(crate) const OWNERSHIP_TTL: Duration = Duration::from_millis(250);
/// A round trip that leaves too little of [`OWNERSHIP_TTL`] to work in.
pub(crate) const SLOW_ROUND_TRIP: Duration = Duration::from_millis(200);
/// The most that slow round trips add to [`OWNERSHIP_TTL`].
pub(crate) const SLOW_ROUND_TRIP_ALLOWANCE: Duration = Duration::from_secs(5);
/// The bytes that one consumer reads ahead, over all its shards. Each shard may exceed its share by one record.
pub(crate) const READ_AHEAD_BYTES: usize = 64 << 20;
/// What a buffered record costs beyond its own bytes.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = 256;
/// How far a reader goes past its oldest unacknowledged record, unless two batches are more.
pub(crate) const WINDOW_RECORDS: usize = 2048;
/// Ordered by key, only unacknowledged records count toward that, and the window has this many times as many places.
pub(crate) const KEY_WINDOW_PLACES: usize = 4;
/// The reader of part of a shard pauses once it has this many records of its own, and has read this far to find them.
pub(crate) const SLICE_RECORDS: usize = 128;
/// See [`SLICE_RECORDS`].
pub(crate) const SLICE_SPAN: u64 = 2048;
/// A fetch asks for at most this many times the largest answer so far, because sizes are unknown until read.
pub(crate) const FETCH_GROWTH: usize = 8;
/// A script takes longer to copy two entries of this size than a round trip takes, so they are fetched two at a time instead.
pub(crate) const LARGE_ENTRY_BYTES: usize = 64 << 10;
/// The poll interval after a poll found entries that no notification had announced.
pub(crate) const MIN_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The longest poll interval right after an entry.
pub(crate) const ACTIVE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// From there on, each poll that finds nothing makes the interval this many times as long.
pub(crate) const IDLE_POLL_GROWTH: u32 = 8;
/// The longest poll interval of an idle shard. The leader's audit notifies on behalf of writers that do not.
pub(crate) const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// An interval is divided into this many steps, and a poll falls on one of those in its last quarter.
pub(crate) const POLL_STEPS: u32 = 16;
/// Entries that a reader fetches again after a new claim, to see that they are still the same.
pub(crate) const RECENT_ENTRIES: usize = 8;
/// An entry with more bytes is fetched again alone.
pub(crate) const RECENT_ENTRY_BYTES: usize = 8 << 10;
/// Records that a reader takes from notifications before a fetch has confirmed them.
pub(crate) const UNCONFIRMED_RECORDS: usize = 256;
/// A fetch asks for this many packed batches, if that is more than `batch_size` and fits half the window.
pub(crate) const FETCH_BATCHES: usize = 2;
/// For this long after a reader has told of a loss, the leader's announcement is taken to be of the same one.
pub(crate) const SAME_LOSS: Duration = Duration::from_secs(30);
/// How long an acknowledgement waits for others to share its commit.
pub(crate) const COMMIT_DELAY: Duration = Duration::from_millis(50);
/// Acknowledgements that are committed without that wait.
pub(crate) const COMMIT_RECORDS: u64 = 4096;
/// The pauses after Redis failed a reader's request.
pub(crate) const READ_BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

// Records that fail.

/// Without an attempt limit, a batch is split into single records once it has failed this often.
pub(crate) const BATCH_ATTEMPTS: u32 = 3;
/// How long a record may be in progress before it is reported as stuck.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(5);
/// How long a handler may keep a record that an operator skipped. Then the grant is dropped, which cancels
/// it.
pub(crate) const SKIP_GRACE: Duration = Duration::from_secs(1);
/// The pause before a dead letter is offered again to a shard that had no room for it.
pub(crate) const FULL_RETRY: Duration = Duration::from_secs(1);
/// One crash can have any cause, so a record is given up for crashes only after this many.
pub(crate) const LEAST_CRASHES: u32 = 2;
/// How much handler time, for each unit of parallelism, a dead owner is assumed to have had since its last
/// commit.
pub(crate) const SUSPECT_WORK: Duration = Duration::from_millis(250);
/// The most records that it can have handled in that time, beyond those in progress.
pub(crate) const SUSPECT_RECORDS: usize = WINDOW_RECORDS + COMMIT_RECORDS as usize;

// Held keys.

/// While other records wait, a failing key is retried at most once in this many deliveries.
pub(crate) const DELIVERIES_PER_RETRY: u32 = 15;
/// When this many keys begin to fail with no success in between, the cause is probably not in the keys.
pub(crate) const OUTAGE_KEYS: u32 = 16;
/// Nothing is set aside for this long then, so that a short outage does not copy the stream.
pub(crate) const OUTAGE_PAUSE: Duration = Duration::from_secs(5);
/// The keys that one update saves, and those that it adds records to.
pub(crate) const UPDATE_KEYS: usize = 256;
/// The records that one update adds.
pub(crate) const UPDATE_RECORDS: usize = 1024;
/// Held keys whose records were read from Redis and wait for their turn.
pub(crate) const WAITING_RUNS: usize = 64;
/// After a crash, this many records of each held key are suspects, unless one of them fails without a crash.
pub(crate) const SUSPECT_HELD_RECORDS: u32 = 1024;

// A slice's load.

/// Rates are taken over the last one to two of these.
pub(crate) const LOAD_PERIOD: Duration = Duration::from_secs(1);
/// The quickest of this many calls in a row is taken not to have waited for another handler.
pub(crate) const QUICKEST_OF: u64 = 16;
/// The counts of calls by key are halved when they reach this sum, so that they follow the load.
pub(crate) const SAMPLED_KEYS: u16 = 4096;
/// Waiting records are a backlog if they need this much handler time.
pub(crate) const BACKLOG_WORK: Duration = Duration::from_millis(200);
/// Or if records have waited for this long, and the shard has more.
pub(crate) const BACKLOG_WAIT: Duration = Duration::from_millis(100);
/// With less handler time than this for each record read, another reader of the shard would gain little.
pub(crate) const LEAST_WORK_PER_READ: Duration = Duration::from_micros(20);
/// How many records a shard is taken to have beyond a reader's window.
pub(crate) const UNREAD_ESTIMATE: f64 = 1e6;
/// A split is proposed only if each side gets this share of the waiting records.
pub(crate) const LEAST_SPLIT_SHARE: f64 = 0.03;
/// Above this many reads in a second, the leader hears at once when they quadruple.
pub(crate) const HEAVY_READS: u64 = 1000;
/// Deliveries that usually take this long could overrun a rebalance timeout, so their slice is left alone.
pub(crate) const PINNED_AFTER: Duration = Duration::from_secs(30);
