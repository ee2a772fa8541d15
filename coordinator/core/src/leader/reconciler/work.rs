//! One shard: the step that it needs next, and what a step's result says about it.
//!
//! A shard runs one step at a time, so its results come in order, and anything in Redis that goes
//! backward between two of them is a symptom of lost data.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::{Delete, Deleted, Gate, Inspected, ShardRef, ShardView, Synced, Trim};
use rsc_protocol::{EntryId, Generation, ShardIndex, ShardKey, Version};

use super::Subject;
use super::scope::Scope;
use super::strays::Strays;
use super::verifier::{Sign, Symptom, Verifier};
use crate::state::Stream;
use crate::{Step, StepId, StepResult, tuning};

#[derive(Debug)]
pub(super) struct Work {
    pub(super) key: ShardKey,
    pub(super) place: Place,
    /// The spec version that this leader has seen it take.
    pub(super) synced: Version,
    /// The least version that the guard had when the running step was sent. A deposed leader's finding can
    /// raise the stream's while the reply is on its way, and that reply is no sign of a loss.
    expected: Version,
    /// Its cut at that version, if it was sealed.
    pub(super) cut: Option<EntryId>,
    pub(super) view: Option<ShardView>,
    pub(super) scope: Scope,
    pub(super) strays: Strays,
    pub(super) verifier: Verifier,
    /// The version that ordered a delete, and whether the shard is gone.
    pub(super) deleted: Option<(Version, bool)>,
    /// An inspection is wanted.
    pub(super) look: bool,
    /// A client waits for it.
    pub(super) urgent: bool,
    repair: bool,
    trim: bool,
    trimmed_at: Duration,
    /// Since when it has been outside the published generation.
    pub(super) removed_at: Option<Duration>,
    /// Why its last step failed.
    pub(super) fault: Option<Fault>,
    failures: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Place {
    Idle,
    Queued,
    Running(StepId),
    BackingOff(Duration),
}

#[derive(Debug)]
pub(super) struct Fault {
    pub(super) cause: String,
    /// The key is someone else's, so trying again cannot help.
    pub(super) occupied: bool,
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self { cause, occupied: false }
    }
}

/// What a running step was decided from.
#[derive(Debug, Clone, Copy)]
pub(super) enum Sent {
    Sync { version: Version, fresh: bool, seals: Option<Generation> },
    Inspect,
    Verify,
    Trim,
    Delete { ordered: Version },
}

/// A removed shard may have been deleted on purpose, and a fresh one may never have existed.
fn is_published(stream: &Stream, index: ShardIndex) -> bool {
    stream.live && index.0 < stream.layout.count()
}

/// Whether a group has yet to read the oldest entry, so that none can be trimmed.
fn is_pinned(view: &ShardView) -> bool {
    view.first.is_some() && view.groups.iter().any(|group| group.next_unread == view.first)
}

impl Work {
    pub(super) fn new(key: ShardKey, now: Duration) -> Self {
        Self {
            key,
            place: Place::Idle,
            synced: Version(0),
            expected: Version(0),
            cut: None,
            view: None,
            scope: Scope::default(),
            strays: Strays::default(),
            verifier: Verifier::default(),
            deleted: None,
            look: false,
            urgent: false,
            repair: false,
            trim: false,
            trimmed_at: now,
            removed_at: None,
            fault: None,
            failures: 0,
        }
    }

    /// The most urgent step that the shard needs.
    pub(super) fn need(&self, subject: Subject, index: ShardIndex) -> Option<Sent> {
        let delete = |ordered| {
            self.deleted.is_none_or(|(done, _)| done != ordered).then_some(Sent::Delete { ordered })
        };
        let stream = match subject {
            Subject::Grave(_, grave) => return delete(grave.version),
            Subject::Stream(stream) => stream,
        };
        let shard = stream.layout.shards.get(&index)?;
        let version = stream.stamp_of(index);
        match shard.retiring {
            Some(ordered) => delete(ordered),
            None if self.synced < version || self.repair => {
                let seals =
                    stream.reshard.as_ref().filter(|it| it.sealing).map(|_| stream.layout.published());
                Some(Sent::Sync { version, fresh: shard.fresh, seals })
            }
            None if self.look => Some(Sent::Inspect),
            None if self.verifier.is_due => Some(Sent::Verify),
            None => self.trim.then_some(Sent::Trim),
        }
    }

    pub(super) fn start(
        &mut self,
        need: Sent,
        subject: Subject,
        index: ShardIndex,
        cluster: &Arc<str>,
    ) -> Option<Step> {
        let shard = ShardRef { key: self.key.clone(), incarnation: subject.incarnation() };
        let delete = |shard, version, only_if_empty| Delete {
            shard,
            cluster: cluster.clone(),
            version,
            only_if_empty,
        };
        let stream = match subject {
            Subject::Grave(_, grave) => return Some(Step::Delete(delete(shard, grave.version, false))),
            Subject::Stream(stream) => stream,
        };
        let version = stream.stamp_of(index);
        self.expected =
            if is_published(stream, index) { self.synced.max(stream.synced) } else { self.synced };
        let base = self.view.as_ref().filter(|_| !self.repair && self.fault.is_none());
        Some(match need {
            Sent::Sync { .. } => {
                let spec =
                    stream.spec(index, cluster, self.scope.sync(stream, index, (self.synced, base)))?;
                self.look &= spec.delta.is_some();
                let fences = stream.layout.shards.get(&index)?.stamp > self.synced;
                let resets = spec.groups.iter().any(|group| group.reset.is_some());
                let is_new = spec.fresh || !stream.live;
                Step::Sync {
                    wait_for_replicas: is_new || spec.gate == Gate::Sealed || fences || resets,
                    spec,
                }
            }
            Sent::Inspect => {
                self.look = false;
                Step::Inspect(self.scope.inspect(stream, (index, shard), base))
            }
            Sent::Verify => Step::Verify(self.verifier.start(stream, shard)),
            Sent::Trim => {
                self.trim = false;
                // Asked to keep everything, a trim only tidies the guard, and does not look at the groups.
                let (keep, retention_ms) = match base.is_some_and(is_pinned) {
                    true => (tuning::MAX_SETTING, tuning::MAX_SETTING),
                    false => (stream.settings.keep, stream.settings.retention_ms),
                };
                Step::Trim(Trim { shard, version, keep, retention_ms })
            }
            Sent::Delete { .. } => {
                // Whatever comes of it, nothing that we knew of the shard holds afterwards.
                (self.synced, self.cut, self.view) = (Version(0), None, None);
                Step::Delete(delete(shard, version, true))
            }
        })
    }

    /// Takes a result, and returns the sign of lost data in it.
    pub(super) fn finish(
        &mut self,
        subject: Subject,
        index: ShardIndex,
        sent: Sent,
        result: StepResult,
        now: Duration,
    ) -> Option<Sign> {
        let stream = match subject {
            Subject::Stream(stream) => Some(stream),
            Subject::Grave(..) => None,
        };
        if let StepResult::Verified(verified) = result {
            (self.fault, self.failures) = (None, 0);
            let is_kept =
                |stream: &Stream| stream.layout.shards.get(&index).is_some_and(|it| it.retiring.is_none());
            return self.verifier.finish(verified.filter(|_| stream.is_some_and(is_kept)));
        }
        // A removed shard that has had entries was not deleted on purpose, or its watermark would have been reset.
        let must_exist =
            |stream: &&Stream| is_published(stream, index) || self.verifier.checkpoint.watermark.added > 0;
        let watched = stream.filter(must_exist);
        match self.read(stream, index, sent, result, now) {
            Ok(loss) => {
                (self.fault, self.failures) = (None, 0);
                self.verifier.judge(watched?, loss?)
            }
            Err(fault) => {
                self.fault = Some(Fault { cause: format!("`{}`: {}", self.key, fault.cause), ..fault });
                self.failures = self.failures.saturating_add(1);
                None
            }
        }
    }

    fn read(
        &mut self,
        stream: Option<&Stream>,
        index: ShardIndex,
        sent: Sent,
        result: StepResult,
        now: Duration,
    ) -> Result<Option<Symptom>, Fault> {
        let ahead = || Fault::from("its guard is ahead of this coordinator's metadata".to_owned());
        match (sent, result) {
            (_, StepResult::Failed(cause)) => Err(cause.into()),
            (Sent::Sync { version, fresh, seals }, StepResult::Synced(Synced::Done { found, view })) => {
                let cut = view.cut.filter(|_| Some(view.generation) == seals);
                if seals.is_some() && cut.is_none() {
                    return Err(ahead());
                }
                let loss = self.went_back(found, &view).filter(|_| !fresh && !self.repair);
                (self.synced, self.cut) = (version, cut);
                // A delta leaves the other groups unchecked, so after a loss the whole spec follows.
                self.repair = loss.is_some() && view.partial.is_some();
                self.keep(view);
                self.scope.synced_groups = self.view.as_ref().map(|view| view.groups.len());
                Ok(loss)
            }
            (Sent::Sync { .. }, StepResult::Synced(Synced::Diverged)) => {
                self.scope.synced_groups = None;
                Ok(None)
            }
            (Sent::Sync { .. }, StepResult::Synced(Synced::Occupied)) => Err(Fault {
                cause: "the key exists in Redis and is not this stream's".into(),
                occupied: true,
            }),
            (_, StepResult::Synced(Synced::Stale(_)) | StepResult::Deleted(Deleted::Stale)) => Err(ahead()),
            (Sent::Inspect, StepResult::Inspected(Inspected::Missing)) => {
                (self.repair, self.view) = (true, None);
                Ok(Some(Symptom::Missing))
            }
            (Sent::Inspect, StepResult::Inspected(Inspected::Found(view))) => {
                let loss = self.went_back(Some(view.version), &view);
                self.scope.announced = view.last;
                self.keep(view);
                let lost_group = stream.is_some_and(|stream| self.audit(stream, index, now));
                let loss = loss.or(lost_group.then_some(Symptom::LostGroup));
                self.repair |= loss.is_some();
                Ok(loss)
            }
            (Sent::Trim, StepResult::Trimmed { more }) => {
                (self.trim, self.trimmed_at) = (more, now);
                Ok(None)
            }
            (Sent::Delete { ordered }, StepResult::Deleted(deleted)) => {
                self.deleted = Some((ordered, deleted == Deleted::Done));
                Ok(None)
            }
            _ => Err("the result does not fit the step".to_owned().into()),
        }
    }

    fn keep(&mut self, mut view: ShardView) {
        self.verifier.observe(&view);
        view.groups.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        match &mut self.view {
            Some(known) => known.absorb(view),
            None => self.view = Some(view),
        }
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
    fn audit(&mut self, stream: &Stream, index: ShardIndex, now: Duration) -> bool {
        let Some(view) = &self.view else { return false };
        let retention = Duration::from_millis(stream.settings.retention_ms);
        let period = match view.length {
            length if length == 0 || is_pinned(view) => tuning::TRIM_PERIOD,
            length if length > stream.settings.keep => Duration::ZERO,
            _ => retention.min(tuning::TRIM_PERIOD),
        };
        self.trim |= now >= self.trimmed_at + period;
        if view.version < stream.stamp_of(index) {
            return false;
        }
        self.strays.observe(stream, index, view, now);
        let mut missing = false;
        for group in stream.groups.values() {
            let seen = group.seen_in(view);
            missing |= seen.is_none();
            // Its owner has not claimed yet, or Redis forgot the claim and would let the last owner back in.
            self.repair |= seen.is_some_and(|seen| seen.epoch < group.epoch_of(index));
        }
        missing
    }

    /// How long to wait after the latest failure.
    pub(super) fn backoff(&self) -> Duration {
        tuning::FIRST_BACKOFF
            .saturating_mul(2u32.saturating_pow(self.failures.saturating_sub(1)))
            .min(tuning::MAX_BACKOFF)
    }
}
