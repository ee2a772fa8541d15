//! **durable-metadata**: the creates, deletes and reads of each name are linearizable, through every crash.
//!
//! A change of unknown outcome may take effect at any time after its call, or never. Searched naively that is
//! exponential, but those whose value nobody saw are all alike, so they are tried only in the order called.

use std::collections::{BTreeMap, HashMap, HashSet};

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use super::finding::{Finding, with_refs};
use super::index::Index;
use super::model::EventRef;
use crate::history::{Call, Event, Kind, Reply, Time};
use crate::limits::{MIN_CHANGES, MIN_READS, SEARCH_TIMEOUT};

const ILLEGAL: &str = "a name's operations are not linearizable";
/// The value of each create that nobody saw.
const UNSEEN: u64 = 0;

#[derive(Clone)]
struct Op<'a> {
    call: Call,
    called: EventRef,
    /// Absent if the outcome is unknown.
    returned: Option<(EventRef, &'a Reply)>,
}

#[derive(Debug, Clone)]
struct Register;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct State {
    value: Option<u64>,
    /// How many of the interchangeable changes of unknown outcome have taken effect.
    creates: u32,
    deletes: u32,
    over: bool,
}

#[derive(Debug, Clone)]
enum Step {
    Known(Call, Reply),
    /// A create of unknown outcome whose value was seen.
    Seen(u64),
    NthUnseenCreate(u32),
    NthUnknownDelete(u32),
    /// After every known operation. The changes that never took effect go behind it.
    End,
}

impl Model for Register {
    type State = State;
    type Op = Step;
    type Metadata = ();

    fn init() -> State {
        State::default()
    }

    fn step(state: &State, step: &Step) -> (bool, State) {
        let State { value, creates, deletes, over } = *state;
        let with = |value| State { value, ..*state };
        match *step {
            _ if over => (true, state.clone()),
            Step::End => (true, State { over: true, ..State::default() }),
            Step::Known(Call::Create(new), Reply::Value(echo)) => {
                (value.is_none() && new == echo, with(Some(new)))
            }
            Step::Known(Call::Create(_), Reply::Exists) => (value.is_some(), with(value)),
            Step::Known(Call::Delete, Reply::Value(old)) => (value == Some(old), with(None)),
            Step::Known(Call::Read, Reply::Value(read)) => (value == Some(read), with(value)),
            Step::Known(Call::Delete | Call::Read, Reply::Absent) => (value.is_none(), with(value)),
            Step::Known(..) => (false, with(value)),
            Step::Seen(new) => (value.is_none(), with(Some(new))),
            Step::NthUnseenCreate(n) => {
                (value.is_none() && n == creates, State { creates: n + 1, ..with(Some(UNSEEN)) })
            }
            Step::NthUnknownDelete(n) => {
                (value.is_some() && n == deletes, State { deletes: n + 1, ..with(None) })
            }
        }
    }
}

/// Searches `ops`, which are in the order called, as they stood at `until`.
fn search(ops: &[Op<'_>], until: Time) -> CheckResult {
    let ops = ops.iter().filter(|op| op.called.at <= until);
    let ops = Vec::from_iter(ops.map(|op| (op, op.returned.filter(|(when, _)| when.at <= until))));
    let seen = HashSet::<u64>::from_iter(ops.iter().filter_map(|(_, returned)| match returned {
        Some((_, Reply::Value(value))) => Some(*value),
        _ => None,
    }));
    let operation = |from: Time, to: Time, op| Operation::<Register> {
        client_id: None,
        call_time: from.cast_signed(),
        return_time: to.cast_signed(),
        op,
        metadata: None,
    };
    let (end, never) = (until.saturating_add(1), until.saturating_add(2));
    let (mut creates, mut deletes) = (0.., 0..);
    let mut history = Vec::from_iter(ops.into_iter().filter_map(|(op, returned)| {
        let step = match (op.call, returned) {
            (call, Some((_, reply))) => Step::Known(call, reply.clone()),
            (Call::Create(value), None) if seen.contains(&value) => Step::Seen(value),
            (Call::Create(_), None) => Step::NthUnseenCreate(creates.next()?),
            (Call::Delete, None) => Step::NthUnknownDelete(deletes.next()?),
            (Call::Read, None) => return None,
        };
        Some(operation(op.called.at, returned.map_or(never, |(when, _)| when.at), step))
    }));
    history.push(operation(end, never, Step::End));
    check_operations_timeout(&history, SEARCH_TIMEOUT)
}

/// The shortest prefix of `ops` that is not linearizable, without the reads and failed changes that it does not need.
fn shrink<'a>(mut ops: Vec<Op<'a>>) -> Vec<Op<'a>> {
    let mut returns = Vec::from_iter(ops.iter().filter_map(|op| Some(op.returned?.0.at)));
    returns.sort_unstable();
    let first = returns.partition_point(|&until| search(&ops, until) != CheckResult::Illegal);
    let Some(&until) = returns.get(first) else { return ops };
    ops.retain(|op| op.called.at <= until);
    for op in &mut ops {
        op.returned.take_if(|(when, _)| when.at > until);
    }
    for index in (0..ops.len()).rev() {
        if ops[index].call == Call::Read
            || matches!(ops[index].returned, Some((_, Reply::Absent | Reply::Exists)))
        {
            let op = ops.remove(index);
            if search(&ops, until) != CheckResult::Illegal {
                ops.insert(index, op);
            }
        }
    }
    ops
}

/// Each name's operations, and the counts of successful changes and of reads.
fn gather(events: &[Event]) -> (BTreeMap<u64, Vec<Op<'_>>>, usize, usize) {
    let mut names = BTreeMap::<u64, Vec<Op<'_>>>::new();
    let mut open = HashMap::new();
    let (mut changes, mut reads) = (0, 0);
    for (when, event) in with_refs(events) {
        match &event.kind {
            &Kind::Call { op, name, call, .. } => {
                let ops = names.entry(name).or_default();
                open.insert((event.by, op), (name, ops.len()));
                ops.push(Op { call, called: when, returned: None });
            }
            Kind::Return { op, reply } if !matches!(reply, Reply::Unknown(_)) => {
                let Some((name, index)) = open.remove(&(event.by, *op)) else { continue };
                let op = &mut names.entry(name).or_default()[index];
                op.returned = Some((when, reply));
                reads += usize::from(op.call == Call::Read);
                changes += usize::from(op.call != Call::Read && matches!(reply, Reply::Value(_)));
            }
            _ => {}
        }
    }
    (names, changes, reads)
}

pub(crate) fn has_enough_work(events: &[Event]) -> bool {
    let (_, changes, reads) = gather(events);
    changes >= MIN_CHANGES && reads >= MIN_READS
}

pub(super) fn check(events: &[Event], _: &Index) -> Finding {
    let (names, changes, reads) = gather(events);
    let mut finding = Finding::default();
    if names.is_empty() {
        return finding;
    }
    finding.evidence = Some(format!("{changes} changes and {reads} reads of {} names", names.len()));
    if !has_enough_work(events) {
        finding.doubt = Some(format!("a run needs {MIN_CHANGES} changes and {MIN_READS} reads"));
    }
    for (name, ops) in names {
        match search(&ops, events.last().map_or(0, |last| last.at)) {
            CheckResult::Ok => {}
            CheckResult::Unknown => finding.doubt = Some(format!("the search for name {name} took too long")),
            CheckResult::Illegal => {
                let refs =
                    shrink(ops).into_iter().flat_map(|op| [Some(op.called), op.returned.map(|it| it.0)]);
                let summary = format!("no order of the operations on name {name} explains the last reply");
                finding.violate(ILLEGAL, summary, refs);
            }
        }
    }
    finding
}

#[cfg(test)]
mod tests {
    use Call::{Create, Delete, Read};
    use Reply::{Absent, Exists, Value};

    use super::super::builder::{A, Builder};
    use super::*;

    fn unknown() -> Reply {
        Reply::Unknown("timed out".into())
    }

    fn call(s: &mut Builder, op: u64, call: Call) {
        s.by(A, Kind::Call { op, name: 1, call, node: None });
    }

    fn in_turn(ops: impl IntoIterator<Item = (Call, Reply)>) -> Builder {
        let mut s = Builder::new();
        for (op, (asked, reply)) in (0..).zip(ops) {
            call(&mut s, op, asked);
            s.by(A, Kind::Return { op, reply });
        }
        s
    }

    fn is_legal(ops: impl IntoIterator<Item = (Call, Reply)>) -> bool {
        in_turn(ops).verdict(check) != ILLEGAL
    }

    #[test]
    fn enough_legal_work_holds_and_too_little_is_a_doubt() {
        let round = |n| [(Create(n), Value(n)), (Create(99), Exists), (Read, Value(n)), (Delete, Value(n))];
        assert_eq!(in_turn((1..=20).flat_map(round)).verdict(check), "held");
        assert_eq!(in_turn(round(1)).verdict(check), "inconclusive");
    }

    #[test]
    fn stale_reads_lost_changes_and_double_creates_are_illegal() {
        assert!(!is_legal([(Create(1), Value(1)), (Read, Absent)]));
        assert!(!is_legal([(Create(1), Value(1)), (Delete, Value(1)), (Read, Value(1))]));
        assert!(!is_legal([(Create(1), Value(1)), (Create(2), Value(2))]));
        assert!(!is_legal([(Create(1), Exists)]));
    }

    #[test]
    fn a_read_beside_a_change_may_see_either_side() {
        for reply in [Absent, Value(1)] {
            let mut s = Builder::new();
            call(&mut s, 1, Create(1));
            call(&mut s, 2, Read);
            s.by(A, Kind::Return { op: 1, reply: Value(1) });
            s.by(A, Kind::Return { op: 2, reply });
            assert_ne!(s.verdict(check), ILLEGAL);
        }
    }

    #[test]
    fn a_change_of_unknown_outcome_acts_late_or_never_but_not_twice() {
        assert!(is_legal([(Create(1), unknown()), (Read, Absent)]));
        assert!(is_legal([(Create(1), unknown()), (Read, Absent), (Read, Value(1))]));
        assert!(is_legal([(Create(1), unknown()), (Delete, unknown()), (Create(2), Exists), (Read, Absent)]));
        assert!(!is_legal([(Create(1), unknown()), (Delete, Value(1)), (Read, Value(1))]));
        assert!(!is_legal([(Create(1), Exists), (Create(2), unknown())]));
        let (gone, again) = ((Read, Absent), (Create(2), Value(2)));
        assert!(!is_legal([(Create(1), Value(1)), (Delete, unknown()), gone.clone(), again, gone]));
    }

    #[test]
    fn many_unknown_changes_do_not_stall_the_search() {
        let unknowns = (1..=40).flat_map(|n| [(Create(n), unknown()), (Delete, unknown())]);
        assert!(!is_legal(unknowns.chain([(Read, Value(99))])));
    }

    #[test]
    fn the_example_holds_only_what_the_violation_needs() {
        let fine = std::iter::repeat_n((Read, Value(1)), 5);
        let ops = [(Create(1), Value(1))].into_iter().chain(fine).chain([(Read, Absent), (Delete, Value(1))]);
        assert_eq!(in_turn(ops).check(check).violations[ILLEGAL].example.len(), 4);
    }
}
