//! What a leader keeps in memory: the timers of `rsc-core`, and the requests that wait for a change.
//!
//! A request subscribes under the lock that it read the state under, so it misses no change. A change wakes
//! only the requests that it concerns.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rsc_core::{Changes, Leader, State};
use rsc_protocol::{GroupName, MemberId, StreamName};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::bounds;
use crate::budget::Charge;
use crate::monitor::Tallies;

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Stream(StreamName),
    Routing(StreamName),
    Member(StreamName, GroupName, MemberId),
}

/// Ends at the next change of a topic, or when the desk is given up.
pub(super) struct News(watch::Receiver<()>);

impl News {
    /// Returns false if `deadline` came first.
    pub(super) async fn before(mut self, deadline: Instant) -> bool {
        tokio::time::timeout_at(deadline, self.0.changed()).await.is_ok()
    }
}

pub(crate) struct Desk {
    pub(super) leader: Leader,
    pub(crate) tallies: Tallies,
    /// Rung when the leader must be polled before `planned`. It also tells this desk from its successors.
    pub(super) alarm: Arc<Notify>,
    pub(super) planned: Duration,
    /// Heartbeats in a hold, by ticket, with the hold's end. One outlives its hop, as word that its client
    /// hung up comes only after the hop has closed.
    pub(super) held: HashMap<u64, (Instant, rsc_core::Call)>,
    /// Each member's memory, which counts for the user who sent its first heartbeat to this leader.
    pub(super) members: HashMap<(StreamName, GroupName, MemberId), Charge>,
    /// Dropping a sender wakes its topic.
    topics: HashMap<Topic, watch::Sender<()>>,
    origin: Instant,
    swept: Instant,
}

impl Desk {
    pub(super) fn new(cluster_id: Arc<str>, state: &State, alarm: Arc<Notify>) -> Self {
        Self {
            leader: Leader::new(cluster_id, state, Duration::ZERO),
            tallies: Tallies::default(),
            alarm,
            planned: Duration::ZERO,
            held: HashMap::new(),
            members: HashMap::new(),
            topics: HashMap::new(),
            origin: Instant::now(),
            swept: Instant::now(),
        }
    }

    pub(crate) fn leader(&self) -> &Leader {
        &self.leader
    }

    pub(crate) fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(super) fn instant(&self, time: Duration) -> Instant {
        self.origin + time
    }

    pub(super) fn subscribe(&mut self, topic: Topic) -> News {
        News(self.topics.entry(topic).or_default().subscribe())
    }

    pub(crate) fn observe(&mut self, state: &State, changes: &Changes) {
        self.leader.observe(state, changes, self.now());
        self.tallies.observe(state, changes, self.now());
        let stream = &changes.stream;
        self.topics.remove(&Topic::Stream(stream.clone()));
        if changes.routing {
            self.topics.remove(&Topic::Routing(stream.clone()));
        }
        for (group, member) in &changes.members {
            self.topics.remove(&Topic::Member(stream.clone(), group.clone(), member.clone()));
            if !state.has_member(stream, group, member) {
                self.members.remove(&(stream.clone(), group.clone(), member.clone()));
            }
        }
        self.ring_if_due();
    }

    pub(super) fn ring_if_due(&self) {
        if self.leader.next_wake() < self.planned {
            self.alarm.notify_one();
        }
    }

    /// Forgets what requests left behind when they ended without news.
    pub(super) fn sweep(&mut self) {
        let now = Instant::now();
        if now - self.swept >= bounds::SWEEP_EVERY {
            self.swept = now;
            self.topics.retain(|_, sender| !sender.is_closed());
            self.held.retain(|_, (until, _)| *until > now);
        }
    }
}
