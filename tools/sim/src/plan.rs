//! What one seed turns on, and the sizes of its world.
//!
//! Each seed takes its own subset of the features. With all of them at once, faults would hide each other,
//! and the strictest checks would never apply.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use rsc_protocol::http::Create;
use rsc_protocol::{Autoscale, KeyLayout, Overflow, StreamFormat};

use crate::feature::{Feature, Severity};
use crate::limits::{SHARDS, ms};

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) features: Vec<Feature>,
    /// Nothing breaks, so no grant may be lost.
    pub(crate) graceful: bool,
    pub(crate) fault_phase: Duration,
    /// A part of the fault phase in which nothing is injected.
    pub(crate) quiet_period: Range<Duration>,
    /// The longest time between two injections, in milliseconds.
    pub(crate) fault_gap_ms: u64,
    /// The longest time between two bursts of a producer, in milliseconds.
    pub(crate) send_gap_ms: u64,
    /// Each network fault hits one message in this many.
    pub(crate) odds: u32,
    pub(crate) keys: u8,
    /// The keys and bytes that a group may hold in a shard during the fault phase, if not the real limits.
    pub(crate) held_limits: Option<(u64, u64)>,
    pub(crate) producers: usize,
    pub(crate) create: Create,
}

impl Plan {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let graceful = rng.u8(..5) == 0;
        let share = if graceful { 50 } else { rng.u8(15..60) };
        let wanted =
            |it: &Feature| (!graceful || it.severity() == Severity::Graceful) && rng.u8(..100) < share;
        let mut features: Vec<_> = Feature::ALL.iter().copied().filter(wanted).collect();
        // Without these, a group ordered by key does little that another does not.
        for feature in [Feature::FailingKeys, Feature::Backlog, Feature::Reshard] {
            if features.contains(&Feature::KeyOrder) && !features.contains(&feature) && rng.bool() {
                features.push(feature);
            }
        }
        let has_results = features.contains(&Feature::Stage) || features.contains(&Feature::NamedProducer);
        features.retain(|&feature| feature != Feature::ReshardResults);
        features.extend((has_results && rng.u8(..4) > 0).then_some(Feature::ReshardResults));
        let has = |feature| features.contains(&feature);
        let (trims, bounded) = (has(Feature::Trim), has(Feature::PushBack) || has(Feature::DropOldest));
        let may_balance = !has(Feature::V1Members) && !has(Feature::V1Producer);
        let autoscales = has(Feature::Autoscale);
        let create = Create {
            initial_shard_count: Some(rng.u32(1..=if autoscales { 2 } else { SHARDS })),
            autoscale: autoscales.then(|| Autoscale::Between { min: 1, max: rng.u32(2..=SHARDS) }),
            target_rate: autoscales.then(|| rng.u64(1..5)),
            autoscale_dry_run: autoscales.then(|| rng.u8(..6) == 0),
            key_layout: (may_balance && rng.u8(..8) == 0).then_some(KeyLayout::Balanced),
            keep: trims.then(|| rng.u64(..6)),
            retention_ms: trims.then(|| [0, 1500, 20_000][rng.usize(..3)]),
            max_len: bounded.then(|| rng.u64(3..20)),
            overflow: has(Feature::DropOldest).then_some(Overflow::DropOldest),
            format: has(Feature::Packed).then_some(StreamFormat::Packed),
            member_lease_ms: Some(rng.u64(2000..6000)),
            rebalance_timeout_ms: (!graceful).then(|| rng.u64(500..8000)),
            ..Create::default()
        };
        // A removed shard is kept for a minute, so some runs last longer than that.
        let long = trims && has(Feature::Reshard) && rng.u8(..3) == 0;
        Self {
            graceful,
            fault_phase: ms(if long { rng.u64(70_000..80_000) } else { rng.u64(6000..20_000) }),
            quiet_period: if long { ms(6000)..ms(65_000) } else { Range::default() },
            fault_gap_ms: rng.u64(300..2000),
            send_gap_ms: if long { 2000 } else { rng.u64(100..600) },
            odds: [10, 30, 100][rng.usize(..3)] * if long { 3 } else { 1 },
            keys: if has(Feature::Backlog) && rng.bool() { rng.u8(10..40) } else { rng.u8(2..10) },
            held_limits: has(Feature::SmallHold).then(|| (rng.u64(1..4), rng.u64(200..2000))),
            producers: rng.usize(1..=3),
            create,
            features,
        }
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}
