use rsc::EntryId;

use super::*;
use crate::check::builder::{A, B, Builder, hash};
use crate::history::{LossScope, Place, ProcessId};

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

    fn attempt<const N: usize>(&mut self, by: ProcessId, input: RecordId, succeeds: bool) -> [RecordId; N] {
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
