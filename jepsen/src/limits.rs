//! Every limit and timeout of the harness.

use std::ops::RangeInclusive;
use std::time::Duration;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

// Liveness. A verdict that something never happened counts ticks, not seconds. A tick is recorded only while the
// machine keeps up, so load makes a wait longer but cannot make it fail.

/// The time between two ticks.
pub(crate) const TICK: Duration = ms(200);
/// A tick is late if its timer, a round trip to every Redis node and an fsync together overrun by this much.
pub(crate) const TICK_SLACK: Duration = ms(100);
/// Ticks are recorded only after this many in a row were on time. A machine that is too busy for Raft to keep a quorum
/// still runs the harness promptly now and then.
pub(crate) const TICK_STREAK: usize = 5;
/// Ticks after which records that should flow, and have not, are stuck.
pub(crate) const FLOW_TICKS: usize = 100;
/// Ticks without progress after which a healed cluster has not converged. It exceeds every timeout below.
pub(crate) const CONVERGE_TICKS: usize = 300;
/// Ticks after which a loss that health does not show is unreported.
pub(crate) const REPORT_TICKS: usize = 40;
/// In a drill, a slice must flow if it has one of the first so many records. Another may well have no key.
pub(crate) const SLICE_SAMPLE: usize = 16;
/// The same goes for one of many shards, and the sample then has a record for every so many of them.
pub(crate) const SHARDS_PER_SAMPLE: usize = 4;
/// Ticks between two searches of the whole history for progress.
pub(crate) const PROGRESS_TICKS: usize = 25;
/// Ticks for which a decision that the coordinators made before they went down may still be on its way.
pub(crate) const IN_FLIGHT_TICKS: usize = 5;
/// A gap between ticks in which a healthy member may have been taken for dead.
pub(crate) const STALL: Duration = ms(900);
/// How far Redis's clock may be from the monotonic one, over a deadline or a TTL.
pub(crate) const CLOCK_SLACK: Duration = ms(20);
/// The longest wait for anything. A run that reaches it proves nothing.
pub(crate) const LONGEST_WAIT: Duration = ms(300_000);
/// The polling interval.
pub(crate) const POLL: Duration = ms(100);
/// A view makes the leader look at every shard, so a wait for the cluster takes one polling interval for so many.
pub(crate) const SHARDS_PER_POLL: u32 = 50;
/// The timeout of one request to a coordinator.
pub(crate) const ADMIN_TIMEOUT: Duration = ms(3_000);
/// How long the search for a linearization of one name's operations may take.
pub(crate) const SEARCH_TIMEOUT: Duration = ms(60_000);

// The least work that proves something.

pub(crate) const MIN_RECORDS: usize = 200;
pub(crate) const MIN_CHANGES: usize = 20;
pub(crate) const MIN_READS: usize = 20;
pub(crate) const MIN_EVENTS: usize = 50;
/// Of the toolkit's requests, for each way to ask.
pub(crate) const MIN_ANSWERED: usize = 10;
/// In each cache: values that came from another call, and loads.
pub(crate) const MIN_HITS: usize = 10;
pub(crate) const MIN_LOADS: usize = 5;
pub(crate) const MIN_APPENDS: usize = 50;
pub(crate) const MIN_FEED_RESHARDS: u64 = 2;
pub(crate) const MIN_LINES: usize = 100;
pub(crate) const MIN_OUTPUTS: usize = 200;

// Faults.

/// How long a fault stays, in milliseconds: from below the shortest lease to above the longest.
pub(crate) const FAULT_MS: RangeInclusive<u64> = 800..=4_000;
/// The pause after a fault, in milliseconds. It is short, so the next fault often hits a cluster that is still
/// recovering.
pub(crate) const PAUSE_MS: RangeInclusive<u64> = 100..=1_200;
/// The delay from a reshard's request to the faults that aim at its seal, in milliseconds.
pub(crate) const MID_RESHARD_MS: RangeInclusive<u64> = 0..=80;
/// How long after the order for a switchover a reshard is asked for, in milliseconds.
pub(crate) const MID_SWITCHOVER_MS: RangeInclusive<u64> = 0..=600;
/// How long an old primary is left to take writes after its successor is known.
pub(crate) const TWO_PRIMARIES: Duration = ms(1_500);
/// The size that a Redis with a full disk cannot write past. Its list of nodes, which it dies without, still fits.
pub(crate) const FULL_DISK_BYTES: u64 = 4_096;
/// The share of packets that a lossy network drops, in percent.
pub(crate) const LOSS_PERCENT: RangeInclusive<u32> = 10..=40;
/// How long a fault has to prove that it took effect.
pub(crate) const PROOF_TIMEOUT: Duration = ms(20_000);
/// The same beside another fault, which may have removed what it would act on.
pub(crate) const MIXED_PROOF_TIMEOUT: Duration = ms(3_000);
/// Tries in a row of a fault that does not take hold.
pub(crate) const ATTEMPTS: usize = 5;
/// How far a clock jumps, as a power of two in seconds: from 8 s to a day and a half.
pub(crate) const JUMP_BITS: RangeInclusive<u32> = 3..=17;
/// One run in this many, by its seed, has the faults that destroy data.
pub(crate) const DESTRUCTIVE_ONE_IN: u64 = 4;
/// Longer than the interval at which the leader checks a shard.
pub(crate) const LEADER_CHECK_INTERVAL: Duration = ms(2_500);
/// A leader has checkpointed what it saw this long ago.
pub(crate) const CHECKPOINT_WITHIN: Duration = ms(10_000);

// The cluster and its load.

pub(crate) const REDIS_PRIMARIES: usize = 3;
pub(crate) const SENTINELS: usize = 3;
/// Long enough that load alone never fails a primary over.
pub(crate) const REDIS_NODE_TIMEOUT_MS: u32 = 30_000;
/// Low, so that nodes that come back are often sent a snapshot.
pub(crate) const SNAPSHOT_EVERY: u32 = 200;
/// The shard counts that streams move between by default. Each member of a group always has a shard.
pub(crate) const SHARDS: RangeInclusive<u32> = 3..=7;
/// The same for a stream whose group has more members than that.
pub(crate) const FEW_SHARDS: RangeInclusive<u32> = 1..=3;
pub(crate) const MOST_SHARDS: i64 = 900;
/// With up to so many shards, as after autoscaling the default, each gets records all the time.
pub(crate) const BUSY_SHARDS: usize = *SHARDS.end() as usize + 1;
pub(crate) const KEYS: u32 = 64;
/// For a stream that has more shards than by default.
pub(crate) const KEYS_PER_SHARD: u32 = 10;
/// Records a second from each producer by default.
pub(crate) const RATE: u32 = 40;
/// Above this rate, slow records keep a handler busy nearly all the time.
pub(crate) const SATURATING_RATE: u32 = 250;
/// A producer that has fallen behind its rate makes up for this much.
pub(crate) const PACE_SLACK: Duration = ms(20);
/// The sizes of large records, up to just under the product's limit. A ninth of them have over 1 MiB.
pub(crate) const LARGE_BYTES: RangeInclusive<f64> = 16_384.0..=8_000_000.0;
/// The most large records a second from one producer. With more, the keys that a drill fails could pass the limit on
/// held bytes.
pub(crate) const LARGE_RATE: u32 = 10;
/// The most records that a producer enqueues at once.
pub(crate) const BURST: u32 = 7;
/// Send timeouts. The short one expires within most faults, so that sends end as not stored or unknown.
pub(crate) const SHORT_TIMEOUT_MS: u64 = 700;
pub(crate) const LONG_TIMEOUT_MS: u64 = 30_000;
pub(crate) const PARALLELISM: usize = 4;
pub(crate) const FAILS_ONE_IN: u32 = 100;
pub(crate) const SLOW_ONE_IN: u32 = 16;
pub(crate) const SLOW_MS: RangeInclusive<u64> = 1..=150;
/// The first and the longest pause before a failed record comes again.
pub(crate) const RETRY: (Duration, Duration) = (ms(20), ms(200));
/// Read records that each shard of a trimmed stream keeps.
pub(crate) const KEEP: u64 = 10;
pub(crate) const LEASE_MS: u64 = 3_000;
pub(crate) const REBALANCE_TIMEOUT_MS: u64 = 45_000;
/// Beyond any clock jump, so that only `keep` trims.
pub(crate) const RETENTION_MS: u64 = 365 * 24 * 3_600_000;
/// Above the rebalance timeout, which then alone cuts a handover short.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = ms(55_000);
/// How many names the metadata clients work on at once.
pub(crate) const NAMES_AT_ONCE: u64 = 2;
/// How long a name is in use. That bounds the search for a linearization.
pub(crate) const NAME_LIFETIME: Duration = ms(12_000);
pub(crate) const CHANGE_TIMEOUT: Duration = ms(2_500);
pub(crate) const READ_TIMEOUT: Duration = ms(700);
/// The pause between two changes of one metadata client, in milliseconds.
pub(crate) const CHANGE_GAP_MS: RangeInclusive<u64> = 0..=700;
pub(crate) const READ_GAP_MS: RangeInclusive<u64> = 0..=300;
/// The aggregates that the event store's clients contend for.
pub(crate) const AGGREGATES: u32 = 12;
/// The pause between two appends of one writer, and between two reshards of the feed, in milliseconds.
pub(crate) const APPEND_GAP_MS: RangeInclusive<u64> = 0..=150;
pub(crate) const FEED_RESHARD_GAP_MS: RangeInclusive<u64> = 500..=6_000;
/// The numbers of an import's lines are the multiples of this, so they have gaps.
pub(crate) const LINE_STEP: u64 = 3;
/// An attempt of a stage emits one of these counts of outputs.
pub(crate) const OUTPUTS: [usize; 6] = [0, 1, 1, 1, 2, 3];
/// About how many outputs the stages emit while one producer sends a record. So many times fewer of them are large.
pub(crate) const OUTPUTS_PER_SEND: f64 = 5.0;
/// Clients of the toolkit.
pub(crate) const PEERS: u32 = 3;
/// The pause between two writes of a peer in one dataset, in milliseconds.
pub(crate) const PEER_GAP_MS: RangeInclusive<u64> = 0..=300;
/// The keys of a dataset's map, and about the length of its list.
pub(crate) const PEER_KEYS: u32 = 6;
/// Bytes of history that hold about eight events.
pub(crate) const PEER_HISTORY: usize = 2_000;
/// The timeout of the requests that do not have the short one. Many faults outlast it.
pub(crate) const REQUEST_TIMEOUT: Duration = ms(2_500);
/// The pause between two requests of one kind from one peer, in milliseconds.
pub(crate) const REQUEST_GAP_MS: RangeInclusive<u64> = 0..=500;
/// Few enough requests at once that some wait for a responder.
pub(crate) const RESPONDER_CONCURRENCY: usize = 2;
/// How long a responder's handler or a cache's loader takes, in milliseconds, and how often it fails.
pub(crate) const PEER_WORK_MS: RangeInclusive<u64> = 0..=200;
pub(crate) const PEER_FAILS_ONE_IN: u32 = 5;
/// The keys of a cache: so few that loads, writes and reads meet.
pub(crate) const CACHE_KEYS: u32 = 3;
/// One loader in so many invalidates its own key before it returns.
pub(crate) const OVERTAKEN_ONE_IN: u32 = 3;
/// A TTL that outlasts any fault, so that a stale value stays to be seen, and one that ends before most next writes.
pub(crate) const LONG_TTL: Duration = ms(60_000);
pub(crate) const SHORT_TTL: Duration = ms(50);
/// The TTL in the cache that nobody writes, after which each key is loaded again.
pub(crate) const RELOAD_TTL: Duration = ms(600);
pub(crate) const NEAR_BYTES: usize = 1 << 20;
/// Entries in one read of a shard's contents.
pub(crate) const PAGE: usize = 500;
/// Shards whose entries are read at once.
pub(crate) const SHARDS_AT_ONCE: usize = 16;
/// How far back the harness looks for batches before a stream becomes plain.
pub(crate) const RECENT_BATCHES: Duration = ms(5_000);
/// Bytes in such a read, which must have room for the largest entry.
pub(crate) const PAGE_BYTES: usize = 2 * rsc_protocol::limits::RECORD_BYTES;

// Keys in trouble.

/// Trouble comes in cycles of this length, in each to other keys.
pub(crate) const TROUBLE_CYCLE: Duration = ms(10_000);
/// The start of a cycle, in which one key in so many fails or asks for a delay.
pub(crate) const DOWN: (Duration, u64) = (ms(3_000), 16);
/// The start of every other cycle, in which each record of a quarter of the key hashes takes so long.
pub(crate) const SLOW_KEYS: (Duration, Duration) = (ms(4_000), ms(150));
/// The delays that handlers ask for, in milliseconds.
pub(crate) const DELAY_MS: RangeInclusive<u64> = 100..=1_500;
/// The largest batch of a troubled consumer, so that a slow one still ends soon.
pub(crate) const TROUBLED_BATCH: usize = 8;
/// The keys that fail in the drill for key-isolation. The SDK takes 16 in a row for an outage.
pub(crate) const FAILING_KEYS: usize = 8;
/// The records of the drill for elastic-drain, and the time that each takes. One member needs over [`FLOW_TICKS`] for them.
pub(crate) const BACKLOG: (usize, Duration) = (800, ms(400));
/// With fewer records left than this, a backlog need not be shared any further.
pub(crate) const MIN_BACKLOG: usize = 64;
/// Ticks within which a slow member has given up a shard.
pub(crate) const BALANCE_TICKS: usize = 400;
/// Ticks within which quiet slices have merged.
pub(crate) const MERGE_TICKS: usize = 150;

// The report.

/// The most events in the example of a violation.
pub(crate) const EXAMPLE_EVENTS: usize = 24;
/// The most points in a line of a chart.
pub(crate) const CHART_POINTS: u64 = 240;
/// The most shards whose owners are drawn, for each group.
pub(crate) const CHART_SHARDS: u32 = 16;

/// The threads of a driver whose handlers block: enough that slow records hold up no others. It has one more for each
/// shard, whose `on_revoked` a drill may hold.
pub(crate) const DRIVER_THREADS: usize = 64;
