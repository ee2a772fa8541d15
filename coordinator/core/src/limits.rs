//! The crate's defaults, bounds and timings.
//!
//! Those of the first section shape the replicated state, so all nodes must agree on them.

use std::ops::RangeInclusive;
use std::time::Duration;

use rsc_logic::Backoff;
// The limits on users' input, which clients know too.
pub(crate) use rsc_protocol::limits::*;

/// Shards in a stream whose create names no count.
pub(crate) const DEFAULT_SHARDS: u32 = 12;
/// The lease in a group whose create names none.
pub const DEFAULT_LEASE_MS: u64 = 15_000;
/// The revoke deadline in a group whose create names none.
pub const DEFAULT_REBALANCE_TIMEOUT_MS: u64 = 60_000;
/// The shortest lease and revoke deadline of a version 1 member, which sends a heartbeat every 3 s and cannot retry.
pub const V1_LEASE_MS: u64 = 15_000;
/// The longest interval between heartbeats that a reply asks for.
pub const HEARTBEAT_INTERVAL_MS: u64 = 3000;
/// The largest count or duration in a stream's settings, which amounts to no limit. Lua holds it exactly.
pub const MAX_SETTING: u64 = 1 << 50;
/// The largest `minReplicas`.
pub const MAX_MIN_REPLICAS: u64 = 100;
/// The largest `targetRate`.
pub const MAX_TARGET_RATE: u64 = 1_000_000_000;
/// Decisions of the autoscaler that a stream keeps.
pub(crate) const DECISION_HISTORY: usize = 16;
/// Users' changes whose results are kept for repeats, and undone creates whose causes are kept.
pub const REMEMBERED_REQUESTS: usize = 4096;
/// Reshards that a stream keeps in its history.
pub const MIGRATION_HISTORY: usize = 64;
/// Past processes that a group recognises, so that none can displace its own successor.
pub(crate) const PAST_INSTANCES: usize = 256;
/// Members that a refusal names.
pub(crate) const NAMED_MEMBERS: usize = 8;
/// Slices of one group in all shards. One member may come to hold them all, and its heartbeat can list no more.
pub(crate) const GROUP_SLICES: usize = 2 * SHARDS as usize;
/// The first format that has groups ordered by key.
pub(crate) const KEY_ORDER_FORMAT: u32 = 3;
/// Incidents of data loss that are kept.
pub(crate) const LOSS_HISTORY: usize = 16;
/// How far a restore moves the counter past the highest value in Redis. The lost cluster gave out epochs
/// that Redis never saw, and a part of it may still run.
pub(crate) const RESTORE_VERSION_GAP: u64 = 1 << 32;
/// The deepest nesting that is decoded: far deeper than any stored type, and too shallow to exhaust the stack.
pub(crate) const STORED_DEPTH: usize = 64;

/// The longest that the leader sleeps.
pub const TICK: Duration = Duration::from_millis(250);
/// A leader that was not polled for this long was itself stalled, so it renews every lease.
pub const STALL: Duration = Duration::from_millis(1250);
/// When the leader proposes again what has not taken effect.
pub(crate) const PROPOSE_AGAIN: Duration = Duration::from_secs(1);

/// How long a member stays after the connection of its held heartbeat closed.
pub(crate) const DISCONNECT_GRACE: Duration = Duration::from_secs(1);
/// A process that is back this soon after a close had only replaced its held heartbeat with a new one.
pub(crate) const HEARTBEAT_REPLACEMENT: Duration = Duration::from_millis(100);
/// A long hold ends on a multiple of this, a hundredth early at most. The leader then wakes once for many members.
pub(crate) const HOLD_GRID: Duration = Duration::from_millis(25);
/// Held heartbeats of one member that are tracked.
pub(crate) const TRACKED_HOLDS: usize = 4;
/// How long an unguarded member's reply waits for Redis to confirm its new grants.
pub(crate) const CONFIRM_HOLD: Duration = Duration::from_secs(1);
/// Members in one command that expires them.
pub(crate) const EXPIRE_BATCH: usize = 1024;

/// Under this share of its parallelism, a member can take more work, and slices can merge.
pub(crate) const IDLE_PERCENT: u32 = 50;
/// The least backlog, in handler time, that is worth the pause of a split.
pub(crate) const SPLIT_BACKLOG_MS: u64 = 200;
/// How long slices that are no longer needed stay, in case their load comes back.
pub(crate) const MERGE_AFTER: Duration = Duration::from_secs(10);
/// Records a second that all owners of a shard may read in all, for it to be split for a spare member.
pub(crate) const SPARE_READS: u64 = 50_000;
/// Above this many, its slices merge at once if their handlers allow.
pub(crate) const MERGE_READS: u64 = 2 * SPARE_READS;
/// Slices that a shard is split into for spare members.
pub(crate) const SPARE_SLICES: usize = SLICES / 2;
/// From this many slices, a shard with a backlog merges those that are done at once, to have room for more splits.
pub(crate) const CROWDED_SLICES: usize = SLICES * 3 / 4;
/// How often a group is planned without news, while it has slices to merge or to spread.
pub(crate) const PLAN_PERIOD: Duration = Duration::from_secs(1);
/// The longest that a plan waits for the reports of the slices that the last one made.
pub(crate) const PLAN_ROUND: Duration = Duration::from_millis(300);
/// The least time between two plans of a group, for each of its members and slices.
pub(crate) const PLAN_REST: Duration = Duration::from_micros(20);

/// How uneven a group's load may be.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tolerance {
    /// Nothing moves while the busiest member has less load than this, where 1 is one slice's whole parallelism.
    pub(crate) load: f64,
    /// Or while it is less than this share above what moves would bring it to.
    pub(crate) gain: f64,
}

/// For a group that has lately changed, or become busy.
pub(crate) const SETTLING_TOLERANCE: Tolerance = Tolerance { load: 0.4, gain: 0.06 };
/// For any other.
pub(crate) const SETTLED_TOLERANCE: Tolerance = Tolerance { load: 0.5, gain: 0.12 };
/// How long the first lasts, besides two measurements.
pub(crate) const SETTLING: Duration = Duration::from_secs(60);
/// A gain must also be this many times the chance variation of the number of calls that it was measured over.
pub(crate) const NOISE_MARGIN: f64 = 4.0;
/// A group is measured once a member reports this load.
pub(crate) const MEASURED_PERCENT: u32 = 35;
/// And until none has for this long.
pub(crate) const MEASURED_FOR: Duration = Duration::from_secs(60);
/// Under this load of all its members together, a group ordered by key gives up its balance, to have fewer slices.
pub(crate) const CALM_PERCENT: u32 = 20;
/// How often a measured group is looked at.
pub(crate) const BALANCE_PERIOD: Duration = Duration::from_secs(1);
/// The shortest measurement.
pub(crate) const BALANCE_WINDOW: Duration = Duration::from_secs(5);
/// How often plans in a row can double that.
pub(crate) const BALANCE_DOUBLINGS: u32 = 5;
/// How often it is doubled for a group that has not changed under this leader, which cannot know of earlier plans.
pub(crate) const INHERITED_DOUBLINGS: u32 = 2;
/// Plans are in a row if they come within this of each other.
pub(crate) const BALANCE_STREAK: Duration = Duration::from_secs(600);
/// A measurement reaches back one to two of these at most, unless it has to be longer.
pub(crate) const BALANCE_MEMORY: Duration = Duration::from_secs(30);
/// For this long after a plan, a backlog is taken to be left from before it, and delays the next measurement.
pub(crate) const CATCH_UP: Duration = Duration::from_secs(30);
/// A plan has no further moves for a gain of this share.
pub(crate) const CLOSE_ENOUGH: f64 = 0.02;
/// No slice goes where it would need more than this share of its parallelism, and more than it does now.
pub(crate) const FULL_SLICE: f64 = 0.8;
/// How many times faster a plan may expect a slice's records to go at another member. Less may be an error of measurement.
pub(crate) const BELIEVED_SPEEDUP: RangeInclusive<f64> = 1.15..=3.0;
/// A slice whose time for a record changed by less than this factor when it moved says little of its owner's speed.
pub(crate) const SAME_PACE: f64 = 1.25;
/// A handler is regular if its mean time is at most this many times its quickest.
pub(crate) const REGULAR_SPREAD: f64 = 4.0;
/// If a member's handlers take turns for this share of the time, even its quickest calls say little of their own time.
pub(crate) const CROWDED_TURNS: f64 = 0.8;
/// Below that they wait about this share of the mean wait, times the share by which they are quicker than the mean call.
pub(crate) const QUICKEST_WAIT: f64 = 0.2;
/// Handlers do not take turns if their quickest calls take this many times what that would leave of their mean.
pub(crate) const QUICKEST_OVER_OWN: f64 = 1.05;
/// Members' quickest calls differ by this share by chance, so a closer fit proves nothing.
pub(crate) const CHANCE_MISFIT: f64 = 0.03;
/// How often the waits for a turn are worked out, each time from the last result.
pub(crate) const TURN_ROUNDS: usize = 8;
/// Members that are tried as takers of the busiest one's work.
pub(crate) const BALANCE_TAKERS: usize = 7;
/// Slices of one member that are tried.
pub(crate) const BALANCE_PIECES: usize = 16;
/// The most moves in a chain, in which each makes room for the one before.
pub(crate) const BALANCE_CHAIN: usize = 4;
/// Moves that one search tries in such chains.
pub(crate) const BALANCE_TRIES: usize = 20_000;
/// The busiest members that a plan can pass over, because nothing would relieve them.
pub(crate) const LEFT_OUT_MEMBERS: usize = 4;

/// How busy the handlers of a group's useful members would be, without a backlog.
pub(crate) const USEFUL_BUSY_PERCENT: f64 = 70.0;
/// The backlog, in handler time, that is worth one more member.
pub(crate) const MEMBER_BACKLOG_MS: u64 = 5000;
/// The most members that one slice's backlog asks for. Its size is a guess, and its parts can ask again.
pub(crate) const MEMBERS_FOR_SLICE: u64 = 8;

/// The least time between two views of a shard that make a reading of its rate. The audit gives one every 2 s.
pub(crate) const READING_GAP: Duration = Duration::from_millis(1500);
/// Readings in a row that must be over a stream's capacity for it to grow.
pub(crate) const RISE_READINGS: usize = 3;
/// Unless the lowest of them is this share of the highest, it takes one more.
pub(crate) const LEVEL_SHARE: f64 = 0.7;
/// Readings that are averaged, to find the rate of a load that comes in bursts.
pub(crate) const MEAN_READINGS: usize = 10;
/// A new shard count is for this much of the rate.
pub(crate) const AUTOSCALE_HEADROOM: f64 = 1.25;
/// A stream shrinks when its rate stays under this share of its capacity.
pub(crate) const CALM_SHARE: f64 = 0.5;
/// For this long, at first.
pub(crate) const SHRINK_AFTER: Duration = Duration::from_secs(300);
/// A growth this soon after a shrink doubles that time.
pub(crate) const REGRET_WITHIN: Duration = Duration::from_secs(3600);
/// How often it can double.
pub(crate) const SHRINK_REGRETS: u32 = 4;
/// Shards of a stream whose keys are sampled after a reading, if they are over the target.
pub(crate) const SAMPLED_SHARDS: usize = 4;
/// Records in such a sample.
pub(crate) const SAMPLED_RECORDS: usize = 512;
/// How long a decision waits for its samples.
pub(crate) const SAMPLE_WAIT: Duration = Duration::from_secs(1);
/// Samples in a row that a hot key must be common in.
pub(crate) const KEY_SAMPLES: usize = 2;
/// The share of a sample from which a key is common.
pub(crate) const HOT_SHARE: f64 = 0.05;
/// How long the autoscaler may make a shard wait for the others at a barrier.
pub(crate) const BARRIER_WAIT: Duration = Duration::from_secs(10);
/// Or this share of the time that the slowest needs, if that is longer.
pub(crate) const BARRIER_WAIT_SHARE: f64 = 0.25;
/// A group ordered by shard whose backlog takes longer than this is not resharded, however even that is.
pub(crate) const BARRIER_BACKLOG: Duration = Duration::from_secs(120);
/// How long the autoscaler leaves a stream alone after a reshard was given up or rolled back.
pub(crate) const ROLLBACK_REST: Duration = Duration::from_secs(60);
/// The generations from which it does so for good, which leaves the rest to operators.
pub(crate) const AUTOSCALE_GENERATIONS: usize = GENERATIONS / 4 * 3;
/// The same for groups times shards.
pub(crate) const AUTOSCALE_GROUP_SHARDS: usize = GROUP_SHARDS / 4 * 3;
/// The least time between two logged decisions that change nothing, if their verdicts differ.
pub(crate) const NEW_VERDICT_REST: Duration = Duration::from_secs(10);
/// The same if only their counts do.
pub(crate) const SAME_VERDICT_REST: Duration = Duration::from_secs(60);

/// Steps in flight on one Redis primary.
pub const STEPS_PER_PRIMARY: usize = 64;
/// When a step with no result counts as failed.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// The waits between attempts at a step that fails.
pub(crate) const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
/// The waits between inspections of the shards that a group must finish before its next generation. They stop after
/// the longest wait, since the audit inspects about as often.
pub(crate) const BARRIER_POLL: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(1600));
/// A create or a reshard is given up after this long without progress, if a step has failed.
pub const GIVE_UP_FAILING: Duration = Duration::from_secs(4);
/// The same if none has: Redis may only be slow.
pub(crate) const GIVE_UP_SILENT: Duration = Duration::from_secs(15);
/// The longest that a stream's findings wait for its remaining steps.
pub(crate) const REVIEW_DELAY: Duration = Duration::from_millis(100);
/// The shortest time between two audits of a shard.
pub(crate) const AUDIT_PERIOD: Duration = Duration::from_secs(2);
/// The audit's time for each shard: it inspects 1,000 a second.
pub const AUDIT_PACE: Duration = Duration::from_millis(1);
/// Shards that the audit inspects together. Other clients of Redis wait behind them, so they are few.
pub(crate) const AUDIT_BATCH: u32 = 8;
/// Further shards that the audit inspects at once for each that shows a loss, so that it speeds up while it finds more.
pub(crate) const AUDIT_AFTER_LOSS: usize = 4;
/// With no more groups than this, every step names all of a stream's groups.
pub(crate) const FEW_GROUPS: usize = 2;
/// How many groups the audit describes in a second although they cannot have moved, counting each shard's apart.
pub(crate) const IDLE_GROUPS_PER_SECOND: usize = 1000;
/// Shards that clients can move to the front of the queue, in each [`TICK`].
pub(crate) const PRIORITIZED_SHARDS: usize = 1024;
/// The first format that stores checkpoints.
pub(crate) const CHECKPOINT_FORMAT: u32 = 3;
/// How often the checkpoints of all shards that have grown go into the log, as one entry.
pub const CHECKPOINT_PERIOD: Duration = Duration::from_secs(5);
/// The most shards in that entry. The audit inspects fewer in that time.
pub(crate) const CHECKPOINT_SHARDS: usize = 8192;
/// How long after an incident a client's report can still be taken for a part of it.
pub(crate) const LATE_REPORT: Duration = Duration::from_secs(600);
/// How long a consumer other than a shard's unguarded owner gets to acknowledge an entry.
pub(crate) const ABANDONED_AFTER: Duration = Duration::from_secs(10);
/// Unknown consumer names that can each cause a rewind while one member owns a shard.
pub(crate) const ABANDONING_CONSUMERS: usize = 16;
/// How often a shard within its `keep` is trimmed, unless its retention is shorter.
pub(crate) const TRIM_PERIOD: Duration = Duration::from_secs(30);
/// How long a removed shard stays at least: twice the longest that version 1 producers cache routing.
pub(crate) const REMOVED_SHARD_STAYS: Duration = Duration::from_secs(60);

/// A member is called silent this long after its heartbeat was due.
pub(crate) const SILENT_AFTER: Duration = Duration::from_secs(1);
/// A revocation is called blocked once it is this old.
pub(crate) const BLOCKED_AFTER: Duration = Duration::from_secs(1);
/// From this backlog, in handler time, status tells a group ordered by shard that its idle members could help.
pub(crate) const SHOWN_BACKLOG_MS: u64 = 1000;
/// Shards that the text of an obstacle lists.
pub(crate) const NAMED_SHARDS: usize = 12;
