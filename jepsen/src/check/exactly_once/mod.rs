//! **exactly-once**: each line of the import is stored once. Of a stage's attempts at a record, one that succeeded has all its
//! outputs stored once, and the others have none. Lines and outputs keep the order of their keys.
//!
//! What is stored is known from its deliveries, so it is missing only once the whole pipeline has drained. A loss of data excuses
//! only what began before its repair, and never an output of a failed attempt. What meets a loss or a switchover may repeat or
//! be out of order.

mod model;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use self::model::{Attempt, Pipeline, Sighting};
use super::finding::Finding;
use super::index::Index;
use super::model::EventRef;
use crate::history::{Event, Kind, PipelineOp, RecordId, Role, Time, View, line_id};
use crate::limits::{MIN_LINES, MIN_OUTPUTS};

const TWICE: &str = "a line or an output is stored twice";
const INVENTED: &str = "a line or an output is stored that no run sent and no attempt finished";
const LINE_MISSING: &str = "a line is said to be stored, and is not";
const REFUSED: &str = "a run of the import was refused without a reason";
const FAILED: &str = "an output of a failed attempt is stored";
const TWO_ATTEMPTS: &str = "outputs of two attempts at one record are stored";
const OUTPUT_MISSING: &str = "a record lacks outputs";
const OVERTAKEN: &str = "a line or an output is stored ahead of an earlier one of its key";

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
    fn may_be_erased(&self, began: Time) -> bool {
        self.index.incidents.iter().any(|it| began < it.end() && it.scope.erases)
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
                [.., last] if self.index.meets_incident(sent.at, last.when.at) => {}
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
            let was_exposed = self.index.meets_incident(began.at, ended.at);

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
