use super::*;
use crate::check::builder::{A, B, Builder};
use crate::history::CacheName::{Indexed, Plain, Unwritten};
use crate::history::Query::{Key, Near, Term};
use crate::history::{CacheOp, Kind, LossScope, Tag};
use crate::limits::TICK;

/// Unless a test says otherwise, its calls are for key 0 of the plain cache.
struct Peers {
    s: Builder,
    cache: CacheName,
    calls: u64,
}

impl Peers {
    fn busy(comparisons: u32) -> Self {
        let mut peers = Self { s: Builder::new(), cache: Plain, calls: 0 };
        for cache in [Unwritten, Indexed, Plain] {
            peers.cache = cache;
            for _ in 0..MIN_HITS.max(MIN_LOADS) {
                let loaded = peers.load(A);
                peers.end_load(loaded, true);
                peers.read(B, Key(0), loaded);
            }
        }
        for _ in 0..comparisons {
            peers.note(A, CacheOp::AtRest { copy: Vec::new(), redis: Vec::new() });
        }
        peers
    }

    fn note(&mut self, by: ProcessId, op: CacheOp) {
        self.s.by(by, Kind::Cache(self.cache, op));
    }

    fn begin(&mut self, by: ProcessId, op: impl FnOnce(Tag) -> CacheOp) -> Tag {
        self.calls += 1;
        let call = Tag(by, self.calls);
        self.note(by, op(call));
        call
    }

    fn begin_put(&mut self, by: ProcessId) -> Tag {
        self.begin(by, |call| CacheOp::Put { call, key: 0, ttl_ms: 60_000 })
    }

    fn confirm(&mut self, call: Tag) -> Tag {
        self.note(call.0, CacheOp::Written { call });
        call
    }

    fn put(&mut self, by: ProcessId) -> Tag {
        let call = self.begin_put(by);
        self.confirm(call)
    }

    fn put_in_doubt(&mut self, by: ProcessId) -> Tag {
        let call = self.begin_put(by);
        self.note(by, CacheOp::InDoubt { call });
        call
    }

    fn invalidate(&mut self, by: ProcessId, key: Option<u32>) {
        let call = self.begin(by, |call| CacheOp::Invalidate { call, key });
        self.confirm(call);
    }

    fn load(&mut self, by: ProcessId) -> Tag {
        let call = self.begin(by, |call| CacheOp::Read { call, query: Key(0) });
        self.note(by, CacheOp::Load { call, key: 0 });
        call
    }

    fn end_load(&mut self, call: Tag, succeeds: bool) {
        self.note(call.0, CacheOp::Loaded { call, succeeds });
        if succeeds {
            self.note(call.0, CacheOp::Got { call, items: vec![Item(0, call)] });
        }
    }

    fn read(&mut self, by: ProcessId, query: Query, value: Tag) {
        let call = self.begin(by, |call| CacheOp::Read { call, query });
        self.note(by, CacheOp::Got { call, items: vec![Item(0, value)] });
    }

    fn wait(&mut self, time: Duration) {
        self.s.ticks(time.div_duration_f64(TICK).round() as usize);
    }

    fn lose_data(&mut self, erases: bool) {
        let since = self.s.harness(Kind::Tick);
        self.s.lose_data(LossScope { since, erases, ..LossScope::default() });
    }
}

fn after(steps: impl FnOnce(&mut Peers)) -> String {
    let mut peers = Peers::busy(2 * PEERS);
    steps(&mut peers);
    peers.s.verdict(check)
}

#[test]
fn a_value_must_be_one_that_was_offered_for_the_query() {
    assert_eq!(after(|p| p.read(B, Key(0), Tag(A, 999))), INVENTED);
    let refused = after(|p| {
        let call = p.begin_put(A);
        p.read(B, Key(0), call);
        p.note(A, CacheOp::NotWritten { call });
    });
    assert_eq!(refused, INVENTED);
    let of = |query: fn(Item) -> Query| {
        after(|p| {
            let value = p.put(A);
            p.read(B, query(Item(0, value)), value);
        })
    };
    assert_eq!(of(|_| Key(1)), MISPLACED);
    assert_eq!(of(|item| Term(item.term() + 1)), MISPLACED);
    assert_eq!(of(|item| Term(item.term())), "held");
}

#[test]
fn a_finished_write_to_the_key_or_a_clear_replaces_a_value() {
    type Step = fn(&mut Peers);
    let steps: [(Step, _); 5] = [
        (|p| _ = p.put(B), STALE),
        (|p| p.invalidate(B, Some(0)), STALE),
        (|p| p.invalidate(B, None), STALE),
        (|p| p.invalidate(B, Some(1)), "held"),
        (|p| _ = p.put_in_doubt(B), "held"),
    ];
    for (step, verdict) in steps {
        let found = after(|p| {
            let old = p.put(A);
            step(p);
            p.read(A, Key(0), old);
        });
        assert_eq!(found, verdict);
    }
}

#[test]
fn either_of_two_puts_at_once_may_stay() {
    let verdict = after(|p| {
        let (first, second) = (p.begin_put(A), p.put(B));
        p.confirm(first);
        p.read(A, Key(0), first);
        p.read(A, Key(0), second);
    });
    assert_eq!(verdict, "held");
}

#[test]
fn a_load_that_began_before_an_invalidation_goes_only_to_its_caller() {
    for (is_read_later, verdict) in [(false, "held"), (true, SLOW_LOADER)] {
        let found = after(|p| {
            let load = p.load(A);
            p.invalidate(B, Some(0));
            p.end_load(load, true);
            if is_read_later {
                p.read(A, Key(0), load);
            }
        });
        assert_eq!(found, verdict);
    }
}

#[test]
fn a_near_copy_may_be_behind_others_writes_for_two_seconds_and_never_behind_its_own() {
    for (writer, time, verdict) in
        [(B, NEAR_STALENESS - TICK, "held"), (B, NEAR_STALENESS, STALE), (A, Duration::ZERO, STALE)]
    {
        let found = after(|p| {
            let old = p.put(B);
            p.put(writer);
            p.wait(time);
            p.read(A, Near(0), old);
        });
        assert_eq!(found, verdict);
    }
}

#[test]
fn a_put_in_doubt_may_come_late_but_not_after_its_own_handles_next_write() {
    for (writer, verdict) in [(B, "held"), (A, STALE)] {
        let found = after(|p| {
            let late = p.put_in_doubt(A);
            p.invalidate(writer, Some(0));
            p.read(B, Key(0), late);
        });
        assert_eq!(found, verdict);
    }
}

#[test]
fn a_value_ends_with_its_ttl() {
    for (seconds, verdict) in [(59, "held"), (61, EXPIRED)] {
        let found = after(|p| {
            let value = p.put(A);
            p.wait(Duration::from_secs(seconds));
            p.read(B, Key(0), value);
        });
        assert_eq!(found, verdict);
    }
}

#[test]
fn a_second_loader_must_wait_for_the_first_or_for_its_lease() {
    type Step = fn(&mut Peers, Tag);
    let steps: [(Step, _); 5] = [
        (|_, _| {}, TWO_LOADERS),
        (|p, _| p.wait(LOAD_LEASE - TICK), TWO_LOADERS),
        (|p, _| p.wait(LOAD_LEASE), "held"),
        (|p, first| p.end_load(first, false), "held"),
        (|p, _| p.lose_data(false), "held"),
    ];
    for (step, verdict) in steps {
        let found = after(|p| {
            p.cache = Unwritten;
            let first = p.load(A);
            step(p, first);
            p.load(B);
        });
        assert_eq!(found, verdict);
    }
}

#[test]
fn after_its_repair_only_an_erasure_excuses_and_only_earlier_writes() {
    for (erases, is_repaired, writes_again, verdict) in [
        (false, false, true, "held"),
        (false, true, false, STALE),
        (true, true, false, "held"),
        (true, true, true, STALE),
    ] {
        let found = after(|p| {
            let old = p.put(A);
            p.put(A);
            p.lose_data(erases);
            if is_repaired {
                p.s.harness(Kind::Repaired);
            }
            if writes_again {
                p.put(A);
            }
            p.read(B, Key(0), old);
        });
        assert_eq!(found, verdict);
    }
}

#[test]
fn copies_must_agree_at_rest_and_a_run_without_that_or_enough_work_proves_nothing() {
    let differs = CacheOp::AtRest { copy: vec![Item(0, Tag(A, 1))], redis: Vec::new() };
    assert_eq!(after(|p| p.note(A, differs)), DIFFERS);
    assert_eq!(Peers::busy(2 * PEERS - 1).s.verdict(check), "inconclusive");
    let mut idle = Peers { s: Builder::new(), cache: Plain, calls: 0 };
    assert_eq!(idle.s.verdict(check), "not exercised");
    idle.put(A);
    assert_eq!(idle.s.verdict(check), "inconclusive");
}
