//! What a leader keeps in memory: the timers of `rsc-core`, and the requests that wait for a change.
//!
//! A request subscribes under the lock that it read the state under, so it misses no change. A change wakes
//! only the requests that it concerns.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rsc_core::{Changes, Leader, Rejection, State};
use rsc_protocol::{GroupName, MemberId, StreamName};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::counters::Counters;
use crate::budget::Reservation;
use crate::error::{Error, Result};
use crate::limits;
use crate::metadata::{Metadata, Observer, Replica};

#[derive(PartialEq, Eq, Hash)]
pub(super) enum WatchKey {
    Stream(StreamName),
    Routing(StreamName),
    Member(StreamName, GroupName, MemberId),
}

/// Fires at the next change of its key, or when this node stops leading.
pub(super) struct ChangeWatch(watch::Receiver<()>);

impl ChangeWatch {
    /// Returns false if `deadline` came first.
    pub(super) async fn before(mut self, deadline: Instant) -> bool {
        tokio::time::timeout_at(deadline, self.0.changed()).await.is_ok()
    }
}

pub(crate) struct LeaderState {
    pub(crate) leader: Leader,
    pub(crate) counters: Counters,
    /// Notified when `leader` must be polled before `next_poll`. It also identifies this leadership.
    wakeup: Arc<Notify>,
    pub(super) next_poll: Duration,
    /// Held heartbeats by their unique id, with the end of the hold. An entry outlives its forwarded request, because
    /// the follower reports a disconnect only after it has closed that.
    pub(super) held: HashMap<u64, (Instant, rsc_core::HeldHeartbeat)>,
    /// Each member's memory, which counts for the user who sent its first heartbeat to this leader.
    pub(super) members: HashMap<(StreamName, GroupName, MemberId), Reservation>,
    /// Dropping a sender wakes those who watch its key.
    watchers: HashMap<WatchKey, watch::Sender<()>>,
    origin: Instant,
    swept: Instant,
}

impl LeaderState {
    pub(crate) fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(super) fn instant(&self, time: Duration) -> Instant {
        self.origin + time
    }

    pub(super) fn subscribe(&mut self, key: WatchKey) -> ChangeWatch {
        ChangeWatch(self.watchers.entry(key).or_default().subscribe())
    }

    fn wake_if_due(&self) {
        if self.leader.next_wake() < self.next_poll {
            self.wakeup.notify_one();
        }
    }

    /// Forgets what requests left behind when they ended without a change.
    pub(super) fn sweep(&mut self) {
        let now = Instant::now();
        if now - self.swept >= limits::SWEEP_EVERY {
            self.swept = now;
            self.watchers.retain(|_, sender| !sender.is_closed());
            self.held.retain(|_, (until, _)| *until > now);
        }
    }
}

impl Observer for LeaderState {
    fn observe(&mut self, state: &State, changes: &Changes) {
        self.leader.observe(state, changes, self.now());
        self.counters.observe(state, changes, self.now());
        let stream = &changes.stream;
        self.watchers.remove(&WatchKey::Stream(stream.clone()));
        if changes.routing {
            self.watchers.remove(&WatchKey::Routing(stream.clone()));
        }
        for (group, member) in &changes.members {
            self.watchers.remove(&WatchKey::Member(stream.clone(), group.clone(), member.clone()));
            if !state.has_member(stream, group, member) {
                self.members.remove(&(stream.clone(), group.clone(), member.clone()));
            }
        }
        self.wake_if_due();
    }
}

/// Access to the metadata and the [`LeaderState`] of one leadership. Once that has ended, every call fails.
#[derive(Clone)]
pub(crate) struct StateHandle {
    replica: Arc<Replica<LeaderState>>,
    pub(super) wakeup: Arc<Notify>,
}

impl StateHandle {
    /// Gives `replica` a new leader state, in which every member has a fresh lease.
    pub(super) fn install(replica: Arc<Replica<LeaderState>>, cluster_id: Arc<str>) -> Self {
        let wakeup = Arc::<Notify>::default();
        let mut metadata = replica.metadata();
        metadata.observer = Some(LeaderState {
            leader: Leader::new(cluster_id, &metadata.state, Duration::ZERO),
            counters: Counters::default(),
            wakeup: wakeup.clone(),
            next_poll: Duration::ZERO,
            held: HashMap::new(),
            members: HashMap::new(),
            watchers: HashMap::new(),
            origin: Instant::now(),
            swept: Instant::now(),
        });
        drop(metadata);
        Self { replica, wakeup }
    }

    /// Runs `work` under the lock on the metadata.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&State, &mut LeaderState) -> T) -> Result<T> {
        let Metadata { state, observer } = &mut *self.replica.metadata();
        let local = observer.as_mut().filter(|local| Arc::ptr_eq(&local.wakeup, &self.wakeup));
        let local = local.ok_or_else(Error::no_quorum)?;
        let value = work(state, local);
        local.wake_if_due();
        Ok(value)
    }

    /// A read that asks no quorum, and so may miss what a newer leader has committed.
    pub(crate) fn read_stale<T>(&self, view: impl FnOnce(&State) -> Result<T, Rejection>) -> Result<T> {
        Ok(self.with(|state, _| view(state))??)
    }
}
