//! The lines, attempts and outputs of a pipeline, as a history has them. It judges nothing.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::KeyHash;

use crate::check::finding::with_refs;
use crate::check::index::Index;
use crate::check::model::{EventRef, GroupId};
use crate::history::{Event, Kind, PipelineOp, Place, RecordId, line_id};

/// The first delivery of a line or an output from one place.
#[derive(Clone, Copy)]
pub(super) struct Sighting<'a> {
    pub(super) when: EventRef,
    pub(super) key: KeyHash,
    pub(super) place: Place,
    pub(super) sequence: &'a str,
}

pub(super) struct Attempt {
    pub(super) when: EventRef,
    pub(super) key: KeyHash,
    pub(super) outputs: Vec<RecordId>,
    pub(super) succeeds: bool,
}

#[derive(Default)]
pub(super) struct Pipeline<'a> {
    pub(super) runs: usize,
    /// When each line was first sent.
    pub(super) lines: BTreeMap<u64, EventRef>,
    /// The highest number through which all is said to be stored.
    pub(super) imported: Option<(u64, EventRef)>,
    pub(super) refusals: Vec<(EventRef, &'a str)>,
    pub(super) attempts: BTreeMap<(GroupId, RecordId), Vec<Attempt>>,
    pub(super) stored: BTreeMap<RecordId, Vec<Sighting<'a>>>,
}

impl<'a> Pipeline<'a> {
    pub(super) fn of(events: &'a [Event], index: &Index) -> Self {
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

    pub(super) fn sightings(&self, record: RecordId) -> &[Sighting<'a>] {
        self.stored.get(&record).map_or(&[], Vec::as_slice)
    }
}
