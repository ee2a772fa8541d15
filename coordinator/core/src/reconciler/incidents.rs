//! Groups the losses that shards show into incidents, and proposes the shards' checkpoints.
//!
//! A checkpoint from after a loss is proposed only once the state has the incident. So if this leader dies first,
//! the next one finds the loss again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::{Incarnation, ShardIndex, ShardKey, StreamName};

use super::stream::StreamTracker;
use super::verifier::LossSignal;
use crate::action::Action;
use crate::command::{Finding, Op};
use crate::layout::Checkpoint;
use crate::limits;
use crate::state::State;
use crate::stream::Stream;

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
        LossSignal { symptom, is_repeat }: LossSignal,
        now: Duration,
    ) {
        self.lossy.insert(incarnation);
        // A client may report late. If its record is from before the latest incident, it was lost in that incident.
        let since = self.latest.map(|(_, began)| now - began).filter(|&it| it < limits::LATE_REPORT);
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
        trackers: &BTreeMap<Incarnation, StreamTracker>,
        now: Duration,
        actions: &mut Vec<Action>,
    ) {
        let number = self.latest.map_or(0, |(number, _)| number);
        if number <= state.loss_count() && self.unrecorded.take().is_some() {
            self.propose_at = now;
        }
        let has_checkpoints = state.format() >= limits::CHECKPOINT_FORMAT;
        if now >= self.propose_at {
            let proposed = actions.len();
            if let Some(op) = &self.unrecorded {
                actions.push(Action::Propose(op.clone()));
            } else if has_checkpoints {
                self.propose_lossy_shards(number, state, trackers, actions);
            }
            if actions.len() > proposed {
                self.propose_at = now + limits::PROPOSE_AGAIN;
            }
        }
        if has_checkpoints && now >= self.checkpoint_at {
            self.checkpoint_at = now + limits::CHECKPOINT_PERIOD;
            actions.extend(checkpoints(state, trackers).map(Action::Propose));
        }
    }

    fn propose_lossy_shards(
        &mut self,
        number: u64,
        state: &State,
        trackers: &BTreeMap<Incarnation, StreamTracker>,
        actions: &mut Vec<Action>,
    ) {
        self.lossy.retain(|&incarnation| {
            let tracker = trackers.get(&incarnation);
            let stream = tracker.and_then(|tracker| state.streams.get(&tracker.name));
            let Some((tracker, stream)) = tracker.zip(stream.filter(|it| it.incarnation == incarnation))
            else {
                return false;
            };
            let shards = BTreeMap::from_iter(ahead(stream, tracker, true));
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

/// The checkpoints that are later than the state's: with `after_loss` only those that follow a loss, and else the rest.
fn ahead(
    stream: &Stream,
    tracker: &StreamTracker,
    after_loss: bool,
) -> impl Iterator<Item = (ShardIndex, Checkpoint)> {
    stream.layout.kept().filter_map(move |(index, shard)| {
        let own = tracker.shards.get(&index)?.verifier.checkpoint;
        (own > shard.checkpoint && (own.resets > shard.checkpoint.resets) == after_loss)
            .then_some((index, own))
    })
}

/// One command for all streams, or none if no shard has grown.
fn checkpoints(state: &State, trackers: &BTreeMap<Incarnation, StreamTracker>) -> Option<Op> {
    let grown =
        state.streams.values().filter_map(|stream| Some((stream, trackers.get(&stream.incarnation)?)));
    let grown =
        grown.flat_map(|(stream, tracker)| ahead(stream, tracker, false).map(move |shard| (stream, shard)));
    let (mut all, mut any) = (BTreeMap::<_, BTreeMap<_, _>>::new(), None);
    for (stream, (index, checkpoint)) in grown.take(limits::CHECKPOINT_SHARDS) {
        all.entry(stream.incarnation).or_default().insert(index, checkpoint);
        any = Some(stream);
    }
    let Stream { name, incarnation, .. } = any?;
    Some(Op::Found { stream: name.clone(), incarnation: *incarnation, finding: Finding::Checkpoints(all) })
}
