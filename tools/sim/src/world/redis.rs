//! Redis as clients see it: shards that fail one by one, calls that break, and notifications that get lost.
//!
//! A call completes exactly once. After a connection error, its request may have run, or may still run.

use std::time::Duration;

use rsc_model::Shard;
use rsc_protocol::ShardKey;
use rsc_protocol::shard::{ConnectionId, Gate, Inspected, ShardRef, ShardView};

use super::{ConnectionError, Node, Peer, Redis, World};
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Pid;
use crate::limits::{EPOCH_MS, REDIS_TIMEOUT};

impl Redis {
    fn node(&mut self, key: &ShardKey) -> &mut Node {
        self.nodes.entry(key.clone()).or_default()
    }

    pub(crate) fn is_sealed(&self, shard: &ShardRef) -> bool {
        self.view(shard).is_some_and(|view| view.gate == Gate::Sealed)
    }

    pub(crate) fn view(&self, shard: &ShardRef) -> Option<ShardView> {
        match self.nodes.get(&shard.key)?.shard.inspect(shard) {
            Inspected::Found(view) => Some(view),
            Inspected::Missing => None,
        }
    }
}

impl World {
    pub(crate) fn redis_ms(&self) -> u64 {
        (EPOCH_MS + self.now.as_millis() as u64).saturating_add_signed(self.redis.skew_ms)
    }

    /// Runs a request on a shard, checks its effects, and notifies the shard's readers.
    pub(crate) fn on_shard<T>(&mut self, key: &ShardKey, run: impl FnOnce(&mut Shard, u64) -> T) -> T {
        let now_ms = self.redis_ms();
        let shard = &mut self.redis.node(key).shard;
        shard.held_limits = self.plan.held_limits.filter(|_| self.faults_on);
        let answer = run(shard, now_ms);
        let (effects, incarnation) = (std::mem::take(&mut shard.effects), shard.incarnation());
        self.check_effects(key, incarnation, &effects);
        if effects.notified {
            for at in 0..self.redis.listeners.len() {
                let (pid, grant, ref channel, notify) = self.redis.listeners[at];
                if channel == key
                    && let Some(delay) = self.transit(pid, Peer::Redis)
                {
                    let records = effects.notification.clone();
                    self.on(pid, delay, move |world| notify(world, pid, grant, records));
                }
            }
        }
        answer
    }

    /// Calls a script, which may run twice.
    pub(crate) fn call_script<T: 'static>(
        &mut self,
        from: Pid,
        key: ShardKey,
        run: impl FnOnce(&mut Self, ConnectionId) -> T + Clone + 'static,
        done: impl FnOnce(&mut Self, Result<T, ConnectionError>) + 'static,
    ) {
        if self.redis.node(&key).down_until > self.now && self.one_in(2) {
            let delay = self.latency();
            return self.on(from, delay, |world| done(world, Err(ConnectionError { may_have_run: false })));
        }
        if self.plan.has(Feature::Repeat) {
            let copy = run.clone();
            self.repeat(&move |world: &mut Self| _ = copy(world, ConnectionId(0)));
        }
        self.call_redis(from, key, run, done);
    }

    /// Sends a command, which runs at most once.
    pub(crate) fn call_redis<T: 'static>(
        &mut self,
        from: Pid,
        key: ShardKey,
        run: impl FnOnce(&mut Self, ConnectionId) -> T + 'static,
        done: impl FnOnce(&mut Self, Result<T, ConnectionError>) + 'static,
    ) {
        let deadline = self.now + REDIS_TIMEOUT;
        let Some(delay) = self.transit(from, Peer::Redis) else {
            return self.break_call(from, deadline, done);
        };
        if delay >= REDIS_TIMEOUT || delay.as_millis() > 50 && self.one_in(3) {
            self.hit(Probe::RanLate);
            self.after(delay, |world| _ = run(world, ConnectionId(0)));
            return self.break_call(from, deadline, done);
        }
        self.after(delay, move |world| {
            let &mut Node { down_until, restarts, .. } = world.redis.node(&key);
            if down_until > world.now {
                return world.break_call(from, deadline, done);
            }
            let connection = ConnectionId(1 + restarts + world.process(from).reconnects);
            let answer = run(world, connection);
            match world.transit(from, Peer::Redis).filter(|&delay| world.now + delay < deadline) {
                Some(delay) => world.on(from, delay, |world| done(world, Ok(answer))),
                None => world.break_call(from, deadline, done),
            }
        });
    }

    /// Breaks the shard's connections, and brings it back as `shard` or as it was.
    pub(crate) fn restart_shard(&mut self, key: &ShardKey, longest_ms: u64, shard: Option<Shard>) {
        let until = self.fault_until(5..longest_ms);
        trace!(
            self,
            "{key} is down until {until:?}{}",
            if shard.is_some() { ", and loses data" } else { "" }
        );
        let node = self.redis.nodes.entry(key.clone()).or_default();
        (node.down_until, node.restarts) = (until, node.restarts + 1);
        if let Some(shard) = shard {
            let before = std::mem::replace(&mut node.shard, shard);
            if before.has_batches() {
                self.hit(Probe::BatchesLost);
            }
            self.note_lost_slices(key, &before);
            self.note_data_loss();
            if !self.is_results(key) {
                self.note_lost_records(key, &before);
            }
        }
    }

    /// A replica that lacks the shard's next write is promoted just after it, too briefly for most clients to notice.
    pub(crate) fn lose_next_write(&mut self, key: ShardKey) {
        let Some(replica) = self.redis.nodes.get(&key).map(|node| node.shard.clone()) else { return };
        let lag = self.fault_until(4..20) - self.now;
        self.after(lag, move |world| {
            world.hit(Probe::RolledBack);
            world.restart_shard(&key, 10, Some(replica));
        });
    }

    /// The connection is reset soon, or hangs until the deadline.
    fn break_call<T>(
        &mut self,
        from: Pid,
        deadline: Duration,
        done: impl FnOnce(&mut Self, Result<T, ConnectionError>) + 'static,
    ) {
        let delay = if self.one_in(5) { deadline - self.now } else { self.span(1..50) };
        self.faults_end_at = self.faults_end_at.max(self.now + delay);
        self.on(from, delay, move |world| {
            world.process(from).reconnects += 1;
            done(world, Err(ConnectionError { may_have_run: true }));
        });
    }
}
