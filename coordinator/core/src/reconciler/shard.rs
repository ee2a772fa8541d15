//! One shard: the step that it needs next, and what a step's result says about it.
//!
//! A shard runs one step at a time, so its results come in order. If anything in Redis goes backward between two
//! of them, that is a symptom of lost data.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::{Delete, Deleted, Denied, Gate, Inspected, ShardRef, ShardView, Synced, Trim};
use rsc_protocol::{EntryId, Generation, ShardIndex, ShardKey, Version};

use super::abandoned::AbandonedEntries;
use super::desired::Desired;
use super::group_filter::GroupFilter;
use super::held_moves::HeldMoves;
use super::verifier::{LossSignal, Symptom, Verifier};
use crate::action::{Step, StepId, StepResult};
use crate::autoscaler::KeySample;
use crate::limits;
use crate::stream::Stream;

#[derive(Debug)]
pub(super) struct ShardTracker {
    pub(super) key: ShardKey,
    pub(super) activity: Activity,
    /// The spec version of the last sync that this leader saw succeed.
    pub(super) synced: Version,
    /// The least version that the guard had when the running step was sent. It is fixed at that moment, because a
    /// deposed leader's finding can raise the stream's synced version while the reply is on its way.
    expected: Version,
    /// Its cut at that version, if it was sealed.
    pub(super) cut: Option<EntryId>,
    pub(super) view: Option<ShardView>,
    /// When that came.
    pub(super) seen_at: Duration,
    /// The keys of this many of its newest records are wanted.
    pub(super) sample_due: Option<usize>,
    pub(super) sample: Option<KeySample>,
    /// Some group in the view has slices.
    pub(super) shows_slices: bool,
    pub(super) moves: HeldMoves,
    pub(super) group_filter: GroupFilter,
    pub(super) abandoned: AbandonedEntries,
    pub(super) verifier: Verifier,
    /// The version that ordered a delete, and whether the shard is gone.
    pub(super) deleted: Option<(Version, bool)>,
    /// An inspection is wanted.
    pub(super) inspection_due: bool,
    /// A client waits for it.
    pub(super) urgent: bool,
    /// A sync with the whole spec is wanted.
    repair: bool,
    trim: bool,
    trimmed_at: Duration,
    /// Since when it has been outside the published generation.
    pub(super) removed_at: Option<Duration>,
    /// Why its last step failed.
    pub(super) failure: Option<Failure>,
    failure_count: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Activity {
    Idle,
    Queued,
    Running(StepId),
    BackingOff(Duration),
}

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) cause: String,
    /// The key is someone else's, so trying again cannot help.
    pub(super) occupied: bool,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, occupied: false }
    }
}

/// The kind of a step, and the state that it was decided from.
#[derive(Debug, Clone, Copy)]
pub(super) enum StepKind {
    Sync { version: Version, fresh: bool, seals: Option<Generation> },
    Inspect,
    Verify,
    MoveHeld,
    SampleKeys,
    Trim,
    Delete { ordered: Version },
}

/// A removed shard may have been deleted on purpose, and a fresh one may never have existed.
fn is_published(stream: &Stream, index: ShardIndex) -> bool {
    stream.ready && index.0 < stream.layout.count()
}

/// Whether a group has yet to read the oldest entry, so that none can be trimmed.
fn is_untrimmable(view: &ShardView) -> bool {
    view.first.is_some() && view.groups.iter().any(|group| group.next_unread == view.first)
}

impl ShardTracker {
    pub(super) fn new(key: ShardKey, now: Duration) -> Self {
        Self {
            key,
            activity: Activity::Idle,
            synced: Version(0),
            expected: Version(0),
            cut: None,
            view: None,
            seen_at: now,
            sample_due: None,
            sample: None,
            shows_slices: false,
            moves: HeldMoves::default(),
            group_filter: GroupFilter::default(),
            abandoned: AbandonedEntries::default(),
            verifier: Verifier::default(),
            deleted: None,
            inspection_due: false,
            urgent: false,
            repair: false,
            trim: false,
            trimmed_at: now,
            removed_at: None,
            failure: None,
            failure_count: 0,
        }
    }

    /// The most urgent step that the shard needs.
    pub(super) fn need(&self, desired: Desired, index: ShardIndex) -> Option<StepKind> {
        let delete = |ordered| {
            self.deleted.is_none_or(|(done, _)| done != ordered).then_some(StepKind::Delete { ordered })
        };
        let stream = match desired {
            Desired::Tombstone(_, tombstone) => return delete(tombstone.version),
            Desired::Stream(stream) => stream,
        };
        let shard = stream.layout.shards.get(&index)?;
        let version = stream.spec_version_of(index);
        match shard.retiring {
            Some(ordered) => delete(ordered),
            None if self.synced < version || self.repair => {
                let seals =
                    stream.reshard.as_ref().filter(|it| it.sealing).map(|_| stream.layout.published());
                Some(StepKind::Sync { version, fresh: shard.fresh, seals })
            }
            None if self.inspection_due => Some(StepKind::Inspect),
            None if self.verifier.is_due => Some(StepKind::Verify),
            None if self.moves.is_due() && !shard.fresh => Some(StepKind::MoveHeld),
            None if self.sample_due.is_some() => Some(StepKind::SampleKeys),
            None => self.trim.then_some(StepKind::Trim),
        }
    }

    pub(super) fn start(
        &mut self,
        need: StepKind,
        desired: Desired,
        index: ShardIndex,
        cluster: &Arc<str>,
    ) -> Option<Step> {
        let shard = ShardRef { key: self.key.clone(), incarnation: desired.incarnation() };
        let delete = |shard, version, only_if_empty| Delete {
            shard,
            cluster: cluster.clone(),
            version,
            only_if_empty,
        };
        let stream = match desired {
            Desired::Tombstone(_, tombstone) => {
                return Some(Step::Delete(delete(shard, tombstone.version, false)));
            }
            Desired::Stream(stream) => stream,
        };
        let version = stream.spec_version_of(index);
        self.expected =
            if is_published(stream, index) { self.synced.max(stream.synced) } else { self.synced };
        let base = self.view.as_ref().filter(|_| !self.repair && self.failure.is_none());
        Some(match need {
            StepKind::Sync { .. } => {
                let spec = stream.spec(
                    index,
                    cluster,
                    self.group_filter.sync(stream, index, (self.synced, base)),
                )?;
                self.inspection_due &= spec.delta.is_some();
                let fences = stream.layout.shards.get(&index)?.spec_version > self.synced;
                let resets = spec.groups.iter().any(|group| group.reset.is_some());
                let is_new = spec.fresh || !stream.ready;
                let seals = spec.gate == Gate::Sealed || stream.packing.ends_after(self.synced);
                Step::Sync { wait_for_replicas: is_new || seals || fences || resets, spec }
            }
            StepKind::Inspect => {
                self.inspection_due = false;
                Step::Inspect(self.group_filter.inspect(stream, (index, shard), base))
            }
            StepKind::Verify => Step::Verify(self.verifier.start(stream, shard)),
            StepKind::MoveHeld => Step::MoveHeld(self.moves.start(stream, index)?),
            StepKind::SampleKeys => Step::SampleKeys { shard, records: self.sample_due.take()? },
            StepKind::Trim => {
                self.trim = false;
                // Asked to keep everything, a trim only tidies the guard, and does not look at the groups.
                let (keep, retention_ms) = match base.is_some_and(is_untrimmable) {
                    true => (limits::MAX_SETTING, limits::MAX_SETTING),
                    false => (stream.settings.keep, stream.settings.retention_ms),
                };
                Step::Trim(Trim { shard, version, keep, retention_ms })
            }
            StepKind::Delete { .. } => {
                // Whatever comes of it, nothing that we knew of the shard holds afterwards.
                (self.synced, self.cut, self.view) = (Version(0), None, None);
                Step::Delete(delete(shard, version, true))
            }
        })
    }

    /// Takes a result, and returns the loss that it shows, if any.
    pub(super) fn finish(
        &mut self,
        desired: Desired,
        index: ShardIndex,
        kind: StepKind,
        result: StepResult,
        now: Duration,
    ) -> Option<LossSignal> {
        let stream = match desired {
            Desired::Stream(stream) => Some(stream),
            Desired::Tombstone(..) => None,
        };
        if let StepResult::Verified(verified) = result {
            (self.failure, self.failure_count) = (None, 0);
            let is_kept =
                |stream: &Stream| stream.layout.shards.get(&index).is_some_and(|it| it.retiring.is_none());
            return self.verifier.finish(verified.filter(|_| stream.is_some_and(is_kept)));
        }
        // A removed shard that has had entries must exist too: deleting it on purpose resets its watermark.
        let must_exist =
            |stream: &&Stream| is_published(stream, index) || self.verifier.checkpoint.watermark.added > 0;
        let watched = stream.filter(must_exist);
        match self.interpret(stream, index, kind, result, now) {
            Ok(loss) => {
                (self.failure, self.failure_count) = (None, 0);
                self.verifier.judge(watched?, loss?)
            }
            Err(failure) => {
                self.failure =
                    Some(Failure { cause: format!("`{}`: {}", self.key, failure.cause), ..failure });
                self.failure_count = self.failure_count.saturating_add(1);
                None
            }
        }
    }

    fn interpret(
        &mut self,
        stream: Option<&Stream>,
        index: ShardIndex,
        kind: StepKind,
        result: StepResult,
        now: Duration,
    ) -> Result<Option<Symptom>, Failure> {
        let ahead = || Failure::from("its guard is ahead of this coordinator's metadata".to_owned());
        match (kind, result) {
            (_, StepResult::Failed(cause)) => Err(cause.into()),
            (StepKind::Sync { version, fresh, seals }, StepResult::Synced(Synced::Done { found, view })) => {
                let cut = view.cut.filter(|_| Some(view.generation) == seals);
                if seals.is_some() && cut.is_none() {
                    return Err(ahead());
                }
                let loss = self.went_back(found, &view).filter(|_| !fresh && !self.repair);
                (self.synced, self.cut) = (version, cut);
                // A delta leaves the other groups unchecked, so after a loss the whole spec follows.
                self.repair = loss.is_some() && view.partial.is_some();
                self.store_view(view, now);
                self.group_filter.synced_groups = self.view.as_ref().map(|view| view.groups.len());
                Ok(loss)
            }
            (StepKind::Sync { .. }, StepResult::Synced(Synced::Diverged)) => {
                self.group_filter.synced_groups = None;
                Ok(None)
            }
            (StepKind::Sync { .. }, StepResult::Synced(Synced::Occupied)) => Err(Failure {
                cause: "the key exists in Redis and is not this stream's".into(),
                occupied: true,
            }),
            (_, StepResult::Synced(Synced::Stale(_)) | StepResult::Deleted(Deleted::Stale)) => Err(ahead()),
            (StepKind::Inspect, StepResult::Inspected(Inspected::Missing)) => {
                (self.repair, self.view) = (true, None);
                Ok(Some(Symptom::Missing))
            }
            (StepKind::Inspect, StepResult::Inspected(Inspected::Found(view))) => {
                let loss = self.went_back(Some(view.version), &view);
                self.group_filter.announced = view.last;
                self.store_view(view, now);
                let lost_group = stream.is_some_and(|stream| self.check_view(stream, index, now));
                let loss = loss.or(lost_group.then_some(Symptom::LostGroup));
                self.repair |= loss.is_some();
                Ok(loss)
            }
            (StepKind::MoveHeld, StepResult::Moved(Ok(()))) => {
                self.moves.finish();
                Ok(None)
            }
            (StepKind::MoveHeld, StepResult::Moved(Err(Denied::Fenced))) => Err(ahead()),
            (StepKind::MoveHeld, StepResult::Moved(Err(_))) => {
                Err("its held keys cannot move until the audit has repaired a missing guard"
                    .to_owned()
                    .into())
            }
            (StepKind::SampleKeys, StepResult::Sampled(sample)) => {
                self.sample = Some(sample);
                Ok(None)
            }
            (StepKind::Trim, StepResult::Trimmed { more }) => {
                (self.trim, self.trimmed_at) = (more, now);
                Ok(None)
            }
            (StepKind::Delete { ordered }, StepResult::Deleted(deleted)) => {
                self.deleted = Some((ordered, deleted == Deleted::Done));
                Ok(None)
            }
            _ => Err("the result does not fit the step".to_owned().into()),
        }
    }

    fn store_view(&mut self, mut view: ShardView, now: Duration) {
        self.seen_at = now;
        self.verifier.observe(&view);
        view.groups.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        match &mut self.view {
            Some(known) => known.merge_newer(view),
            None => self.view = Some(view),
        }
        self.shows_slices = self.view.iter().flat_map(|view| &view.groups).any(|it| !it.slices.is_empty());
    }

    fn went_back(&self, found: Option<Version>, view: &ShardView) -> Option<Symptom> {
        match found {
            None => Some(Symptom::Missing),
            Some(found) if found < self.expected => Some(Symptom::OlderGuard),
            Some(_) => self
                .view
                .as_ref()
                .filter(|it| view.entries_added < it.entries_added)
                .map(|_| Symptom::FewerEntries),
        }
    }

    /// Schedules the trim and the repair that the latest view calls for. Returns whether a group is missing.
    fn check_view(&mut self, stream: &Stream, index: ShardIndex, now: Duration) -> bool {
        let Some(view) = &self.view else { return false };
        let retention = Duration::from_millis(stream.settings.retention_ms);
        let period = match view.length {
            length if length == 0 || is_untrimmable(view) => limits::TRIM_PERIOD,
            length if length > stream.settings.keep => Duration::ZERO,
            _ => retention.min(limits::TRIM_PERIOD),
        };
        self.trim |= now >= self.trimmed_at + period;
        if view.version < stream.spec_version_of(index) {
            return false;
        }
        self.abandoned.observe(stream, index, view, now);
        let mut missing = false;
        for group in stream.groups.values() {
            let seen = group.seen_in(view);
            missing |= seen.is_none();
            // Its owner has not claimed yet, or Redis forgot the claim and would let the last owner back in.
            self.repair |= seen.is_some_and(|seen| group.is_ahead_of(index, seen));
        }
        missing
    }

    /// How long to wait after the latest failure.
    pub(super) fn backoff(&self) -> Duration {
        limits::RETRY_BACKOFF.delay(self.failure_count.saturating_sub(1))
    }
}
