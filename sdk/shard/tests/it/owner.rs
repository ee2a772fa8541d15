//! The owner of one slice, which keeps its counters as a reader does.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::*;
use rsc_protocol::*;

use crate::world::Shard;

pub(crate) const ALL: &str = "0000-ffff";
pub(crate) const LOW: &str = "0000-7fff";
pub(crate) const HIGH: &str = "8000-ffff";
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

pub(crate) fn range(text: &str) -> KeyRange {
    text.parse().unwrap()
}

pub(crate) fn hash(key: &str) -> KeyHash {
    KeyHash::of(Some(key.as_bytes()))
}

/// Different keys of a range, without end.
pub(crate) fn keys_in(keys: &str) -> impl Iterator<Item = String> + use<> {
    let keys = range(keys);
    (0..).map(|n| format!("k{n}")).filter(move |key| keys.contains(hash(key)))
}

/// A key of [`LOW`], and one of [`HIGH`].
pub(crate) fn two_keys() -> [String; 2] {
    [LOW, HIGH].map(|keys| keys_in(keys).next().unwrap())
}

pub(crate) fn reason() -> DeadLetterReason {
    DeadLetterReason { cause: http::LetterCause::Operator, attempts: 2, error: "bad".into() }
}

/// An update that changes nothing.
pub(crate) fn naming(key: KeyHash) -> KeyUpdate {
    KeyUpdate { key, redriven_after: None, add: Vec::new(), remove: Vec::new(), retry: None, read: 0 }
}

/// An update that adds these records of one key.
pub(crate) fn adding(records: &[HeldRecord]) -> KeyUpdate {
    KeyUpdate { add: records.to_vec(), ..naming(KeyHash::of(records[0].entry.record.key.as_deref())) }
}

impl Shard {
    pub(crate) fn of(&self) -> GroupRef {
        let GroupSpec { name, incarnation, .. } = &self.spec.groups[0];
        GroupRef { shard: self.spec.shard.clone(), group: name.clone(), incarnation: *incarnation }
    }

    pub(crate) fn held_key(&self) -> String {
        rsc_shard::held_key(&self.spec.shard.key, self.of().incarnation)
    }

    pub(crate) fn slice_grant(&self, keys: &str, epoch: u64) -> Grant {
        let slice = Slice { shard: ShardIndex(0), keys: range(keys) };
        Grant { slice, order: GroupOrder::Key, ..self.grant(epoch) }
    }

    /// Claims a slice for a new grant.
    pub(crate) async fn own(&self, keys: &str, epoch: u64) -> (Owner, Claimed) {
        let grant = self.slice_grant(keys, epoch);
        let mut owner = Owner { shard: self.clone(), grant, progress: SliceProgress::default() };
        let claimed = owner.claim().await.unwrap();
        (owner, claimed)
    }

    /// Appends records, and returns them as a reader would set them aside.
    pub(crate) async fn store(&self, records: impl IntoIterator<Item = Record>) -> Vec<HeldRecord> {
        let (producer, records) = (ProducerId(fastrand::u64(2..)), records.into_iter().collect());
        let append = Append { producer, records, ..self.batch(1, 0) };
        let Appended::Stored { first } = self.send(&append).await else { panic!("not stored") };
        let held = |(n, record): (u64, &Record)| HeldRecord {
            place: Place::Stored,
            shard: ShardIndex(0),
            generation: self.spec.generation,
            entry: Arc::new(Entry { id: first.plus(n), record: record.clone() }),
        };
        (0..).zip(append.records.iter()).map(held).collect()
    }

    /// The same for one small record of each of these keys.
    pub(crate) async fn store_keys(&self, keys: impl IntoIterator<Item = impl ToString>) -> Vec<HeldRecord> {
        let record = |(n, key): (usize, _)| Record::new(n.to_string()).with_key(ToString::to_string(&key));
        self.store(keys.into_iter().enumerate().map(record)).await
    }

    pub(crate) async fn held_keys(&self) -> Vec<HeldKeyDetail> {
        self.shards.held_keys(&self.of(), None, 1000).await.unwrap().0
    }

    pub(crate) async fn manage(&self, key: &str, action: HeldAction) -> HeldManaged {
        let manage = ManageHeld { of: self.of(), key: hash(key), action };
        self.shards.manage_held(&manage).await.unwrap().unwrap()
    }

    pub(crate) fn redrive_of(&self, key: &str) -> Redrive {
        Redrive {
            of: self.of(),
            shard: ShardIndex(0),
            generation: self.spec.generation,
            version: self.spec.version,
            is_moved: true,
            record: Record::new("again").with_key(key.to_owned()),
        }
    }

    pub(crate) async fn redrive(&self, redrive: &Redrive) -> Redriven {
        self.shards.redrive(redrive).await.unwrap().unwrap()
    }

    pub(crate) async fn skip(&self, id: EntryId, vacant_at: Option<u64>) -> DeadLetterOutcome {
        let skip = Skip { of: self.of(), id, reason: reason(), vacant_at: vacant_at.map(GrantEpoch) };
        self.shards.skip(&skip).await.unwrap().unwrap()
    }

    /// The records of the group's dead letters.
    pub(crate) async fn given_up(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for letter in self.shards.letters(&self.of(), EntryId::ZERO, 1000).await.unwrap().0 {
            let record =
                self.shards.open_letter(&self.of(), letter.id).await.unwrap().unwrap().record.unwrap();
            assert_eq!((letter.size, &letter.key), (record.size() as u64, &record.key));
            entries.push(Entry { id: letter.origin, record });
        }
        entries
    }
}

#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) shard: Shard,
    pub(crate) grant: Grant,
    pub(crate) progress: SliceProgress,
}

impl Owner {
    pub(crate) async fn claim(&mut self) -> Result<Claimed, Denied> {
        let claim =
            Claim { grant: self.grant.clone(), seen: None, forked: false, number: self.progress.claim + 1 };
        self.shard.shards.claim(&claim).await.unwrap().inspect(|claimed| self.progress = claimed.progress)
    }

    /// Whether a fetch shows the grant.
    pub(crate) async fn check(&self) -> Result<(), Denied> {
        self.shard.fetch(&self.grant, EntryId::ZERO, 1).await.map(drop)
    }

    /// Commits through the shard's `read`th record, having passed this many of its own since the last commit.
    pub(crate) async fn commit(&mut self, through: &HeldRecord, read: u64, own: u64) -> Result<(), Denied> {
        self.progress.passed += own;
        self.send_commit(through, read, None).await
    }

    pub(crate) async fn send_commit(
        &self,
        through: &HeldRecord,
        read: u64,
        release: Option<Vec<EntryId>>,
    ) -> Result<(), Denied> {
        let (grant, through, progress) = (self.grant.clone(), through.entry.id, self.progress);
        let commit = Commit { grant, through, entries_read: Some(read), release, progress, outputs: None };
        self.shard.shards.commit(&commit).await.unwrap().map(drop)
    }

    pub(crate) fn request(&self, keys: impl IntoIterator<Item = KeyUpdate>) -> UpdateHeld {
        let SliceProgress { claim, updates, .. } = self.progress;
        UpdateHeld {
            grant: self.grant.clone(),
            claim,
            updates,
            keys: keys.into_iter().collect(),
            outputs: None,
        }
    }

    pub(crate) async fn update(
        &mut self,
        keys: impl IntoIterator<Item = KeyUpdate>,
    ) -> Result<HeldUpdated, Denied> {
        let answer = self.shard.shards.update_held(&self.request(keys)).await.unwrap();
        answer.inspect(|_| self.progress.updates += 1)
    }

    /// Sets aside records of one key.
    pub(crate) async fn hold(&mut self, records: &[HeldRecord]) {
        assert_eq!(self.update([adding(records)]).await.unwrap().keys[0].added, records.len());
    }

    /// A key's first records.
    pub(crate) async fn read(&mut self, key: &str) -> Vec<HeldRecord> {
        self.update([KeyUpdate { read: usize::MAX, ..naming(hash(key)) }])
            .await
            .unwrap()
            .keys
            .remove(0)
            .records
    }

    pub(crate) async fn give_up(&self, record: &HeldRecord) -> Result<DeadLetterOutcome, Denied> {
        let held = Some((KeyHash::of(record.entry.record.key.as_deref()), record.shard));
        let letter =
            StoreDeadLetter { grant: self.grant.clone(), id: record.entry.id, held, reason: reason() };
        self.shard.shards.store_dead_letter(&letter).await.unwrap()
    }
}
