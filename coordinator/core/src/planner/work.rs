//! Tells a member's speed from a slice's work, given only the handler time of each slice at its present owner.
//!
//! Two other things look like a slow member. Handlers that queue for a lock or a pool take longer the more work their
//! member has, so that wait is taken out. And a shard's records may cost more wherever it goes, which shows once a
//! second member has handled some.

use std::ops::RangeInclusive;

use super::measured::Measured;
use super::turns;
use crate::limits;

/// What the measurements say of slices and members. A pace is in seconds for a record.
pub(super) struct Estimate {
    /// Each slice's load at its owner.
    pub(super) loads: Vec<f64>,
    /// Each slice's pace, in a form that a later measurement can be compared with.
    pub(super) slice_paces: Vec<f64>,
    /// Whether each slice has been slow at two members.
    pub(super) are_costly: Vec<bool>,
    pub(super) member_paces: Vec<f64>,
}

const SAME_PACE: RangeInclusive<f64> = 1.0 / limits::SAME_PACE..=limits::SAME_PACE;

impl Estimate {
    /// `slices` are ascending.
    pub(super) fn of(slices: &[Measured], members: usize) -> Self {
        let mut working = vec![Vec::new(); members];
        for (at, slice) in slices.iter().enumerate().filter(|(_, it)| it.rates.records > 0.0) {
            working[slice.owner].push(at);
        }
        let unwaited = own_spread(slices).and_then(|_| turns::without_waits(slices, &working));
        let slices = unwaited.as_deref().unwrap_or(slices);
        let spread = own_spread(slices);
        let load = |Measured { owner, rates, .. }: &Measured| {
            // A call can wait for one call of each other slice, which may be a longer one.
            let least = rates.busy / (2 * working[*owner].len()).saturating_sub(1).max(1) as f64;
            spread.map_or(rates.busy, |spread| (spread * rates.quickest).clamp(least, rates.busy))
        };
        let loads = Vec::from_iter(slices.iter().map(load));
        let per_record = |time: f64, at: usize| (time / slices[at].rates.records).max(f64::EPSILON);
        let slice_paces = Vec::from_iter(slices.iter().enumerate().map(|(at, it)| {
            per_record(if spread.is_some() { it.rates.quickest } else { it.rates.busy }, at)
        }));
        let has_own_pace = |at: usize| {
            let slice = &slices[at];
            let of_shard = slices.partition_point(|it| it.shard < slice.shard)
                ..slices.partition_point(|it| it.shard <= slice.shard);
            let elsewhere = of_shard.filter(|&it| slices[it].owner != slice.owner).map(|it| slice_paces[it]);
            elsewhere.chain(slice.earlier_pace).any(|other| SAME_PACE.contains(&(slice_paces[at] / other)))
        };
        let pace = |at: usize| per_record(loads[at], at);
        let usual = quantile(working.iter().flatten().map(|&at| (pace(at), 1.0)), 0.25).unwrap_or(1.0);
        let is_costly = |at: usize| pace(at) > usual * limits::SAME_PACE && has_own_pace(at);
        let are_costly = Vec::from_iter((0..slices.len()).map(is_costly));
        let evidence =
            |&at: &usize| (if are_costly[at] { usual } else { pace(at) }, slices[at].rates.records);
        let paces = working.iter().map(|own| quantile(own.iter().map(evidence), 0.5).unwrap_or(usual));
        Self { member_paces: paces.collect(), loads, slice_paces, are_costly }
    }
}

/// How many times its quickest calls the handler takes on average, where it waits least for others.
///
/// A member that is slow is slow in its quickest calls too, and one whose handlers queue is not. None if the handler's own time
/// varies too widely to tell.
fn own_spread(slices: &[Measured]) -> Option<f64> {
    let working = slices.iter().map(|it| it.rates).filter(|it| it.records > 0.0);
    let spread = quantile(working.map(|it| (it.busy / it.quickest.max(f64::EPSILON), it.records)), 0.1)?;
    (spread <= limits::REGULAR_SPREAD && slices.iter().all(|it| !it.rates.has_batches)).then_some(spread)
}

/// The least value that, with those below it, has this share of the weights.
fn quantile(weighted: impl Iterator<Item = (f64, f64)>, share: f64) -> Option<f64> {
    let mut sorted = Vec::from_iter(weighted);
    sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = share * sorted.iter().map(|(_, weight)| weight).sum::<f64>();
    sorted.into_iter().find_map(|(value, weight)| {
        left -= weight;
        (left <= 0.0).then_some(value)
    })
}
