//! A consumer's requests to a shard: claim it, fetch from it, commit a position.

use super::grant::Grant;
use super::held::HeldKey;
use super::source::{Outboxed, Outputs};
use crate::ids::{EntryId, Generation, Incarnation};
use crate::limits::{FETCH_BYTES, FETCH_CEILING_BYTES, RECORD_BYTES};
use crate::names::StreamName;
use crate::record::{Entry, KEY_FIELD};
use crate::slice::KeyRange;

/// Identifies one connection to Redis. Redis may have lost data between two connections, as in a failover.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnectionId(pub u64);

/// Why a shard did not honour a grant. The request changed nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Denied {
    /// The guard has seen a higher epoch: the grant is over.
    Fenced,
    /// The guard does not know of this grant's claim, or Redis no longer has the position. Claim again.
    Unclaimed,
    /// The guard or the group is missing or from an earlier incarnation, until the leader repairs it.
    NoGuard,
    /// The stream or the group was deleted, and perhaps created again.
    Gone,
}

/// Raises the slice to the grant's epoch and reads the committed position.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// The grant.
    pub grant: Grant,
    /// When claiming again: the last entry that this reader has read.
    pub seen: Option<EntryId>,
    /// The reader has found other records under ids that it had read.
    pub forked: bool,
    /// Counts the grant's claims, from 1. Under a grant that is ordered by key, the slice keeps the highest, so that no
    /// commit or update from before a claim takes effect after it.
    pub number: u64,
}

/// The answer to a [`Claim`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claimed {
    /// The connection that answered. After a fetch over another one, the reader must claim again.
    pub connection: ConnectionId,
    /// Everything up to here is acknowledged, except for orphans.
    pub position: EntryId,
    /// How many entries the shard had ever been given at `position`, if Redis knows.
    pub entries_read: Option<u64>,
    /// Whether there are orphans: entries up to `position` that a member using `XREADGROUP` left pending.
    pub orphans: bool,
    /// Ids that need no handling, ascending: acknowledged beyond the prefix, dead-lettered or skipped.
    pub acked: Vec<EntryId>,
    /// False if `seen` is past `position` and no longer in the shard, so that the reader cannot trust
    /// its own cursor and must go on from `position`.
    pub seen_intact: bool,
    /// Redis has lost `seen`, and neither trimming nor a failover explains that. After a failover this is
    /// false, but the guard still gets a report.
    pub rolled_back: bool,
    /// The number of a loss in this shard that the leader has announced, if no earlier grant was told of it.
    pub announced: Option<u64>,
    /// Unread entries that were trimmed away, and held records that are gone. Each is reported once.
    pub missed: u64,
    /// The id right before the shard's oldest record. If it has none, the last id that it gave out.
    pub gone_through: EntryId,
    /// Parts of the slice that are acknowledged further than `position`, each up to an id. They may overlap.
    pub ahead: Vec<(KeyRange, EntryId)>,
    /// What the shard knows of this grant's work.
    pub progress: SliceProgress,
    /// The slice's held keys, by hash.
    pub held: Vec<HeldKey>,
    /// The streams for which the group has outputs waiting in this shard.
    pub outboxes: Vec<StreamName>,
}

/// The counters of one grant, which start at 0 with each epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SliceProgress {
    /// The highest [`Claim::number`]. It is 0 unless the grant is ordered by key.
    pub claim: u64,
    /// The updates of held keys that took effect. It is 0 unless the grant is ordered by key.
    pub updates: u64,
    /// The slice's own records that the position has passed, without those that were `ahead`. The group's lag comes from
    /// these while its slices stand at different positions.
    pub passed: u64,
}

/// Reads entries and, after them, the guard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fetch {
    /// The grant.
    pub grant: Grant,
    /// Only entries after this.
    pub after: EntryId,
    /// If set, reads only pending entries, up to this id. An empty answer means that none is left.
    pub orphans_through: Option<EntryId>,
    /// The most records to return, unless more complete a packed batch. 0 only checks that the grant is still the
    /// newest.
    pub count: usize,
    /// How many records a stream entry is likely to hold, so that Redis is not asked for too many. 0 counts as 1.
    pub batch_records: usize,
    /// The hint in the answer to the last fetch.
    pub size_hint: Option<SizeHint>,
    /// Whether that answer showed the shard's end, so that few entries are likely to follow `after`.
    pub caught_up: bool,
}

/// A bound on the size of a shard's latest entries, which lets a fetch read many at once. The append script
/// keeps it in the guard. Entries that were written in any other way are not covered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SizeHint {
    /// The first entry that it covers.
    pub first: EntryId,
    /// The last entry that it covers.
    pub last: EntryId,
    /// None of them has more bytes.
    pub entry_bytes: usize,
}

impl SizeHint {
    /// The least `entry_bytes`. Each higher one is four times the last.
    pub const LEAST_ENTRY_BYTES: usize = 32 << 10;
}

/// How a [`Fetch`] reads entries. Redis bounds a read only by count, and builds its whole reply in memory. Each
/// of these keeps that reply within [`FETCH_CEILING_BYTES`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadPlan {
    /// It reads none.
    Nothing,
    /// So few that they fit at any size.
    Few(usize),
    /// Entries of a [`SizeHint`].
    Range {
        /// The last id that the hint covers.
        through: EntryId,
        /// As many as fit.
        count: usize,
    },
    /// Up to this many, by a script that stops after [`FETCH_BYTES`].
    Stepwise(usize),
}

impl ReadPlan {
    /// The entries that fit at any size.
    pub const FEW: usize = FETCH_CEILING_BYTES / RECORD_BYTES;
}

impl Fetch {
    /// The cheapest plan that is bounded.
    pub fn plan(&self) -> ReadPlan {
        let count = self.count.div_ceil(self.batch_records.max(1));
        match self.size_hint.filter(|size_hint| (size_hint.first..=size_hint.last).contains(&self.after)) {
            _ if self.count == 0 || self.orphans_through.is_some() => ReadPlan::Nothing,
            _ if count <= ReadPlan::FEW => ReadPlan::Few(count),
            Some(size_hint) if self.after < size_hint.last => {
                let fitting = FETCH_CEILING_BYTES / size_hint.entry_bytes.max(1);
                ReadPlan::Range { through: size_hint.last, count: fitting.clamp(1, count) }
            }
            size_hint if size_hint.is_some() || self.caught_up => ReadPlan::Few(ReadPlan::FEW),
            _ => ReadPlan::Stepwise(count),
        }
    }

    /// Whether the plan may have ended at these stream entries, still packed, before `count` and before the shard's end.
    pub fn is_truncated(&self, entries: &[Entry]) -> bool {
        entries.len() < self.count
            && match self.plan() {
                ReadPlan::Nothing => false,
                ReadPlan::Few(count) => entries.len() == count,
                ReadPlan::Range { .. } => true,
                // The script also counts the name of each key's field.
                ReadPlan::Stepwise(count) => {
                    let bytes = entries.iter().map(|entry| entry.record.size() + KEY_FIELD.len());
                    entries.len() == count || bytes.sum::<usize>() > FETCH_BYTES
                }
            }
    }
}

/// The answer to a [`Fetch`]: the grant was still the newest after these entries were read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fetched {
    /// The connection that answered.
    pub connection: ConnectionId,
    /// Ascending. Those after `cut` belong to a later generation, and the caller must leave them.
    pub entries: Vec<Entry>,
    /// Further entries were left out because they might have been too large, so a short answer does not show
    /// the end of the shard. It is never set for orphans, whose end only an empty answer shows.
    pub truncated: bool,
    /// The guard's generation. Once it is past the grant's, `cut` is set and final.
    pub generation: Generation,
    /// Where the grant's generation ends in this shard. A reshard that is cancelled takes its cut back.
    pub cut: Option<EntryId>,
    /// For the next fetch.
    pub size_hint: Option<SizeHint>,
    /// The most records that one of the stream entries held. 0 if there was none.
    pub batch_records: usize,
    /// The next records cannot be read, and `entries` is empty.
    pub damaged: Option<DamagedBatch>,
}

/// A packed batch that cannot be unpacked. It is kept, whole, as one of the group's dead letters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DamagedBatch {
    /// Its first record after the fetch's `after`. The ids from here through `last` are consecutive.
    pub first: EntryId,
    /// Its last record.
    pub last: EntryId,
}

/// The records of a small append, which come with its notification and save a reader a fetch. It does not come over
/// the claimed connection, so it may be from a deposed primary, or from before a rollback.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notification {
    /// The stream's incarnation.
    pub incarnation: Incarnation,
    /// The generation that the records belong to.
    pub generation: Generation,
    /// The shard had no entry between this and the first of `entries`.
    pub previous: EntryId,
    /// Ascending.
    pub entries: Vec<Entry>,
}

/// Moves the slice's position forward. The group's is the lowest of its slices', and every pending entry up to that is
/// acknowledged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Commit {
    /// The grant.
    pub grant: Grant,
    /// The last entry of the acknowledged prefix.
    pub through: EntryId,
    /// The count from the claim or the last commit, plus the entries since, orphans excepted.
    pub entries_read: Option<u64>,
    /// Set on the grant's last commit: the ids acknowledged beyond `through`, ascending.
    pub release: Option<Vec<EntryId>>,
    /// `passed` is the count at `through`. Under a grant that is ordered by key, the commit is denied as unclaimed unless
    /// the slice has this `claim` and at least these `updates`: a rollback must not leave a position past records that
    /// are no longer held.
    pub progress: SliceProgress,
    /// Set in a stage.
    pub outputs: Option<Outputs>,
}

/// The answer to a [`Commit`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Committed {
    /// The count at the committed position, corrected where the shard knows better.
    pub entries_read: Option<u64>,
    /// Entries before the position that were removed before this group read them.
    pub missed: u64,
    /// For each batch of its outputs.
    pub outboxed: Vec<Outboxed>,
}
