//! `slices.lua`, `carve.lua` and `end_claims.lua`: the guard's part of a group.
//!
//! A group that has no slices is kept as one whole slice too, whose position counts only while it is claimed.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::shard::{Attempts, SliceProgress};
use rsc_protocol::{EntryId, GrantEpoch, GroupName, Incarnation, KeyHash, KeyRange, StreamName, Version};

use crate::source_state::Outbox;
use crate::stream::Stream;

#[derive(Debug, Clone, Default)]
pub(crate) struct GuardSlice {
    pub(crate) keys: KeyRange,
    pub(crate) epoch: GrantEpoch,
    pub(crate) claimed: bool,
    pub(crate) progress: SliceProgress,
    pub(crate) position: EntryId,
    pub(crate) read: Option<u64>,
    pub(crate) ahead: Vec<(KeyRange, EntryId)>,
    pub(crate) acked: BTreeSet<EntryId>,
    pub(crate) stored_attempts: StoredAttempts,
}

/// A slice's delivery attempts, and the last grant that read or wrote them.
#[derive(Debug, Clone, Default)]
pub(crate) struct StoredAttempts {
    pub(crate) holder: GrantEpoch,
    pub(crate) sequence: u64,
    pub(crate) open: bool,
    pub(crate) attempts: Attempts,
}

impl GuardSlice {
    /// Adds to the ids that are acknowledged ahead, and drops those that the position has passed.
    pub(crate) fn keep_acked(&mut self, ids: &[EntryId]) {
        self.acked.extend(ids);
        self.acked.retain(|&id| id > self.position);
    }

    /// A new slice with the progress that `parts` have made on these keys.
    fn made_of(keys: KeyRange, epoch: GrantEpoch, parts: &[Self]) -> Self {
        let lowest = parts.iter().min_by_key(|part| part.position).expect("slices cover every key");
        let mut slice = Self { keys, epoch, position: lowest.position, read: lowest.read, ..Self::default() };
        let mut counts = BTreeMap::new();
        for part in parts {
            let reached = [(part.keys, part.position)].into_iter().chain(part.ahead.iter().copied());
            let ahead = reached.filter(|&(_, id)| id > lowest.position);
            slice.ahead.extend(ahead.filter_map(|(range, id)| Some((range.intersection(keys)?, id))));
            slice.acked.extend(&part.acked);
            let (united, stored) = (&mut slice.stored_attempts, &part.stored_attempts);
            united.open |= stored.open;
            united.attempts.suspects_through =
                united.attempts.suspects_through.max(stored.attempts.suspects_through);
            for &(id, count) in &stored.attempts.counts {
                counts.insert(id, count.max(counts.get(&id).copied().unwrap_or(0)));
            }
        }
        slice.stored_attempts.attempts.counts = counts.into_iter().collect();
        slice
    }
}

/// What a group with slices has beside them.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Summary {
    /// The lowest position, and the count there.
    pub(crate) position: EntryId,
    pub(crate) read: Option<u64>,
    /// The records that their own slice has passed.
    pub(crate) passed: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct GuardGroup {
    pub(crate) name: GroupName,
    pub(crate) incarnation: Incarnation,
    pub(crate) reset: Version,
    /// Ascending, and never empty.
    pub(crate) slices: Vec<GuardSlice>,
    /// Set while the guard has fields for the slices.
    pub(crate) sliced: Option<Summary>,
    pub(crate) skipped: Vec<EntryId>,
    pub(crate) dead_letters: u64,
    /// The last announcement of a loss that a claim returned, and that claim's epoch.
    pub(crate) last_notice: Option<(u64, GrantEpoch)>,
    /// The epoch and the highest number of the last claim that was ordered by shard.
    pub(crate) last_claim: (GrantEpoch, u64),
    /// The version of the latest move of held keys.
    pub(crate) moved: Option<Version>,
    pub(crate) outboxes: BTreeMap<StreamName, Outbox>,
}

impl GuardGroup {
    pub(crate) fn new(name: &GroupName, incarnation: Incarnation) -> Self {
        Self {
            name: name.clone(),
            incarnation,
            reset: Version(0),
            slices: vec![GuardSlice::default()],
            sliced: None,
            skipped: Vec::new(),
            dead_letters: 0,
            last_notice: None,
            last_claim: Default::default(),
            moved: None,
            outboxes: BTreeMap::new(),
        }
    }

    /// The highest epoch.
    pub(crate) fn epoch(&self) -> GrantEpoch {
        self.slices.iter().map(|slice| slice.epoch).max().unwrap_or_default()
    }

    /// Whether a grant that is ordered by shard holds the claim.
    pub(crate) fn is_claimed_whole(&self) -> bool {
        matches!(&self.slices[..], [only] if only.claimed && only.progress.claim == 0)
    }

    /// The lowest position, and the count there.
    pub(crate) fn position(&self) -> (EntryId, Option<u64>) {
        self.sliced.map_or((self.slices[0].position, self.slices[0].read), |it| (it.position, it.read))
    }

    /// The place of the slice with exactly these keys.
    pub(crate) fn find(&self, keys: KeyRange) -> Option<usize> {
        self.slices.iter().position(|slice| slice.keys == keys)
    }

    pub(crate) fn holding(&self, key: KeyHash) -> usize {
        self.slices.partition_point(|slice| slice.keys.last() < key.point())
    }

    /// Takes the position from the Redis group, unless the guard's counts. `claim` is an epoch that ends lower claims.
    pub(crate) fn load_position(&mut self, stream: &Stream, claim: Option<GrantEpoch>) {
        let (whole, actual) = (&mut self.slices[0], &stream.groups[&self.name]);
        if self.sliced.is_none() && (!whole.claimed || claim.is_some_and(|epoch| whole.epoch < epoch)) {
            (whole.position, whole.read) = (actual.position, actual.read);
        }
    }

    /// Gives the group one whole slice, which begins before the oldest pending entry.
    pub(crate) fn begin_slices(&mut self, stream: &Stream) {
        let actual = &stream.groups[&self.name];
        let oldest = stream.held_pending(actual).next().and_then(|id| stream.holding(id));
        let (position, read) = match oldest.and_then(|entry| entry.0[0].id.checked_previous()) {
            Some(position) => (position, None),
            None => (actual.position, actual.read.filter(|_| !stream.may_be_miscounted(actual))),
        };
        let whole = &mut self.slices[0];
        (whole.position, whole.read) = (position, read.or(Some(stream.true_count(position))));
        (self.sliced, self.skipped) = (Some(Summary::default()), Vec::new());
    }

    /// Makes one slice of these keys, and returns its place.
    pub(crate) fn carve(&mut self, keys: KeyRange, epoch: GrantEpoch) -> usize {
        let overlapping = self.slices.extract_if(.., |slice| slice.keys.intersection(keys).is_some());
        let parts = Vec::from_iter(overlapping);
        for part in &parts {
            let below = part.keys.split_at(keys.first()).map(|(below, _)| below);
            let above = keys.last().checked_add(1).and_then(|point| part.keys.split_at(point));
            let rest = below.into_iter().chain(above.map(|(_, above)| above));
            self.slices
                .extend(rest.map(|rest| GuardSlice::made_of(rest, part.epoch, std::slice::from_ref(part))));
        }
        self.slices.push(GuardSlice::made_of(keys, epoch, &parts));
        self.slices.sort_by_key(|slice| slice.keys);
        self.slices.partition_point(|slice| slice.keys < keys)
    }

    /// Raises these keys to at least `epoch`, and returns whether that changed anything. The group has slices, unless
    /// the keys are all.
    pub(crate) fn raise(&mut self, keys: KeyRange, epoch: GrantEpoch) -> bool {
        let mut runs: Vec<KeyRange> = Vec::new();
        let lower = self.slices.iter().filter(|slice| slice.epoch < epoch);
        for range in lower.filter_map(|slice| slice.keys.intersection(keys)) {
            let joined = runs.last().and_then(|run| run.join(range));
            runs.truncate(runs.len() - usize::from(joined.is_some()));
            runs.push(joined.unwrap_or(range));
        }
        for &run in &runs {
            match self.sliced {
                Some(_) => _ = self.carve(run, epoch),
                None => (self.slices[0].epoch, self.slices[0].claimed) = (epoch, false),
            }
        }
        !runs.is_empty()
    }

    /// Gives the Redis group the lowest position, and dissolves the slices if they are no longer needed.
    pub(crate) fn save(&mut self, stream: &mut Stream) {
        if let Some(summary) = &mut self.sliced {
            for slice in &mut self.slices {
                slice.ahead.retain(|&(_, id)| id > slice.position);
            }
            let position = self.slices.iter().map(|slice| slice.position).min().unwrap_or_default();
            let read = self.slices.iter().filter(|it| it.position == position).find_map(|it| it.read);
            let is_level = self.slices.iter().all(|it| it.position == position && it.ahead.is_empty());
            let passed = read.filter(|_| is_level).unwrap_or(summary.passed.max(read.unwrap_or(0)));
            *summary = Summary { position, read, passed };
            if let [only] = &mut self.slices[..]
                && is_level
                && only.progress.claim == 0
            {
                (self.sliced, only.progress) = (None, SliceProgress::default());
            }
        }
        let (position, read) = self.position();
        stream.set_position(&self.name, position, read);
    }

    /// Moves a slice forward.
    pub(crate) fn advance(
        &mut self,
        stream: &mut Stream,
        at: usize,
        to: (EntryId, Option<u64>),
        passed: u64,
    ) {
        let slice = &mut self.slices[at];
        (slice.position, slice.read) = to;
        slice.ahead.retain(|&(_, id)| id > to.0);
        if let Some(summary) = &mut self.sliced {
            summary.passed += passed.saturating_sub(std::mem::replace(&mut slice.progress.passed, passed));
        }
        if self.sliced.is_none_or(|lowest| self.slices.iter().all(|it| it.position > lowest.position)) {
            self.save(stream);
        }
    }

    /// Puts every slice at one position.
    pub(crate) fn restart(&mut self, stream: &mut Stream, position: EntryId, read: u64) {
        for slice in &mut self.slices {
            (slice.position, slice.read, slice.claimed) = (position, Some(read), false);
            slice.ahead.clear();
        }
        self.save(stream);
    }

    /// Makes the owners claim again: all, or only that of one key.
    pub(crate) fn end_claims(&mut self, stream: &mut Stream, key: Option<KeyHash>) {
        for slice in self.slices.iter_mut().filter(|slice| key.is_none_or(|key| slice.keys.contains(key))) {
            slice.claimed = false;
        }
        self.save(stream);
    }
}
