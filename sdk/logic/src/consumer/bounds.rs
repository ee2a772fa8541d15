//! Every bound and timing of a consumer's decisions.

use std::time::Duration;

// Membership.

/// How long a join may take. It is not held, but may wait for an election.
pub(super) const JOIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The least and the most that a heartbeat's reply may take beyond its hold. Between them it is a fifth
/// of the lease, which leaves time to try other nodes when one is frozen.
pub(super) const HEARTBEAT_SLACK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3));
/// The first and the longest pause after a failed heartbeat. The longest is well below the second after
/// which a coordinator takes a silent process for dead.
pub(super) const HEARTBEAT_RETRY: (Duration, Duration) =
    (Duration::from_millis(10), Duration::from_millis(400));
/// The least time between two heartbeats when the first brought nothing new.
pub(super) const HEARTBEAT_GAP: Duration = Duration::from_millis(100);
/// The least time between two heartbeats with news, so that 1,000 releases are not 1,000 requests. It
/// doubles from the first to the second while no reply comes. The last of a burst does not wait for it.
pub(super) const NEWS_GAP: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(100));
/// How many of its latest heartbeats a member leaves open. See [`Beat`](super::Beat).
pub const OPEN_HEARTBEATS: usize = 8;
/// The first and the longest pause before reading a shard again that was just handed back.
pub(super) const HAND_BACK_RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));
/// How long a hand-back counts toward that pause.
pub(super) const HAND_BACK_MEMORY: Duration = Duration::from_secs(60);
/// The longest that a member tries to tell the coordinator that it leaves. After that its lease does.
pub(super) const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

// Reading.

/// How long after a fetch was sent its answer still proves ownership.
pub(super) const PROOF_AGE: Duration = Duration::from_millis(250);
/// A round trip that leaves too little of [`PROOF_AGE`] to work in.
pub(super) const SLOW_TRIP: Duration = Duration::from_millis(200);
/// The most that slow round trips add to [`PROOF_AGE`].
pub(super) const SLOW_TRIP_ALLOWANCE: Duration = Duration::from_secs(5);
/// The bytes that one consumer reads ahead, over all its shards. Each shard may exceed its share by one record.
pub(super) const READ_AHEAD_BYTES: usize = 64 << 20;
/// What a buffered record costs beyond its own bytes.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 256;
/// How far a reader goes past its oldest unacknowledged record, unless two batches are more.
pub(super) const WINDOW_RECORDS: usize = 2048;
/// A fetch asks for at most this many times the most that one has returned, as sizes show only by reading.
pub(super) const FETCH_GROWTH: usize = 8;
/// The shortest and the longest time from an entry to the next fetch that no bell asked for.
pub(super) const SWEEP: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(1));
/// While no entry comes, that time doubles up to this. The leader's audit rings for writers that ring no bell.
pub(super) const IDLE_SWEEP: Duration = Duration::from_secs(30);
/// Such a fetch is made on one of this many steps of that time, in its last quarter.
pub(super) const SWEEP_STEPS: u32 = 16;
/// Entries that a reader fetches again after a new claim, to see that they are still the same.
pub(super) const RECENT_ENTRIES: usize = 8;
/// An entry with more bytes is fetched again alone.
pub(super) const RECENT_ENTRY_BYTES: usize = 8 << 10;
/// For this long after a reader has told of a loss, the leader's announcement is taken to be of the same one.
pub(super) const SAME_LOSS: Duration = Duration::from_secs(30);
/// How long an acknowledgement waits for others to share its commit.
pub(super) const COMMIT_DELAY: Duration = Duration::from_millis(50);
/// Acknowledgements that are committed without that wait.
pub(super) const COMMIT_RECORDS: u64 = 4096;
/// The first and the longest pause after Redis failed a reader's request.
pub(super) const READ_RETRY: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

// Records that fail.

/// Without an attempt limit, a batch is split into single records once it has failed this often.
pub(super) const BATCH_ATTEMPTS: u32 = 3;
/// How long a record may be in hand before it is reported as stuck.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(5);
/// How long a handler may keep a record that an operator skipped, before the grant is handed back.
pub(super) const SKIP_GRACE: Duration = Duration::from_secs(1);
/// The pause before a dead letter is offered again to a shard that had no room for it.
pub(super) const FULL_RETRY: Duration = Duration::from_secs(1);
/// One crash can have any cause, so attempts without an outcome give a record up only from this many.
pub(super) const LEAST_CRASHES: u32 = 2;
/// How much work, for each record in hand, a dead owner is taken to have done past its last commit.
pub(super) const SUSPECT_WORK: Duration = Duration::from_millis(250);
/// The most records that this can be, beyond those in hand.
pub(super) const SUSPECT_RECORDS: usize = WINDOW_RECORDS + COMMIT_RECORDS as usize;
