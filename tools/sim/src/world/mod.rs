//! The state of a run: its processes, coordinators and Redis. The modules here add their behaviour to [`World`].

mod coordinator;
mod heartbeats;
mod moves;
mod network;
mod redis;
mod scheduler;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use rsc_core::{Leader, PendingHeartbeat, State};
use rsc_model::Shard;
use rsc_protocol::http::{ErrorCode, Heartbeat, HeartbeatReply, Routing};
use rsc_protocol::shard::Notification;
use rsc_protocol::{GroupName, MemberId, ShardKey, StreamName};

use crate::clients::{Actor, DesiredState, ReaderId};
use crate::coverage::Coverage;
use crate::ids::Pid;
use crate::oracle::Oracle;
use crate::plan::Plan;
use crate::promise::Violation;

type Task = Box<dyn FnOnce(&mut World)>;
pub(crate) type OnRouting = fn(&mut World, Pid, Option<Option<Routing>>);
pub(crate) type OnNotification = fn(&mut World, Pid, ReaderId, Option<Notification>);

#[derive(Default)]
pub(crate) struct Process {
    pub(crate) dead: bool,
    pub(crate) frozen_until: Duration,
    /// By [`Peer`].
    pub(crate) partitioned_until: [Duration; 2],
    /// `None` for a leader or the operator, and while the actor is running.
    pub(crate) actor: Option<Actor>,
    /// Its connections to Redis that broke.
    reconnects: u64,
    alarm: Option<Duration>,
}

pub(crate) struct World {
    pub(crate) now: Duration,
    pub(crate) rng: Rng,
    pub(crate) plan: Plan,
    /// Whether the fault phase is still running.
    pub(crate) faults_on: bool,
    /// Nothing is injected before this time.
    pub(crate) faults_paused_until: Duration,
    /// When the last fault so far is over, and the last delayed message has arrived.
    pub(crate) faults_end_at: Duration,
    pub(crate) stream: StreamName,
    /// The stream that stages and the named producer write to. Nobody reads it.
    pub(crate) results: StreamName,
    pub(crate) coordinator: Coordinator,
    pub(crate) redis: Redis,
    pub(crate) desired: DesiredState,
    pub(crate) oracle: Oracle,
    /// The first report of a loss that did not happen. The run goes on, as it may lead to something worse.
    pub(crate) false_alarm: Option<Violation>,
    pub(crate) coverage: Coverage,
    pub(crate) trace: Option<String>,
    processes: Vec<Process>,
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    steps: Vec<Option<Task>>,
}

#[derive(Default)]
pub(crate) struct Coordinator {
    /// With every committed command applied.
    pub(crate) state: State,
    leader: Option<(Pid, Leader)>,
    deposed: Option<(Pid, Leader, State)>,
    /// A follower's state as a snapshot, and the encoded commands since.
    snapshot: Option<Vec<u8>>,
    log: Vec<Vec<u8>>,
    /// Heartbeats that have no answer yet, by ticket.
    open: BTreeMap<u64, OpenHeartbeat>,
    tickets: u64,
    /// Producers whose routing requests are held.
    watchers: Vec<(Pid, OnRouting)>,
}

/// An error without a code is a broken connection.
pub(crate) type HeartbeatAnswer = Result<HeartbeatReply, Option<ErrorCode>>;

pub(crate) struct ClientHeartbeat {
    pub(crate) from: Pid,
    pub(crate) member: (GroupName, MemberId),
    pub(crate) body: Heartbeat,
    /// Takes the request id and the answer.
    pub(crate) on_reply: fn(&mut World, Pid, &str, HeartbeatAnswer),
}

struct OpenHeartbeat {
    request: Rc<ClientHeartbeat>,
    node: Pid,
    call: PendingHeartbeat,
    held_until: Option<Duration>,
}

/// The other end of a process's connection.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Peer {
    Coordinator,
    Redis,
}

#[derive(Default)]
pub(crate) struct Redis {
    pub(crate) nodes: BTreeMap<ShardKey, Node>,
    /// The readers that are subscribed to each shard's notifications.
    pub(crate) listeners: Vec<(Pid, ReaderId, ShardKey, OnNotification)>,
    pub(crate) skew_ms: i64,
}

/// Each shard has a primary of its own.
#[derive(Default)]
pub(crate) struct Node {
    pub(crate) shard: Shard,
    pub(crate) down_until: Duration,
    pub(crate) restarts: u64,
}

/// A call that got no answer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ConnectionError {
    pub(crate) may_have_run: bool,
}
