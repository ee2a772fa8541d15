//! **elastic-drain**, on a model: a backlog in one shard, a handler of 10 ms, and members that each handle their
//! slices' records in order. A handover takes a round of heartbeats, and a new slice is first reported after 100 ms.

use std::collections::BTreeMap;

use rsc_protocol::http::SliceLoad;
use rsc_protocol::{GroupOrder, KeyHash, Slice, Version};

use crate::workers::*;
use crate::world::*;

/// Time passes in ticks of one handler call.
const TICK_MS: u64 = 10;
const FIRST_REPORT_TICKS: u64 = 10;
const HEARTBEAT_TICKS: u64 = 300;
/// Its own records that a reader looks at to find the point that halves them.
const WINDOW: usize = 1000;

/// A slice's records that are left, last first, and when it was granted.
struct Reader {
    records: Vec<usize>,
    since: u64,
}

impl Reader {
    fn load(&self, keys: &[KeyHash]) -> SliceLoad {
        let mut next = Vec::from_iter(self.records.iter().rev().take(WINDOW).map(|&at| keys[at].point()));
        next.sort_unstable();
        let cuts = (1..next.len()).filter(|&at| next[at - 1] != next[at]);
        let cut = cuts.min_by_key(|at| at.abs_diff(next.len() / 2));
        let cut = cut.filter(|&at| at.min(next.len() - at) * 10 >= next.len());
        let backlog_ms = self.records.len() as u64 * TICK_MS;
        let busy_percent = if next.is_empty() { 0 } else { 100 };
        SliceLoad { backlog_ms, split_at: cut.map(|at| next[at]), busy_percent, ..IDLE }
    }
}

struct Drain {
    /// The records that were handled in each tick.
    handled: Vec<usize>,
    most_slices: u32,
}

fn drain(members: usize, keys: &[KeyHash]) -> Drain {
    let mut w = World::ordered_by(GroupOrder::Key, 1);
    let mut workers = Vec::from_iter((0..members).map(|number| Worker::new(&format!("m{number}"))));
    let mut heard = vec![Version(0); members];
    let (mut is_done, mut readers) = (vec![false; keys.len()], BTreeMap::<Slice, Reader>::new());
    let (mut drain, mut left) = (Drain { handled: Vec::new(), most_slices: 0 }, keys.len());
    for tick in 0.. {
        let mut handled = 0;
        // One more member joins in each tick.
        for (worker, heard) in workers.iter_mut().zip(&mut heard).take(tick as usize + 1) {
            let mut has_news = !worker.revoking.is_empty() || tick % HEARTBEAT_TICKS == 0;
            std::mem::take(&mut worker.revoking).keys().for_each(|slice| _ = readers.remove(slice));
            worker.loads.clear();
            for &slice in worker.grants.keys() {
                let unread =
                    (0..keys.len()).rev().filter(|&at| !is_done[at] && slice.keys.contains(keys[at]));
                let reader =
                    readers.entry(slice).or_insert_with(|| Reader { records: unread.collect(), since: tick });
                has_news |= tick == reader.since + FIRST_REPORT_TICKS || reader.records.len() == 1;
                if let Some(at) = reader.records.pop() {
                    assert!(!std::mem::replace(&mut is_done[at], true), "two owners");
                    handled += 1;
                }
            }
            if has_news || *heard < w.state.version() {
                *heard = w.state.version();
                let known = worker.grants.keys().map(|it| (it, &readers[it]));
                let known = known.filter(|(_, reader)| tick >= reader.since + FIRST_REPORT_TICKS);
                worker.loads = known.map(|(slice, reader)| (*slice, reader.load(keys))).collect();
                w.report(worker);
            }
        }
        w.pass(TICK_MS as f64 / 1000.0);
        drain.handled.push(handled);
        drain.most_slices = drain.most_slices.max(w.slice_count());
        left -= handled;
        if left == 0 {
            break;
        }
    }
    drain
}

/// Records over `count` keys, of which the one at each rank has this weight.
fn records(seed: u64, records: usize, count: usize, weight: impl Fn(usize) -> usize) -> Vec<KeyHash> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let key = |rank| KeyHash::of(Some(format!("key {seed} {rank}").as_bytes()));
    let urn = Vec::from_iter((0..count).flat_map(|rank| vec![key(rank); weight(rank)]));
    (0..records).map(|_| urn[rng.usize(..urn.len())]).collect()
}

#[test]
fn members_share_an_even_backlog_and_reach_full_speed_within_two_seconds() {
    for (members, speedup) in [(8, 7), (32, 25), (64, 50)] {
        let keys = records(1, members * 1000, 10_000, |_| 1);
        let drain = drain(members, &keys);
        let ticks = drain.handled.len();
        assert!(keys.len() >= speedup * ticks, "{members} members took {ticks} ticks");
        let full_speed = drain.handled.iter().position(|&handled| handled == members);
        assert!(full_speed.is_some_and(|tick| tick as u64 * TICK_MS < 2000), "{members}: {full_speed:?}");
        assert!(drain.most_slices as usize <= 2 * members, "{members}: {}", drain.most_slices);
    }
}

#[test]
fn a_skewed_backlog_drains_nearly_as_fast_as_its_busiest_key_allows() {
    for (seed, members) in [(1, 8), (1, 32), (2, 32), (3, 32)] {
        // As airports are: the busiest of 300 has about 5 % of the flights.
        let keys = records(seed, 48_000, 300, |rank| 4000 / (rank + 4));
        let mut counts = BTreeMap::<_, usize>::new();
        keys.iter().for_each(|key| *counts.entry(key).or_default() += 1);
        let least = counts.into_values().fold(keys.len() / members, Ord::max);
        let ticks = drain(members, &keys).handled.len();
        assert!(
            least * 10 >= ticks * 8,
            "seed {seed}: {members} members took {ticks} ticks, and {least} is the least"
        );
    }
}
