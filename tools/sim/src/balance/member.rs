//! A member as a queue for each of its slices, which reports through the SDK's real [`WorkCounters`].

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use rsc_logic::consumer::WorkCounters;
use rsc_protocol::http::{
    Heartbeat, HeartbeatReply, KEY_PARTS, OwnedShard, Progress, Shard, ShardGrant, SliceLoad,
};
use rsc_protocol::{KeyHash, MemberId, Slice, Version};

use crate::limits::BALANCE_BACKLOG;

/// A record that waits. Times here are in seconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Record {
    pub(super) arrived: f64,
    /// Its key's number, and its hash.
    pub(super) key: (usize, KeyHash),
    /// What it takes a member of full speed, on average.
    pub(super) cost: f64,
}

/// How a group's handlers behave.
#[derive(Debug, Clone, Copy)]
pub(super) struct Handlers {
    /// Those of one member take turns, as they would at a lock or on one core. Otherwise they only wait, side by side.
    pub(super) take_turns: bool,
    /// A call takes up to this share more or less than the average.
    pub(super) jitter: f64,
}

pub(super) struct Reader {
    pub(super) slice: Slice,
    pub(super) queue: VecDeque<Record>,
    grant: ShardGrant,
    free_at: f64,
    counters: WorkCounters,
    /// When it last reported, and its handler time since.
    recent: (f64, f64),
}

pub(super) struct Member {
    pub(super) id: MemberId,
    /// 1 is full speed.
    pub(super) speed: f64,
    /// It stands for a released SDK, which reports no load.
    pub(super) is_old: bool,
    pub(super) readers: Vec<Reader>,
    pub(super) next_heartbeat: Duration,
    free_at: f64,
    epoch: i64,
    seen: Version,
}

impl Member {
    pub(super) fn new(number: usize, speed: f64) -> Self {
        Self {
            id: format!("m{number}").parse().expect("a valid name"),
            speed,
            is_old: false,
            readers: Vec::new(),
            next_heartbeat: Duration::ZERO,
            free_at: 0.0,
            epoch: 0,
            seen: Version(0),
        }
    }

    /// Makes every call of the handler that begins before `now`.
    pub(super) fn work(&mut self, now: f64, handlers: Handlers, rng: &mut Rng) {
        loop {
            let (mut called, mut next) = (now, None);
            for reader in &mut self.readers {
                let Some(record) = reader.queue.front() else { continue };
                if record.arrived.max(reader.free_at) < called {
                    (called, next) = (record.arrived.max(reader.free_at), Some(reader));
                }
            }
            let Some(reader) = next else { return };
            let Some(record) = reader.queue.pop_front() else { return };
            let begins = if handlers.take_turns { called.max(self.free_at) } else { called };
            reader.free_at =
                begins + record.cost / self.speed * (1.0 + handlers.jitter * (2.0 * rng.f64() - 1.0));
            self.free_at = reader.free_at;
            reader.recent.1 += reader.free_at - called;
            let part = || reader.grant.keys?.part_of(record.key.1, KEY_PARTS);
            reader.counters.add(Duration::from_secs_f64(reader.free_at - called), 1, part);
        }
    }

    pub(super) fn heartbeat(&mut self, now: f64) -> Heartbeat {
        let owned = self.readers.iter().map(|Reader { grant, .. }| OwnedShard {
            shard_index: grant.shard_index,
            keys: grant.keys,
            grant_epoch: Some(grant.grant_epoch),
            finished: None,
        });
        Heartbeat {
            protocol_version: 2,
            member_id: self.id.to_string(),
            member_epoch: self.epoch,
            metadata_version: self.seen,
            instance_id: Some(self.id.to_string()),
            guarded: Some(true),
            key_order: (!self.is_old).then_some(true),
            owned_shards: owned.collect(),
            shard_progress: (!self.is_old)
                .then(|| self.readers.iter_mut().map(|reader| reader.progress(now, self.speed)).collect()),
            ..Heartbeat::default()
        }
    }

    /// Starts and stops readers. Returns the records of those that it stopped, if its slices have changed.
    pub(super) fn hear(&mut self, reply: HeartbeatReply, now: f64) -> Option<Vec<Record>> {
        (self.epoch, self.seen) = (reply.member_epoch, reply.metadata_version);
        let mut grants = reply.assignment.grants;
        let stopped = Vec::from_iter(self.readers.extract_if(.., |reader| !grants.contains(&reader.grant)));
        grants.retain(|grant| self.readers.iter().all(|reader| reader.grant != *grant));
        let has_changed = !stopped.is_empty() || !grants.is_empty();
        self.readers.extend(grants.into_iter().map(|grant| Reader {
            slice: Slice { shard: grant.shard_index, keys: grant.keys.unwrap_or_default() },
            queue: VecDeque::new(),
            grant,
            free_at: now,
            counters: WorkCounters::default(),
            recent: (now, 0.0),
        }));
        has_changed.then(|| stopped.into_iter().flat_map(|reader| reader.queue).collect())
    }
}

impl Reader {
    fn progress(&mut self, now: f64, speed: f64) -> Progress {
        let (since, busy) = self.recent;
        if now >= since + 1.0 {
            self.recent = (now, 0.0);
        }
        let waiting =
            Duration::from_secs_f64(self.queue.iter().map(|record| record.cost / speed).sum::<f64>().abs());
        let backlog = Some(waiting).filter(|&waiting| waiting >= BALANCE_BACKLOG);
        let mut points = Vec::from_iter(self.queue.iter().map(|record| record.key.1.point()));
        points.sort_unstable();
        let load = SliceLoad {
            backlog_ms: backlog.unwrap_or_default().as_millis() as u64,
            split_at: backlog.map(|_| points[points.len() / 2]).filter(|&middle| middle > points[0]),
            busy_percent: (100.0 * busy / (now - since).max(0.1)).min(100.0) as u8,
            work: self.counters.report(1),
            ..SliceLoad::default()
        };
        Progress {
            shard: Shard { shard_index: self.slice.shard },
            keys: self.grant.keys,
            load: Some(load),
            stream_key: None,
            last_delivered_id: None,
            last_acked_id: None,
            pending_count: None,
            stuck: None,
        }
    }
}
