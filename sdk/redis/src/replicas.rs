//! What this process knows of one primary's replicas.
//!
//! A write waits for the replicas that are in sync. One that makes a `WAIT` time out no longer counts as in sync
//! until it has caught up, so a hung replica delays one batch and not every batch.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::info::{Info, numeric_subfield, subfield};
use crate::limits;
use crate::sync::lock;

/// A server's own account of replication, from `INFO`.
#[derive(Debug, Default)]
pub(crate) struct Replication {
    pub is_replica: bool,
    /// The replication id of the history that the server writes or follows.
    pub id: String,
    /// The history that it followed before it was promoted.
    pub previous_id: String,
    /// Bytes in that history.
    pub offset: u64,
    /// The connected replicas, including those in their first sync.
    pub replicas: Vec<Replica>,
}

#[derive(Debug)]
pub(crate) struct Replica {
    pub online: bool,
    /// The offset that it has acknowledged.
    pub offset: u64,
    /// Seconds since its last acknowledgement. A healthy replica sends one every second.
    pub lag: u64,
}

impl Replication {
    pub(crate) fn of(info: &Info) -> Self {
        let replica = |value| Replica {
            online: subfield(value, "state") == Some("online"),
            offset: numeric_subfield(value, "offset"),
            lag: numeric_subfield(value, "lag"),
        };
        Self {
            is_replica: info.get("role") == Some("slave"),
            id: info.get("master_replid").unwrap_or_default().into(),
            previous_id: info.get("master_replid2").unwrap_or_default().into(),
            offset: info.number("master_repl_offset"),
            replicas: info.replicas().map(replica).collect(),
        }
    }

    /// The online replicas that pass `test`.
    pub(crate) fn count(&self, test: impl Fn(&Replica) -> bool) -> u32 {
        self.replicas.iter().filter(|replica| replica.online && test(replica)).count() as u32
    }

    /// Whether this server was promoted out of the replicas of `primary`.
    pub(crate) fn has_replaced(&self, primary: &Self) -> bool {
        !self.is_replica && !primary.id.is_empty() && self.previous_id == primary.id
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Summary {
    /// The replicas that a write waits for.
    pub in_sync: u32,
    /// The most replicas that were connected at once lately. One that has left may have been promoted.
    pub seen: u32,
    /// Whether one has ever been online.
    pub has_had_replica: bool,
    /// Whether the primary was promoted from a replica. The other replicas may take seconds to follow it.
    pub was_promoted: bool,
    pub observed_at: Option<Instant>,
    /// When an online replica was last found to have left.
    pub left_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Replicas(Mutex<State>);

#[derive(Default)]
struct State {
    summary: Summary,
    /// When `summary.seen` replicas were last connected.
    seen_at: Option<Instant>,
    /// The history that `checkpoint` belongs to.
    id: String,
    /// An offset of the primary, and when it was there. A replica that reaches it is in sync.
    checkpoint: Option<(u64, Instant)>,
    /// Like `checkpoint`, for [`Replicas::confirming`], which allows more time.
    milestone: Option<(u64, Instant)>,
    /// The offset of the previous `milestone`. A replica that is still below it has fallen behind.
    overdue: u64,
    last_online: u32,
    /// The last `WAIT` that timed out, and how long after it no further replica counts as in sync.
    timeout: Option<(Instant, Duration)>,
}

impl Replicas {
    pub(crate) fn summary(&self) -> Summary {
        lock(&self.0).summary
    }

    /// Records a replica that left before this process looked.
    pub(crate) fn note_earlier_replica(&self) {
        lock(&self.0).summary.has_had_replica = true;
    }

    /// Takes in a reply to `INFO replication`. If a `WAIT` timed out just before, `timed_out_with` is the count that
    /// it returned.
    pub(crate) fn observe(&self, replication: &Replication, timed_out_with: Option<u32>, now: Instant) {
        let State { summary, seen_at, id, checkpoint, milestone, overdue, last_online, timeout } =
            &mut *lock(&self.0);
        if *id != replication.id {
            (*checkpoint, *milestone, *overdue) = (None, None, 0);
            id.clone_from(&replication.id);
        }
        summary.was_promoted = replication.previous_id.bytes().any(|digit| digit != b'0');
        let (connected, online) = (replication.replicas.len() as u32, replication.count(|_| true));
        if connected >= summary.seen || seen_at.is_none_or(|at| now - at > limits::REPLICA_MEMORY) {
            (summary.seen, *seen_at) = (connected, Some(now));
        }
        if online < std::mem::replace(last_online, online) {
            summary.left_at = Some(now);
        }
        summary.has_had_replica |= online > 0;
        summary.observed_at = Some(now);

        let in_sync = match (timed_out_with, *checkpoint) {
            (Some(confirmed), _) => {
                let recent = timeout.filter(|(at, _)| now - *at < 2 * limits::SLOW_REPLICA_PAUSE);
                // The pause grows only if a replica was counted as in sync again and then failed again.
                let pause = match recent {
                    Some((_, pause)) if confirmed < summary.in_sync => {
                        limits::SLOW_REPLICA_PAUSE.min(pause * 4)
                    }
                    Some((_, pause)) => pause,
                    None => limits::WAIT_FOR_ALL,
                };
                *timeout = Some((now, pause));
                confirmed
            }
            (None, None) => replication.count(|replica| replica.lag <= limits::HEALTHY_LAG_SECONDS),
            (None, Some((_, at))) if now - at < limits::WAIT_FOR_ALL / 2 => return,
            (None, Some(_)) if timeout.is_some_and(|(at, pause)| now - at < pause) => summary.in_sync,
            (None, Some((offset, _))) => {
                summary.in_sync.max(replication.count(|replica| replica.offset >= offset))
            }
        };
        summary.in_sync = in_sync.min(online);
        *checkpoint = Some((replication.offset, now));
    }

    /// For health checks: counts the replicas that have answered lately, and have what the primary had some seconds
    /// ago.
    pub(crate) fn confirming(&self, replication: &Replication, now: Instant) -> u32 {
        let State { milestone, overdue, .. } = &mut *lock(&self.0);
        if milestone.is_none_or(|(_, at)| now - at >= limits::REPLICA_OVERDUE) {
            *overdue = milestone.replace((replication.offset, now)).map_or(0, |(offset, _)| offset);
        }
        // Proxies of managed services give every replica the offset 0.
        let has_it = |replica: &Replica| replica.offset >= *overdue || replica.offset == 0;
        replication.count(|replica| replica.lag <= limits::REPLICA_OVERDUE.as_secs() && has_it(replica))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replication(offset: u64, replicas: &[(u64, u64)]) -> Replication {
        let line =
            |(n, (offset, lag))| format!("slave{n}:ip=a,port=1,state=online,offset={offset},lag={lag}\r\n");
        let lines: String = replicas.iter().copied().enumerate().map(line).collect();
        Replication::of(&Info(format!("slave_priority:1\r\n{lines}master_repl_offset:{offset}\r\n")))
    }

    #[test]
    fn a_hung_replica_is_waited_for_once_and_again_when_it_has_caught_up() {
        let (replicas, start) = (Replicas::default(), Instant::now());
        let in_sync_after = |second, offset, offsets: [u64; 2], timed_out_with| {
            let now = start + Duration::from_secs(second);
            replicas.observe(&replication(offset, &offsets.map(|it| (it, 0))), timed_out_with, now);
            replicas.summary().in_sync
        };
        assert_eq!(in_sync_after(0, 10, [10, 10], None), 2);
        assert_eq!(in_sync_after(1, 20, [20, 10], Some(1)), 1);
        assert_eq!(in_sync_after(2, 30, [30, 10], None), 1);
        assert_eq!(in_sync_after(3, 40, [40, 25], None), 1);
        assert_eq!(in_sync_after(4, 50, [50, 45], None), 2);

        // The second time, it stays out for longer.
        assert_eq!(in_sync_after(5, 60, [60, 50], Some(1)), 1);
        assert_eq!(in_sync_after(6, 70, [70, 70], None), 1);
        assert_eq!(in_sync_after(8, 80, [80, 80], None), 2);
    }

    #[test]
    fn a_replica_that_is_silent_at_the_start_is_not_waited_for() {
        let replicas = Replicas::default();
        replicas.observe(&replication(10, &[(10, 1), (5, 9)]), None, Instant::now());
        assert_eq!((replicas.summary().in_sync, replicas.summary().seen), (1, 2));
    }

    #[test]
    fn a_replica_that_answers_but_falls_behind_is_not_confirming() {
        let (replicas, start) = (Replicas::default(), Instant::now());
        for (second, offset, reached, confirming) in
            [(0, 100, 10, 1), (2, 200, 20, 1), (4, 300, 30, 0), (6, 400, 390, 1)]
        {
            let now = start + Duration::from_secs(second);
            assert_eq!(replicas.confirming(&replication(offset, &[(reached, 0)]), now), confirming);
        }
    }

    #[test]
    fn a_replica_that_left_counts_for_a_minute() {
        let (replicas, start) = (Replicas::default(), Instant::now());
        for (second, connected, seen) in [(0, 2, 2), (59, 1, 2), (61, 1, 1)] {
            let now = start + Duration::from_secs(second);
            replicas.observe(&replication(0, &vec![(0, 0); connected]), None, now);
            assert_eq!(replicas.summary().seen, seen);
        }
    }
}
