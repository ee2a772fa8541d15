//! Decides how badly each group and shard is held up, and sorts the worst first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rsc::api::{GroupDetail, GroupOverview, HeldKey, Obstacle, ObstacleKind, Overview};
use serde::Serialize;

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Snapshot {
    Streams(Overview),
    #[serde(rename_all = "camelCase")]
    Group {
        #[serde(flatten)]
        detail: Box<GroupDetail>,
        /// The first few.
        held_keys: Vec<HeldKey>,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    #[default]
    None,
    /// Intended, or temporary.
    Waiting,
    /// Records wait, and nobody reads them.
    Unread,
    Fault,
}

/// Sorts are stable, so equals stay in the order of their names.
pub(super) fn put_worst_first(snapshot: &mut Snapshot) {
    match snapshot {
        Snapshot::Streams(overview) => {
            for stream in &mut overview.streams {
                stream.groups.sort_by_key(|group| Reverse(sort_key(group)));
            }
            overview.streams.sort_by_key(|stream| {
                Reverse((stream.problem.is_some(), stream.groups.first().map(sort_key)))
            });
        }
        Snapshot::Group { detail, .. } => {
            let severities =
                Vec::from_iter(causes_by_shard(detail).iter().map(|causes| severity(&detail.group, causes)));
            let mut shards = Vec::from_iter(severities.into_iter().zip(detail.shards.drain(..)));
            shards.sort_by_key(|(severity, shard)| Reverse((*severity, shard.lag)));
            detail.shards.extend(shards.into_iter().map(|(_, shard)| shard));
        }
    }
}

/// What holds up each of `detail.shards`.
pub(super) fn causes_by_shard(detail: &GroupDetail) -> Vec<Vec<&Obstacle>> {
    let mut named = BTreeMap::<_, Vec<_>>::new();
    for obstacle in &detail.group.obstacles {
        obstacle.shards.iter().for_each(|shard| named.entry(*shard).or_default().push(obstacle));
    }
    let of_all = Vec::from_iter(detail.group.obstacles.iter().filter(|obstacle| obstacle.shards.is_empty()));
    let causes = |index| [named.remove(&index).unwrap_or_default(), of_all.clone()].concat();
    detail.shards.iter().map(|shard| shard.shard.shard_index).map(causes).collect()
}

/// Higher is worse. Lag in time ranks before lag in records, because a thousand records take one group a moment and
/// another a day.
pub(super) fn sort_key(group: &GroupOverview) -> (Severity, Option<u64>, Option<u64>) {
    (group_severity(group), group.lag_ms.map(|ms| ms / 1000), group.lag)
}

pub(super) fn group_severity(group: &GroupOverview) -> Severity {
    // Keys that only wait for their delays are as they should be.
    let waits = group.lag.is_none()
        || group.held.is_some_and(|held| held.keys > 0) && group.oldest_held_ms != Some(0);
    severity(group, &Vec::from_iter(&group.obstacles)).max(if waits {
        Severity::Waiting
    } else {
        Severity::None
    })
}

pub(super) fn severity(group: &GroupOverview, causes: &[&Obstacle]) -> Severity {
    let of = |obstacle: &&Obstacle| match obstacle.kind {
        ObstacleKind::NoMembers if group.lag == Some(0) => Severity::None,
        ObstacleKind::NoMembers if !group.paused => Severity::Unread,
        ObstacleKind::NoMembers
        | ObstacleKind::Paused
        | ObstacleKind::Barrier
        | ObstacleKind::DelayedRecord
        | ObstacleKind::IdleMembers => Severity::Waiting,
        _ => Severity::Fault,
    };
    causes.iter().map(of).max().unwrap_or_default()
}
