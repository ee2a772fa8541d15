//! The simulator's limits and timeouts. Those that vary with the seed are in the plan.

use std::ops::Range;
use std::time::Duration;

pub(crate) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Redis's clock when a run starts.
pub(crate) const EPOCH_MS: u64 = 1_000_000;
/// The most shards that a stream gets.
pub(crate) const SHARDS: u32 = 5;
/// The most members that a group gets.
pub(crate) const MEMBERS: usize = 4;

/// The latency of a healthy message, in microseconds.
pub(crate) const LATENCY_US: Range<u64> = 100..3000;
/// The longest that a message is delayed, in milliseconds: above every timeout, and above most leases.
pub(crate) const LONGEST_DELAY_MS: u64 = 12_000;
/// When a call to Redis gives up.
pub(crate) const REDIS_TIMEOUT: Duration = ms(5000);
/// How long a node keeps a request while there is no leader.
pub(crate) const LEADER_WAIT: Duration = ms(4500);
/// How often a relay asks for the routing of the stream that it writes to.
pub(crate) const ROUTING_POLL: Duration = ms(1500);
/// How long a version 1 client waits for a heartbeat's reply.
pub(crate) const V1_TIMEOUT: Duration = ms(5000);

/// How often stopped processes are started again, and convergence is looked for.
pub(crate) const TICK: Duration = ms(200);
/// How long after the faults have stopped the system may take to converge.
pub(crate) const CONVERGE_WITHIN: Duration = ms(120_000);
/// Steps in one run. Only a hot loop gets near it.
pub(crate) const STEPS: u64 = 1_000_000;
/// How long after a takeover the deposed owner may still be handed a record that it had read before.
pub(crate) const GRANT_CHECK_AGE: Duration = ms(250);
/// What a slow link adds to that.
pub(crate) const SLOW_GRANT_CHECK: Duration = ms(5000);
/// How long after the system has converged from a loss everyone must have been told of it.
pub(crate) const LOSS_REPORT_WITHIN: Duration = ms(15_000);
/// A leader must have checkpointed an entry this long after it saw it.
pub(crate) const CHECKPOINT_WITHIN: Duration = ms(8000);
/// A backlog that handlers work off well within a coordinator outage.
pub(crate) const SMALL_BACKLOG: usize = 30;
/// The records of the backlog that a group ordered by key must share, all in one shard.
pub(crate) const DRAIN_RECORDS: usize = 300;
/// What each of them costs its owner, whatever its parallelism.
pub(crate) const DRAIN_RECORD_TIME: Duration = ms(20);
/// How long after that backlog began every member must have started on it.
pub(crate) const SHARE_WITHIN: Duration = ms(2500);
/// The delay that a handler asks for when a key fails for good.
pub(crate) const LONG_DELAY: Duration = ms(3 * 24 * 3_600_000);
/// How much sooner than asked a delay may end, since Redis counts whole milliseconds.
pub(crate) const DELAY_ROUNDING: Duration = ms(5);
/// Steps of the servers, Sentinels and writers in one run's planned failovers.
pub(crate) const SWITCHOVER_STEPS: usize = 600;

/// One in this many autoscaled runs stays calm for long enough to shrink.
pub(crate) const SHRINK_ODDS: u32 = 8;
/// How long that is.
pub(crate) const SHRINK_AFTER: Duration = ms(300_000);
/// And how much longer a shrink may take.
pub(crate) const SHRINK_WITHIN: Duration = ms(40_000);
/// This far into a calm, the stream may still grow for the load before it. It then shrinks from that count.
pub(crate) const LATE_RISE: Duration = ms(10_000);

/// One in this many seeds also has a steady load to balance, and another has one that is even already.
pub(crate) const BALANCE_EVERY: u64 = 25;
/// The step of its clock.
pub(crate) const BALANCE_TICK: Duration = ms(100);
/// What one of its records takes a member of full speed.
pub(crate) const BALANCE_HANDLER: Duration = ms(4);
/// The waiting work that its members report as a backlog, as the SDK does.
pub(crate) const BALANCE_BACKLOG: Duration = ms(200);
/// How long its keys may go on moving.
pub(crate) const BALANCE_WITHIN: Duration = ms(300_000);
/// It has settled once none has moved for this long.
pub(crate) const BALANCE_SETTLED: Duration = ms(120_000);
/// By what share the busiest member may then be above the best possible.
pub(crate) const BALANCE_EXCESS: f64 = 0.15;
/// How long nothing may move under a new leader. That is enough for two of its measurements.
pub(crate) const BALANCE_STEADY: Duration = ms(70_000);
/// An even load has this many records for each shard before it repeats.
pub(crate) const BALANCE_EVEN_RECORDS: usize = 12_000;

/// Failed seeds that a campaign shows for each promise.
pub(crate) const SHOWN_FAILURES: usize = 3;
/// From this many seeds on, a campaign must cover every fault and path.
pub(crate) const FULL_CAMPAIGN: u64 = 2000;
