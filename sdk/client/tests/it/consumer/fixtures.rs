//! Consumers that keep a journal, and that can be held up, frozen and killed.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rsc::api::{Create, GroupState};
use rsc::{Client, ConsumerBuilder, Message, ShardLease};
use rsc_testkit::eventually;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::world::{Kind, World, numbered};

pub(super) const LEASE: Duration = Duration::from_secs(2);

/// A group with the shortest lease. The others keep the default, which no busy machine overruns.
pub(super) fn short_lease() -> Create {
    Create { member_lease_ms: Some(LEASE.as_millis() as u64), ..Create::default() }
}

impl World {
    /// One coordinator, the stream `orders` and its group `billing`.
    pub(super) async fn with_billing(kind: Kind, shards: u32, group: Create) -> Self {
        let world = Self::with_orders(kind, shards).await;
        world.admin.create_group("orders", "billing", group).await.unwrap();
        world
    }

    /// Stores the [`numbered`] records `numbers` of each of `keys` keys.
    pub(super) async fn fill(&self, keys: usize, numbers: Range<usize>) {
        let orders = self.client.producer("orders").await.unwrap();
        for (key, number) in numbers.flat_map(|number| (0..keys).map(move |key| (key, number))) {
            drop(orders.enqueue(numbered(key, number)).await.unwrap());
        }
        orders.close().await.unwrap();
    }

    /// Waits until exactly these members are in the group, and hold their targets.
    pub(super) async fn until_settled(&self, group: &str, members: &[&str]) {
        let settled = async || {
            self.admin.group("orders", group).await.is_ok_and(|group| {
                let ids = group.current_assignment_summary.keys().map(|id| id.as_str());
                matches!(group.state, GroupState::Stable | GroupState::Empty)
                    && ids.eq(members.iter().copied())
            })
        };
        eventually(&format!("{group} to settle with {members:?}"), settled).await;
    }

    pub(super) async fn until_revoking(&self, group: &str, member: &str) {
        let revoking = async || {
            let shards = self.admin.group_shards("orders", group).await.unwrap().shards;
            shards
                .iter()
                .any(|shard| shard.revoking && shard.owner.as_ref().is_some_and(|id| id.as_str() == member))
        };
        eventually(&format!("{member} to be named as revoking"), revoking).await;
    }

    pub(super) async fn until_lag(&self, group: &str, lag: u64) {
        let reached = async || {
            self.admin.group_shards("orders", group).await.is_ok_and(|shards| shards.total_lag == Some(lag))
        };
        eventually(&format!("a lag of {lag} in {group}"), reached).await;
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Event {
    Assigned,
    Revoked,
    Lost,
}

#[derive(Default)]
struct Events {
    grants: Vec<(Event, ShardLease)>,
    started: Vec<Message>,
    handled: Vec<Message>,
}

/// What the members of one group did, in order.
#[derive(Clone, Default)]
pub(super) struct Journal(Arc<Mutex<Events>>);

pub(super) fn text(message: &Message) -> String {
    String::from_utf8(message.payload().to_vec()).unwrap()
}

impl Journal {
    pub(super) fn note(&self, event: Event, lease: ShardLease) {
        self.0.lock().unwrap().grants.push((event, lease));
    }

    /// A member of `group` whose callbacks write here.
    pub(super) fn member_of(&self, client: &Client, group: &str, id: &str) -> ConsumerBuilder {
        let noting = |event| {
            let journal = self.clone();
            move |lease| {
                journal.note(event, lease);
                async {}
            }
        };
        let member = client.consumer("orders", group).member_id(id);
        member
            .on_assigned(noting(Event::Assigned))
            .on_revoked(noting(Event::Revoked))
            .on_lost(noting(Event::Lost))
    }

    pub(super) fn member(&self, client: &Client, id: &str) -> ConsumerBuilder {
        self.member_of(client, "billing", id)
    }

    /// Runs `consumer` with a handler that does `work` and succeeds.
    pub(super) fn run_with<F>(
        &self,
        consumer: ConsumerBuilder,
        work: impl Fn(&Message) -> F + Send + Sync + 'static,
    ) -> Member
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (journal, stop) = (self.clone(), CancellationToken::new());
        let run = consumer.shutdown_on(stop.clone().cancelled_owned()).run(move |message| {
            journal.0.lock().unwrap().started.push(message.clone());
            let (journal, work) = (journal.clone(), work(&message));
            async move {
                work.await;
                journal.0.lock().unwrap().handled.push(message);
                anyhow::Ok(())
            }
        });
        Member { stop, task: tokio::spawn(run) }
    }

    pub(super) fn run(&self, consumer: ConsumerBuilder) -> Member {
        self.run_with(consumer, |_| async {})
    }

    /// Runs `consumer` with a handler that waits until `release` is cancelled.
    pub(super) fn run_behind(&self, consumer: ConsumerBuilder, release: &CancellationToken) -> Member {
        let release = release.clone();
        self.run_with(consumer, move |_| release.clone().cancelled_owned())
    }

    pub(super) fn started(&self) -> Vec<Message> {
        self.0.lock().unwrap().started.clone()
    }

    pub(super) fn handled(&self) -> Vec<Message> {
        self.0.lock().unwrap().handled.clone()
    }

    pub(super) fn payloads(&self) -> Vec<String> {
        self.handled().iter().map(text).collect()
    }

    /// The payloads without their repeats.
    pub(super) fn first_payloads(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.payloads().into_iter().filter(|payload| seen.insert(payload.clone())).collect()
    }

    pub(super) fn leases(&self, event: Event, member: &str) -> Vec<ShardLease> {
        let grants = self.0.lock().unwrap().grants.clone().into_iter();
        grants
            .filter(|(what, lease)| *what == event && lease.member.as_str() == member)
            .map(|(_, lease)| lease)
            .collect()
    }

    pub(super) async fn until(&self, event: Event, member: &str, count: usize) {
        let what = format!("{count} times {event:?} at {member}");
        eventually(&what, async || self.leases(event, member).len() >= count).await;
    }

    pub(super) async fn until_started(&self, count: usize) {
        eventually(&format!("{count} records to start"), async || {
            self.0.lock().unwrap().started.len() >= count
        })
        .await;
    }

    pub(super) async fn until_handled(&self, count: usize) {
        eventually(&format!("{count} handled records"), async || {
            self.0.lock().unwrap().handled.len() >= count
        })
        .await;
    }

    /// Checks, once all members have stopped, that each grant was revoked before its shard's next began.
    #[track_caller]
    pub(super) fn assert_only_handovers(&self) {
        let mut owners = BTreeMap::new();
        for (event, lease) in self.0.lock().unwrap().grants.clone() {
            match event {
                Event::Assigned => assert_eq!(owners.insert(lease.shard, lease), None, "two owners"),
                Event::Revoked => assert_eq!(owners.remove(&lease.shard), Some(lease)),
                Event::Lost => panic!("lost {lease:?}"),
            }
        }
        assert_eq!(owners, BTreeMap::new(), "grants that never ended");
    }
}

pub(super) struct Member {
    stop: CancellationToken,
    task: JoinHandle<rsc::Result<()>>,
}

impl Member {
    pub(super) async fn stop(self) -> rsc::Result<()> {
        self.stop.cancel();
        self.end().await
    }

    pub(super) async fn end(self) -> rsc::Result<()> {
        self.task.await.unwrap()
    }
}

/// Stands in for a process: one thread, with connections of its own. Dropping it is `kill -9`, as its
/// tasks never run again and its sockets close.
pub(super) struct Host {
    runtime: Option<Runtime>,
    pub(super) client: Client,
}

impl Host {
    pub(super) async fn start(world: &World) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.spawn(world.builder(world.coordinators.url()).connect()).await.unwrap().unwrap();
        Self { runtime: Some(runtime), client }
    }

    /// Whatever `start` spawns runs on this host.
    pub(super) fn within<T>(&self, start: impl FnOnce(&Client) -> T) -> T {
        let _entered = self.runtime.as_ref().unwrap().enter();
        start(&self.client)
    }

    /// Stops the host's thread until the result is dropped.
    pub(super) async fn freeze(&self) -> mpsc::Sender<()> {
        let ((thaw, thawed), frozen) = (mpsc::channel(), CancellationToken::new());
        let tell = frozen.clone();
        self.runtime.as_ref().unwrap().spawn(async move {
            tell.cancel();
            thawed.recv()
        });
        frozen.cancelled().await;
        thaw
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}
