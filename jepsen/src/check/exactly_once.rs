//! **exactly-once**: each line of the import is stored once. Of a stage's attempts at a record, one that succeeded has all its
//! outputs stored once, and the others have none. Lines and outputs keep the order of their keys.
//!
//! What is stored is known from its deliveries, so it is missing only once the whole pipeline has drained. A loss of data excuses
//! only what began before its repair, and never an output of a failed attempt.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use rsc_protocol::KeyHash;

use super::finding::{Finding, with_refs};
use super::index::Index;
use super::model::{EventRef, GroupId, Incident};
use crate::history::{Event, Kind, PipelineOp, Place, RecordId, Role, Time, View, line_id};
use crate::limits::{MIN_LINES, MIN_OUTPUTS};

const TWICE: &str = "a line or an output is stored twice";
const INVENTED: &str = "a line or an output is stored that no run sent and no attempt finished";
const LINE_MISSING: &str = "a line is said to be stored, and is not";
const REFUSED: &str = "a run of the import was refused without a reason";
const FAILED: &str = "an output of a failed attempt is stored";
const TWO_ATTEMPTS: &str = "outputs of two attempts at one record are stored";
const OUTPUT_MISSING: &str = "a record lacks outputs";
const OVERTAKEN: &str = "a line or an output is stored ahead of an earlier one of its key";

/// The first delivery of a line or an output from one place.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    when: EventRef,
    key: KeyHash,
    place: Place,
    sequence: &'a str,
}

struct Attempt {
    when: EventRef,
    key: KeyHash,
    outputs: Vec<RecordId>,
    succeeds: bool,
}

#[derive(Default)]
struct Pipeline<'a> {
    runs: usize,
    /// When each line was first sent.
    lines: BTreeMap<u64, EventRef>,
    /// The highest number through which all is said to be stored.
    imported: Option<(u64, EventRef)>,
    refusals: Vec<(EventRef, &'a str)>,
    attempts: BTreeMap<(GroupId, RecordId), Vec<Attempt>>,
    stored: BTreeMap<RecordId, Vec<Sighting<'a>>>,
}

impl<'a> Pipeline<'a> {
    fn of(events: &'a [Event], index: &Index) -> Self {
        let mut pipeline = Self::default();
        for (when, event) in with_refs(events) {
            let Kind::Pipeline(op) = &event.kind else { continue };
            match op {
                PipelineOp::Run => pipeline.runs += 1,
                PipelineOp::Line { number } => _ = pipeline.lines.entry(*number).or_insert(when),
                PipelineOp::Imported { through } => {
                    pipeline.imported = pipeline.imported.max(Some((*through, when)));
                }
                PipelineOp::Refused { cause } => pipeline.refusals.push((when, cause)),
                &PipelineOp::Attempt { input, key, ref outputs, succeeds } => {
                    let Some(group) = index.processes.get(&event.by).and_then(|it| it.consumes) else {
                        continue;
                    };
                    let outputs = outputs.iter().map(|&number| RecordId(event.by, number)).collect();
                    let attempts = pipeline.attempts.entry((group, input)).or_default();
                    attempts.push(Attempt { when, key, outputs, succeeds });
                }
                &PipelineOp::Seen { record, key, place, ref sequence } => {
                    let places = pipeline.stored.entry(record).or_default();
                    if places.iter().all(|it| it.place != place) {
                        places.push(Sighting { when, key, place, sequence });
                    }
                }
            }
        }
        // Every stage owes each stored line an attempt.
        let stages = BTreeSet::from_iter(
            index.processes.values().filter(|it| it.is_stage).filter_map(|it| it.consumes),
        );
        for line in pipeline.lines.keys().map(|&number| line_id(number)) {
            for &group in stages.iter().filter(|_| pipeline.stored.contains_key(&line)) {
                pipeline.attempts.entry((group, line)).or_default();
            }
        }
        pipeline
    }

    fn sightings(&self, record: RecordId) -> &[Sighting<'a>] {
        self.stored.get(&record).map_or(&[], Vec::as_slice)
    }
}

/// Whether enough lines and outputs were stored, and some attempt failed after it had emitted.
pub(crate) fn has_enough_work(events: &[Event]) -> bool {
    let (mut lines, mut outputs, mut has_failed) = (BTreeSet::new(), BTreeSet::new(), false);
    events.iter().any(|event| {
        match &event.kind {
            Kind::Pipeline(PipelineOp::Seen { record, .. }) if *record == line_id(record.1) => {
                lines.insert(*record);
            }
            Kind::Pipeline(PipelineOp::Seen { record, .. }) => _ = outputs.insert(*record),
            Kind::Pipeline(PipelineOp::Attempt { outputs, succeeds: false, .. }) => {
                has_failed |= !outputs.is_empty();
            }
            _ => {}
        }
        lines.len() >= MIN_LINES && outputs.len() >= MIN_OUTPUTS && has_failed
    })
}

/// The second of two views in a row with nothing left to read or relay. The first may show an output before its last records.
fn drained(index: &Index) -> Option<EventRef> {
    let is_empty = |view: &View| {
        let mut groups = view.groups.iter();
        view.draining
            && view.errors.is_empty()
            && groups.all(|it| it.lag == Some(0) && it.waiting_outputs == 0)
    };
    let [(.., first), (_, when, second)] = index.settle_waits.last_chunk::<2>()?;
    (is_empty(first) && is_empty(second)).then_some(*when)
}

/// The last sighting in each sequence of records that must keep its order.
struct Order<'a, K>(HashMap<K, (RecordId, Sighting<'a>)>);

impl<'a, K: Hash + Eq> Order<'a, K> {
    fn follow(&mut self, key: K, record: RecordId, seen: Sighting<'a>, finding: &mut Finding) {
        if let Some((ahead, before)) = self.0.insert(key, (record, seen))
            && before.sequence >= seen.sequence
        {
            let summary = format!("{record} is stored as {}, and {ahead} as {}", seen.place, before.place);
            finding.violate(OVERTAKEN, summary, [Some(before.when), Some(seen.when)]);
        }
    }
}

struct Judge<'a> {
    pipeline: &'a Pipeline<'a>,
    index: &'a Index,
    drained: Option<EventRef>,
    finding: Finding,
}

impl Judge<'_> {
    fn incidents_after(&self, began: Time) -> impl Iterator<Item = &Incident> {
        self.index.incidents.iter().filter(move |it| began < it.end())
    }

    /// Whether something that lasted from `began` to `ended` met a loss or a switchover. It may then repeat or be out of order.
    fn was_exposed(&self, began: Time, ended: Time) -> bool {
        self.incidents_after(began).any(|it| ended >= it.scope.since)
    }

    fn may_be_erased(&self, began: Time) -> bool {
        self.incidents_after(began).any(|it| it.scope.erases)
    }

    fn check_once(&mut self, record: RecordId, origin: EventRef) {
        if let [first, second, ..] = self.pipeline.sightings(record) {
            let summary = format!("{record} is stored as {} and as {}", first.place, second.place);
            self.finding.violate(TWICE, summary, [origin, first.when, second.when].map(Some));
        }
    }

    fn check_lines(&mut self) {
        let (pipeline, mut order) = (self.pipeline, Order(HashMap::new()));
        for (&number, &sent) in &pipeline.lines {
            let line = line_id(number);
            match pipeline.sightings(line) {
                [.., last] if self.was_exposed(sent.at, last.when.at) => {}
                [first, ..] => {
                    self.check_once(line, sent);
                    order.follow(first.key, line, *first, &mut self.finding);
                }
                [] => {
                    let said = pipeline.imported.filter(|(through, _)| *through >= number);
                    if let Some(((_, said), drained)) = said.zip(self.drained)
                        && !self.may_be_erased(sent.at)
                    {
                        let summary = format!("no stage was handed {line}");
                        self.finding.violate(LINE_MISSING, summary, [sent, said, drained].map(Some));
                    }
                }
            }
        }
        for &(when, cause) in &pipeline.refusals {
            if !self.index.incidents.iter().any(|it| it.scope.erases && it.began < when) {
                self.finding.violate(REFUSED, cause.into(), [Some(when)]);
            }
        }
    }

    fn check_outputs(&mut self) {
        let (pipeline, mut order) = (self.pipeline, Order(HashMap::new()));
        let first_seen = |it: &Attempt| it.outputs.iter().find_map(|&id| pipeline.sightings(id).first());
        for (&(group, input), attempts) in &pipeline.attempts {
            let what = || format!("{input} in {}", self.index.group_name(group));
            let mut stored = Vec::new();
            for (attempt, seen) in attempts.iter().filter_map(|it| Some((it, first_seen(it)?))) {
                if attempt.succeeds {
                    stored.push((attempt, seen.when));
                } else {
                    let summary = format!("one for {} is stored as {}", what(), seen.place);
                    self.finding.violate(FAILED, summary, [Some(attempt.when), Some(seen.when)]);
                }
            }

            let outputs = || attempts.iter().flat_map(|it| &it.outputs).copied();
            let sightings = outputs().chain([input]).flat_map(|id| pipeline.sightings(id)).map(|it| it.when);
            let ordinary = self.index.records.get(&input);
            let sent = ordinary.map_or(pipeline.lines.get(&input.1).copied(), |it| it.send());
            let times = Vec::from_iter(attempts.iter().map(|it| it.when).chain(sightings).chain(sent));
            let Some((began, ended)) = times.iter().min().zip(times.iter().max()) else { continue };
            let was_exposed = self.was_exposed(began.at, ended.at);

            let is_whole = |it: &Attempt| it.outputs.iter().all(|id| pipeline.stored.contains_key(id));
            let is_complete = match stored.is_empty() {
                true => attempts.iter().any(|it| it.succeeds && it.outputs.is_empty()),
                false => stored.iter().all(|(it, _)| is_whole(it)),
            };
            // A switchover may discard a record that was read, if its sender had not heard that it was stored.
            let is_confirmed = match ordinary {
                Some(record) => record.stored.is_some(),
                None => pipeline.imported.is_some_and(|(through, _)| through >= input.1),
            };
            let is_excused = self.may_be_erased(began.at) || was_exposed && !is_confirmed;
            if !is_complete && !is_excused && self.drained.is_some() {
                let refs = attempts.iter().map(|it| Some(it.when)).chain([sent, self.drained]);
                self.finding.violate(
                    OUTPUT_MISSING,
                    format!("no attempt at {} has all of its own", what()),
                    refs,
                );
            }

            match stored[..] {
                _ if was_exposed => {}
                [] => {}
                [(attempt, _)] => {
                    for &output in &attempt.outputs {
                        self.check_once(output, attempt.when);
                        if let Some(&seen) = pipeline.sightings(output).first() {
                            order.follow(
                                (group, input.0, attempt.key, seen.key),
                                output,
                                seen,
                                &mut self.finding,
                            );
                        }
                    }
                }
                [(one, first), (other, second), ..] => {
                    let refs = [one.when, first, other.when, second].map(Some);
                    self.finding.violate(TWO_ATTEMPTS, format!("{} was handled twice", what()), refs);
                }
            }
        }
    }

    fn check_origins(&mut self) {
        let Pipeline { lines, attempts, stored, .. } = self.pipeline;
        let outputs = attempts.values().flatten().flat_map(|it| &it.outputs).copied();
        let known = BTreeSet::from_iter(outputs.chain(lines.keys().map(|&number| line_id(number))));
        for (record, places) in stored.iter().filter(|(record, _)| !known.contains(record)) {
            let summary = format!("{record} is stored as {}", places[0].place);
            self.finding.violate(INVENTED, summary, [Some(places[0].when)]);
        }
    }
}

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let imports = |event: &Event| matches!(&event.kind, Kind::Started { role, .. } if matches!(**role, Role::Import { .. }));
    if !events.iter().any(imports) {
        return Finding::default();
    }
    let pipeline = &Pipeline::of(events, index);
    let mut judge = Judge { pipeline, index, drained: drained(index), finding: Finding::default() };
    judge.check_lines();
    judge.check_outputs();
    judge.check_origins();

    let Judge { mut finding, drained, .. } = judge;
    finding.doubt = match drained {
        _ if !has_enough_work(events) => Some(format!(
            "a run needs {MIN_LINES} lines, {MIN_OUTPUTS} outputs, and an attempt that emits and then fails"
        )),
        None => Some("the pipeline was not drained".into()),
        Some(_) => None,
    };
    let lines = pipeline.stored.keys().filter(|id| **id == line_id(id.1)).count();
    let failed = pipeline.attempts.values().flatten().filter(|it| !it.succeeds).count();
    let repeated = pipeline.attempts.values().filter(|it| it.iter().filter(|it| it.succeeds).count() > 1);
    finding.evidence = Some(format!(
        "{lines} lines in {} runs, and {} outputs; {failed} attempts failed, and {} records succeeded more than once",
        pipeline.runs,
        pipeline.stored.len() - lines,
        repeated.count(),
    ));
    finding
}

#[cfg(test)]
mod tests {
    use rsc::EntryId;

    use super::super::builder::{A, B, Builder, hash};
    use super::*;
    use crate::history::{LossScope, ProcessId};

    const IMPORT: ProcessId = 4;

    /// `A` and `B` are the members of a stage.
    struct Run {
        s: Builder,
        /// The last number given to a line, an output or a place.
        last: u64,
    }

    impl Run {
        fn idle() -> Self {
            let mut s = Builder::new();
            s.make_stage();
            let role = Box::new(Role::Import { stream: "s".into() });
            s.harness(Kind::Started { process: IMPORT, name: "import".into(), role });
            Self { s, last: 0 }
        }

        fn busy() -> Self {
            let mut run = Self::idle();
            for _ in 0..MIN_LINES.max(MIN_OUTPUTS) {
                let line = run.stored_line();
                run.attempt::<1>(A, line, false);
                run.pass(line);
            }
            run
        }

        fn next(&mut self) -> u64 {
            self.last += 1;
            self.last
        }

        fn note(&mut self, by: ProcessId, op: PipelineOp) {
            self.s.by(by, Kind::Pipeline(op));
        }

        fn sent_line(&mut self) -> RecordId {
            let number = self.next();
            self.note(IMPORT, PipelineOp::Line { number });
            line_id(number)
        }

        fn confirm(&mut self, line: RecordId) {
            self.note(IMPORT, PipelineOp::Imported { through: line.1 });
        }

        fn stored_line(&mut self) -> RecordId {
            let line = self.sent_line();
            self.store(line, 0);
            self.confirm(line);
            line
        }

        fn store(&mut self, record: RecordId, key: u32) -> PipelineOp {
            let ms = self.next();
            let (place, sequence) = (Place(0, EntryId { ms, seq: 0 }), format!("{ms:09}"));
            let seen = PipelineOp::Seen { record, key: hash(key), place, sequence };
            self.note(A, seen.clone());
            seen
        }

        fn attempt<const N: usize>(
            &mut self,
            by: ProcessId,
            input: RecordId,
            succeeds: bool,
        ) -> [RecordId; N] {
            let outputs = [(); N].map(|()| self.next());
            self.note(by, PipelineOp::Attempt { input, key: hash(0), outputs: outputs.into(), succeeds });
            outputs.map(|number| RecordId(by, number))
        }

        /// An attempt succeeds, and its one output is stored.
        fn pass(&mut self, input: RecordId) -> RecordId {
            let [output] = self.attempt(A, input, true);
            self.store(output, 0);
            output
        }

        fn verdict(mut self) -> String {
            self.s.settle(0);
            self.s.settle(0);
            self.s.verdict(check)
        }
    }

    fn after(step: impl FnOnce(&mut Run)) -> String {
        let mut run = Run::busy();
        step(&mut run);
        run.verdict()
    }

    type Flaw = (fn(&mut Run), &'static str);

    const FLAWS: [Flaw; 11] = [
        (
            |r| {
                let line = r.stored_line();
                r.pass(line);
                r.store(line, 0);
            },
            TWICE,
        ),
        (
            |r| {
                let line = r.stored_line();
                let output = r.pass(line);
                r.store(output, 0);
            },
            TWICE,
        ),
        (
            |r| {
                let line = r.stored_line();
                r.pass(line);
                r.pass(line);
            },
            TWO_ATTEMPTS,
        ),
        (
            |r| {
                let line = r.sent_line();
                r.confirm(line);
            },
            LINE_MISSING,
        ),
        (|r| _ = r.stored_line(), OUTPUT_MISSING),
        (
            |r| {
                let record = r.s.store(0);
                r.attempt::<0>(A, record, false);
                r.attempt::<1>(A, record, true);
            },
            OUTPUT_MISSING,
        ),
        (
            |r| {
                let line = r.stored_line();
                r.attempt::<0>(A, line, true);
                let [first, _] = r.attempt(B, line, true);
                r.store(first, 0);
            },
            OUTPUT_MISSING,
        ),
        (
            |r| {
                let lines = [r.sent_line(), r.sent_line()];
                for line in [lines[1], lines[0]] {
                    r.store(line, 0);
                    r.attempt::<0>(A, line, true);
                }
            },
            OVERTAKEN,
        ),
        (
            |r| {
                let lines = [r.stored_line(), r.stored_line()];
                r.pass(lines[1]);
                r.pass(lines[0]);
            },
            OVERTAKEN,
        ),
        (
            |r| {
                let line = r.stored_line();
                let [first, second] = r.attempt(A, line, true);
                r.store(second, 0);
                r.store(first, 0);
            },
            OVERTAKEN,
        ),
        (|r| r.note(IMPORT, PipelineOp::Refused { cause: "the input differs".into() }), REFUSED),
    ];

    #[test]
    fn repeated_attempts_and_deliveries_and_the_order_of_other_keys_are_free() {
        let verdict = after(|r| {
            let (line, empty) = (r.stored_line(), r.stored_line());
            r.attempt::<2>(A, line, true);
            let [first, second] = r.attempt(B, line, true);
            r.store(second, 1);
            let seen = r.store(first, 0);
            r.note(B, seen);
            r.attempt::<1>(A, empty, true);
            r.attempt::<0>(B, empty, true);
            r.sent_line();
        });
        assert_eq!(verdict, "held");
    }

    #[test]
    fn each_flaw_is_a_violation() {
        for (flaw, kind) in FLAWS {
            assert_eq!(after(flaw), kind);
        }
    }

    fn lose_data(run: &mut Run, erases: bool) {
        let since = run.s.harness(Kind::Tick);
        run.s.lose_data(LossScope { since, erases, planned: !erases, ..LossScope::default() });
    }

    #[test]
    fn a_loss_excuses_nothing_after_its_repair_and_a_switchover_nothing_that_is_missing() {
        for (flaw, kind) in FLAWS {
            let during = |erases| {
                after(|r| {
                    lose_data(r, erases);
                    flaw(r);
                    r.s.harness(Kind::Repaired);
                })
            };
            assert_eq!(during(true), "held");
            assert_eq!(
                during(false),
                if [LINE_MISSING, OUTPUT_MISSING, REFUSED].contains(&kind) { kind } else { "held" }
            );
            let later = after(|r| {
                lose_data(r, true);
                r.s.harness(Kind::Repaired);
                flaw(r);
            });
            assert_eq!(later, if kind == REFUSED { "held" } else { kind });
        }
    }

    #[test]
    fn not_even_a_loss_excuses_an_output_of_an_attempt_that_failed_or_never_ended() {
        let verdict = after(|r| {
            lose_data(r, true);
            let line = r.stored_line();
            let [output] = r.attempt(A, line, false);
            r.store(output, 0);
            r.store(RecordId(B, 0), 0);
        });
        assert_eq!(verdict, format!("{INVENTED}; {FAILED}"));
    }

    #[test]
    fn nothing_is_missing_while_records_or_outputs_wait() {
        let waits: [fn(&mut View); 2] =
            [|view| view.groups[0].lag = Some(1), |view| view.groups[0].waiting_outputs = 1];
        for wait in waits {
            let mut run = Run::busy();
            run.stored_line();
            let empty = run.s.view.clone();
            wait(&mut run.s.view);
            run.s.settle(0);
            run.s.view = empty;
            run.s.settle(0);
            assert_eq!(run.s.verdict(check), "inconclusive");
        }
    }

    #[test]
    fn an_idle_run_proves_nothing_nor_does_one_without_a_failure() {
        assert_eq!(Builder::new().verdict(check), "not exercised");
        assert_eq!(Run::idle().verdict(), "inconclusive");
        let mut run = Run::idle();
        for _ in 0..MIN_LINES.max(MIN_OUTPUTS) {
            let line = run.stored_line();
            run.pass(line);
        }
        assert_eq!(run.verdict(), "inconclusive");
    }
}
