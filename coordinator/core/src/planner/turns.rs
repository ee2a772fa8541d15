//! Takes out the time that handlers waited for their turn, if a member runs one call at a time, as at a lock or on one core.
//!
//! The quickest calls tell that wait only while the turn is often free. At a crowded member they have waited too, so it
//! would look slow, give away too much, and crowd the next one. But a queue's wait also follows from how busy the member's
//! other slices are, however crowded it is.
//!
//! No report says whether handlers take turns. So that wait is taken out as far as it explains why the members' quickest
//! calls differ from their mean. It is a matter of degree, since a steady load would move whenever a yes became a no.

use super::measured::{Measured, Rates};
use crate::limits;

/// One member's sums over its slices.
struct Sums {
    busy: f64,
    quickest: f64,
    /// What is left of `busy` without the waits, if its handlers take turns.
    own: f64,
}

/// `slices` as they would be without the waits, unless the handlers cannot be taking turns.
///
/// `working` has each member's slices that have records.
pub(super) fn without_waits(slices: &[Measured], working: &[Vec<usize>]) -> Option<Vec<Measured>> {
    let (mut loads, mut members) = (vec![0.0; slices.len()], Vec::new());
    for places in working.iter().filter(|places| !places.is_empty()) {
        let rates = Vec::from_iter(places.iter().map(|&at| slices[at].rates));
        let own = own_loads(&rates);
        let sum = |of: fn(&Rates) -> f64| rates.iter().map(of).sum::<f64>().max(f64::EPSILON);
        members.push(Sums {
            busy: sum(|it| it.busy),
            quickest: sum(|it| it.quickest),
            own: own.iter().sum(),
        });
        places.iter().zip(own).for_each(|(&at, load)| loads[at] = load);
    }
    // All members run one handler, whose quickest calls take the same share of its own time everywhere.
    let uncrowded = members.iter().filter(|it| it.own < limits::CROWDED_TURNS);
    let (share, most) = range(uncrowded.clone().map(|it| it.quickest / it.own))?;
    if most > limits::QUICKEST_OVER_OWN {
        return None;
    }
    let waited = limits::QUICKEST_WAIT * (1.0 - share).max(0.0);
    let unwaited = |it: &Sums| (it.quickest - waited * (it.busy - it.own)).max(f64::EPSILON);
    let misfit = |(least, most): (f64, f64)| (most / least).ln() + limits::CHANCE_MISFIT;
    let in_turns = misfit(range(uncrowded.map(|it| unwaited(it) / it.own))?);
    let side_by_side = misfit(range(members.iter().map(|it| it.quickest / it.busy))?);
    let belief = 1.0 / (1.0 + (in_turns / side_by_side).powi(3));
    let mix = |measured: f64, alone: f64| measured + belief * (alone - measured);
    let slices = slices.iter().zip(loads).map(|(slice, load)| {
        let (busy, quickest) = (mix(slice.rates.busy, load), mix(slice.rates.quickest, share * load));
        Measured { rates: Rates { busy, quickest, ..slice.rates }, ..*slice }
    });
    Some(slices.collect())
}

/// The share of the time that each of a member's slices has the turn.
///
/// A call waits for each call of another slice that is queued, and for the rest of the one that runs. That rest is half a
/// call, or a whole one for a call that at once follows the last of its own slice.
fn own_loads(slices: &[Rates]) -> Vec<f64> {
    let mut loads = Vec::from_iter(slices.iter().map(|it| it.quickest.max(f64::EPSILON)));
    for _ in 0..limits::TURN_ROUNDS {
        // The seconds of each slice's work that another's call finds, on average: in all, and running.
        let found = Vec::from_iter(slices.iter().zip(&loads).map(|(it, &load)| {
            let (present, pace) = (it.busy.min(1.0), load / it.records);
            (present * pace, present.min(load) * pace)
        }));
        let (all, running) = found.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        for ((it, load), own) in slices.iter().zip(&mut loads).zip(found) {
            let done = (1.0 - it.busy.min(1.0).powi(2)) / 2.0;
            let wait = (all - own.0 - done * (running - own.1)).max(0.0);
            *load = (it.busy * *load / (*load + it.records * wait)).max(f64::EPSILON);
        }
    }
    loads
}

/// The least and the most.
fn range(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    values.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

#[cfg(test)]
mod tests {
    use rsc_protocol::ShardIndex;

    use super::super::work::Estimate;
    use super::*;

    /// Each member's milliseconds for a record. A slice is its owner, its records a second, and its mean and quickest call.
    fn paces(slices: &[(usize, f64, f64, f64)]) -> Vec<f64> {
        let measured =
            Vec::from_iter(slices.iter().zip(0..).map(|(&(owner, records, mean, quickest), shard)| {
                let (busy, quickest) = (records * mean / 1e3, records * quickest / 1e3);
                let rates = Rates { records, busy, quickest, calls: 300, has_batches: false };
                Measured { shard: ShardIndex(shard), owner, rates, earlier_pace: None }
            }));
        Vec::from_iter(Estimate::of(&measured, 3).member_paces.iter().map(|pace| (1e3 * pace).round()))
    }

    #[test]
    fn a_crowded_member_is_not_slow_although_its_quickest_calls_are() {
        let crowded = [(0, 58.0, 9.5, 3.6), (0, 49.0, 9.9, 3.8), (0, 55.0, 10.0, 4.3), (0, 60.0, 9.5, 3.9)];
        let others = [(1, 35.0, 8.1, 4.7), (2, 42.0, 5.7, 2.4), (2, 48.0, 5.7, 2.5), (2, 59.0, 5.5, 2.5)];
        assert_eq!(paces(&[crowded, others].concat()), [4.0, 8.0, 4.0]);
    }

    #[test]
    fn handlers_that_run_side_by_side_keep_their_time() {
        for share in [0.56, 0.9, 1.0] {
            let slices = [(0, 8.0), (0, 8.0), (0, 8.0), (1, 4.0), (2, 4.0), (2, 4.0), (2, 4.0)];
            assert_eq!(paces(&slices.map(|(owner, ms)| (owner, 40.0, ms, share * ms))), [8.0, 4.0, 4.0]);
        }
    }

    #[test]
    fn calls_that_take_no_time_have_none() {
        assert_eq!(paces(&[(0, 9.0, 0.0, 0.0), (0, 9.0, 0.0, 0.0), (1, 9.0, 0.0, 0.0)]), [0.0; 3]);
    }
}
