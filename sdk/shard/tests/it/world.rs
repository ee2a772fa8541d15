//! One shard under test, with short ways to make each request.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use redis::FromRedisValue;
use rsc_protocol::shard::*;
use rsc_protocol::*;
use rsc_redis::{ConnectionKind, Redis, Watch, cmd};
use rsc_shard::{Shards, guard_key};

pub(crate) use crate::redis_world::connect;

/// Runs each scenario on a standalone server of its own, and all of them on one Cluster.
macro_rules! on_both {
    ($($scenario:ident),+ $(,)?) => {
        mod standalone {
            $(
                #[tokio::test]
                async fn $scenario() {
                    let server = rsc_testkit::Redis::start().await.unwrap();
                    super::$scenario(crate::world::Shard::at(&server.url()).await).await;
                }
            )+
        }

        #[tokio::test]
        async fn all_of_them_on_a_cluster() {
            let cluster = rsc_testkit::RedisCluster::start(3, 0).await.unwrap();
            $(
                eprintln!("{}", stringify!($scenario));
                Box::pin($scenario(crate::world::Shard::at(&cluster.url()).await)).await;
            )+
        }
    };
}

pub(crate) const GROUP: &str = "billing";
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn group(name: &str, incarnation: u64) -> GroupSpec {
    let (name, incarnation) = (name.parse().unwrap(), Incarnation(incarnation));
    GroupSpec { name, incarnation, epoch: GrantEpoch(0), rewind: false, reset: None, slices: Vec::new() }
}

pub(crate) fn records(count: usize) -> Vec<Record> {
    (0..count).map(|n| Record::new(n.to_string()).with_key("k")).collect()
}

/// The first fetch of a reader.
pub(crate) fn fetch(grant: &Grant, after: EntryId, count: usize) -> Fetch {
    Fetch {
        batch_records: 1,
        grant: grant.clone(),
        after,
        orphans_through: None,
        count,
        size_hint: None,
        caught_up: false,
    }
}

pub(crate) fn ids(fetched: &Fetched) -> Vec<EntryId> {
    fetched.entries.iter().map(|entry| entry.id).collect()
}

pub(crate) async fn notified(watch: &mut Watch) {
    tokio::time::timeout(TIMEOUT, watch.notified()).await.expect("a notification should arrive");
}

/// It starts at incarnation 10, version 20 and generation 1, with the group [`GROUP`].
#[derive(Clone)]
pub(crate) struct Shard {
    pub shards: Shards,
    pub spec: ShardSpec,
}

impl Shard {
    pub(crate) async fn at(urls: &str) -> Self {
        Self::on(connect(urls, TIMEOUT).await).await
    }

    pub(crate) async fn on(redis: Redis) -> Self {
        let mut shard = Self::unprovisioned(Shards::new(redis));
        assert!(matches!(shard.try_sync().await, Synced::Done { found: None, .. }));
        shard.spec.fresh = false;
        shard
    }

    /// Every other one has a key of the `balanced` layout.
    pub(crate) fn unprovisioned(shards: Shards) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (stream, n) = ("orders".parse().unwrap(), NEXT.fetch_add(1, Ordering::Relaxed));
        let index = ShardIndex(n);
        let key =
            if n % 2 == 0 { ShardKey::plain(&stream, index) } else { ShardKey::tagged(&stream, index, n) };
        let spec = ShardSpec {
            format: Default::default(),
            layout: Default::default(),
            shard: ShardRef { key, incarnation: Incarnation(10) },
            cluster: "ours".into(),
            version: Version(20),
            fresh: true,
            generation: Generation(1),
            gate: Gate::Open,
            cuts: vec![],
            max_len: 1_000_000,
            overflow: Overflow::PushBack,
            groups: vec![group(GROUP, 11)],
            delta: None,
        };
        Self { shards, spec }
    }

    pub(crate) fn key(&self) -> &str {
        self.spec.shard.key.as_str()
    }

    pub(crate) fn guard(&self) -> String {
        guard_key(&self.spec.shard.key)
    }

    /// Runs a command by hand, with `KEY` and `GUARD` for this shard's keys.
    pub(crate) async fn raw<T: FromRedisValue>(&self, line: &str) -> T {
        let mut words = line.split(' ');
        let mut command = cmd(words.next().unwrap());
        for word in words {
            match word {
                "KEY" => command.arg(self.key()),
                "GUARD" => command.arg(self.guard()),
                _ => command.arg(word),
            };
        }
        self.shards
            .redis()
            .command(ConnectionKind::Control, self.key(), &command)
            .await
            .unwrap()
            .decode()
            .unwrap()
    }

    pub(crate) async fn run(&self, line: &str) {
        self.raw::<redis::Value>(line).await;
    }

    /// Reads as a version 1 member does, and leaves the entries pending.
    pub(crate) async fn read_pending(&self, count: usize) {
        self.run(&format!("XREADGROUP GROUP {GROUP} old COUNT {count} STREAMS KEY >")).await;
    }

    pub(crate) async fn try_sync(&self) -> Synced {
        self.shards.sync(&self.spec).await.unwrap()
    }

    /// Changes the spec, and syncs it at the next version.
    pub(crate) async fn sync(&mut self, change: impl FnOnce(&mut ShardSpec)) -> ShardView {
        self.spec.version.0 += 1;
        change(&mut self.spec);
        match self.try_sync().await {
            Synced::Done { view, .. } => view,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn inspect(&self) -> Inspected {
        self.shards.inspect(&self.spec.shard).await.unwrap()
    }

    pub(crate) async fn view(&self) -> ShardView {
        match self.inspect().await {
            Inspected::Found(view) => view,
            Inspected::Missing => panic!("the shard is missing"),
        }
    }

    pub(crate) async fn group(&self) -> GroupView {
        self.view().await.groups.into_iter().find(|group| group.name.as_str() == GROUP).unwrap()
    }

    /// The lag that `XINFO GROUPS` shows to autoscalers.
    pub(crate) async fn redis_lag(&self) -> Option<u64> {
        let groups: Vec<std::collections::HashMap<String, redis::Value>> = self.raw("XINFO GROUPS KEY").await;
        redis::from_redis_value_ref(&groups[0]["lag"]).unwrap()
    }

    /// A batch of producer 1, in the spec's generation.
    pub(crate) fn batch(&self, sequence: u64, count: usize) -> Append {
        let (shard, generation) = (self.spec.shard.clone(), self.spec.generation);
        let records = records(count).into();
        Append {
            format: self.spec.format,
            shard,
            generation,
            producer: ProducerId(1),
            sequence,
            previous: None,
            records,
            min_replicas: MinReplicas::fixed(0),
        }
    }

    pub(crate) async fn send(&self, append: &Append) -> Appended {
        self.shards.append(append).await.unwrap()
    }

    pub(crate) async fn append(&self, sequence: u64, count: usize) -> Appended {
        self.send(&self.batch(sequence, count)).await
    }

    /// Stores records as a new producer.
    pub(crate) async fn fill(&self, count: usize) -> Vec<EntryId> {
        match self.send(&Append { producer: ProducerId(fastrand::u64(2..)), ..self.batch(1, count) }).await {
            Appended::Stored { first } => (0..count as u64).map(|n| first.plus(n)).collect(),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn grant(&self, epoch: u64) -> Grant {
        Grant {
            shard: self.spec.shard.clone(),
            group: self.spec.groups[0].name.clone(),
            group_incarnation: self.spec.groups[0].incarnation,
            generation: self.spec.generation,
            epoch: GrantEpoch(epoch),
            order: GroupOrder::Shard,
            slice: Slice::whole(ShardIndex(0)),
        }
    }

    pub(crate) async fn claim(&self, grant: &Grant) -> Result<Claimed, Denied> {
        self.shards
            .claim(&Claim { grant: grant.clone(), seen: None, forked: false, number: 1 })
            .await
            .unwrap()
    }

    /// Claims a grant of this epoch.
    pub(crate) async fn claim_epoch(&self, epoch: u64) -> Grant {
        let grant = self.grant(epoch);
        self.claim(&grant).await.unwrap();
        grant
    }

    pub(crate) async fn fetch(&self, grant: &Grant, after: EntryId, count: usize) -> Result<Fetched, Denied> {
        self.shards.fetch(&fetch(grant, after, count)).await.unwrap()
    }

    pub(crate) async fn orphans(
        &self,
        grant: &Grant,
        after: EntryId,
        to: EntryId,
    ) -> Result<Fetched, Denied> {
        let fetch = Fetch { orphans_through: Some(to), ..fetch(grant, after, 100) };
        self.shards.fetch(&fetch).await.unwrap()
    }

    pub(crate) async fn commit(
        &self,
        grant: &Grant,
        through: EntryId,
        read: u64,
    ) -> Result<Committed, Denied> {
        let commit = Commit {
            grant: grant.clone(),
            through,
            entries_read: Some(read),
            release: None,
            progress: Default::default(),
            outputs: None,
        };
        self.shards.commit(&commit).await.unwrap()
    }

    /// Asserts that a fetch of either kind and a commit are all denied in this way.
    pub(crate) async fn denies(&self, grant: &Grant, denied: Denied) {
        let some = EntryId { ms: 1, seq: 0 };
        assert_eq!(self.fetch(grant, EntryId::ZERO, 1).await, Err(denied), "fetch");
        assert_eq!(self.orphans(grant, EntryId::ZERO, some).await, Err(denied), "orphans");
        assert_eq!(self.commit(grant, EntryId::ZERO, 0).await, Err(denied), "commit");
        if denied != Denied::Unclaimed {
            assert_eq!(self.claim(grant).await, Err(denied), "claim");
        }
    }

    /// Trims until nothing more can go, and returns how much went.
    pub(crate) async fn trim(&self, keep: u64, retention_ms: u64) -> u64 {
        let trim = Trim { shard: self.spec.shard.clone(), version: self.spec.version, keep, retention_ms };
        let mut removed = 0;
        loop {
            let step = self.shards.trim(&trim).await.unwrap();
            removed += step.removed;
            if !step.more {
                return removed;
            }
        }
    }

    pub(crate) async fn delete(&self, version: u64, only_if_empty: bool) -> Deleted {
        let (shard, cluster) = (self.spec.shard.clone(), self.spec.cluster.clone());
        self.shards
            .delete(&Delete { shard, cluster, version: Version(version), only_if_empty })
            .await
            .unwrap()
    }
}
