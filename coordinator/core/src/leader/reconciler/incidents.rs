//! Gathers the shards' signs of loss into incidents, and keeps their checkpoints in the state.
//!
//! A checkpoint from after a loss is proposed only once the state has the incident. So if this leader dies first,
//! the next one finds the loss again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::{Incarnation, ShardIndex, ShardKey, StreamName};

use super::job::Job;
use super::verifier::Sign;
use crate::state::{Checkpoint, Stream};
use crate::{Action, Finding, Op, State, tuning};

#[derive(Debug, Default)]
pub(super) struct Incidents {
    /// Sweeps of the audit that must begin before the latest incident is over.
    open_for: u8,
    /// Its number, and when it began.
    latest: Option<(u64, Duration)>,
    /// The command that records it, until the state has it.
    unrecorded: Option<Op>,
    /// The streams with losses that the state may not have yet.
    lossy: BTreeSet<Incarnation>,
    propose_at: Duration,
    checkpoint_at: Duration,
}

impl Incidents {
    /// An incident lasts until a whole sweep has shown no loss.
    pub(super) fn begin_sweep(&mut self) {
        self.open_for = self.open_for.saturating_sub(1);
    }

    pub(super) fn note(
        &mut self,
        state: &State,
        (stream, incarnation, key): (&StreamName, Incarnation, &ShardKey),
        Sign { symptom, is_repeat }: Sign,
        now: Duration,
    ) {
        self.lossy.insert(incarnation);
        // A client may report late. If its record is from before the latest incident, that is what took it.
        let since = self.latest.map(|(_, began)| now - began).filter(|&it| it < tuning::LATE_REPORT);
        if is_repeat || since.zip(symptom.age()).is_some_and(|(since, age)| age > since) {
            return;
        }
        if std::mem::replace(&mut self.open_for, 2) == 0 {
            let number = state.loss_count() + 1;
            let finding = Finding::Loss { number, cause: format!("`{key}` {}", symptom.text()) };
            self.unrecorded = Some(Op::Found { stream: stream.clone(), incarnation, finding });
            (self.latest, self.propose_at) = (Some((number, now)), now);
        }
    }

    pub(super) fn poll(
        &mut self,
        state: &State,
        jobs: &BTreeMap<Incarnation, Job>,
        now: Duration,
        actions: &mut Vec<Action>,
    ) {
        let number = self.latest.map_or(0, |(number, _)| number);
        if number <= state.loss_count() && self.unrecorded.take().is_some() {
            self.propose_at = now;
        }
        let has_checkpoints = state.format() >= tuning::CHECKPOINT_FORMAT;
        if now >= self.propose_at {
            let proposed = actions.len();
            if let Some(op) = &self.unrecorded {
                actions.push(Action::Propose(op.clone()));
            } else if has_checkpoints {
                self.propose_lossy_shards(number, state, jobs, actions);
            }
            if actions.len() > proposed {
                self.propose_at = now + tuning::PROPOSE_AGAIN;
            }
        }
        if has_checkpoints && now >= self.checkpoint_at {
            self.checkpoint_at = now + tuning::CHECKPOINT_PERIOD;
            actions.extend(checkpoints(state, jobs).map(Action::Propose));
        }
    }

    fn propose_lossy_shards(
        &mut self,
        number: u64,
        state: &State,
        jobs: &BTreeMap<Incarnation, Job>,
        actions: &mut Vec<Action>,
    ) {
        self.lossy.retain(|&incarnation| {
            let job = jobs.get(&incarnation);
            let stream = job.and_then(|job| state.streams.get(&job.name));
            let Some((job, stream)) = job.zip(stream.filter(|it| it.incarnation == incarnation)) else {
                return false;
            };
            let shards = BTreeMap::from_iter(ahead(stream, job, true));
            let is_unrecorded = !shards.is_empty();
            if is_unrecorded {
                let finding = Finding::LossyShards { number, shards };
                actions.push(Action::Propose(Op::Found {
                    stream: stream.name.clone(),
                    incarnation,
                    finding,
                }));
            }
            is_unrecorded
        });
    }
}

/// The shards' checkpoints that are later than the state's: those from after a loss, or the others.
fn ahead(stream: &Stream, job: &Job, after_loss: bool) -> impl Iterator<Item = (ShardIndex, Checkpoint)> {
    stream.layout.kept().filter_map(move |(index, shard)| {
        let own = job.shards.get(&index)?.verifier.checkpoint;
        (own > shard.checkpoint && (own.resets > shard.checkpoint.resets) == after_loss)
            .then_some((index, own))
    })
}

/// One command for all streams, or none if no shard has grown.
fn checkpoints(state: &State, jobs: &BTreeMap<Incarnation, Job>) -> Option<Op> {
    let grown = state.streams.values().filter_map(|stream| Some((stream, jobs.get(&stream.incarnation)?)));
    let grown = grown.flat_map(|(stream, job)| ahead(stream, job, false).map(move |shard| (stream, shard)));
    let (mut all, mut any) = (BTreeMap::<_, BTreeMap<_, _>>::new(), None);
    for (stream, (index, checkpoint)) in grown.take(tuning::CHECKPOINT_SHARDS) {
        all.entry(stream.incarnation).or_default().insert(index, checkpoint);
        any = Some(stream);
    }
    let Stream { name, incarnation, .. } = any?;
    Some(Op::Found { stream: name.clone(), incarnation: *incarnation, finding: Finding::Checkpoints(all) })
}
