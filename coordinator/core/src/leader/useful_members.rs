//! How many members a group could use, for whoever starts and stops its consumers.
//!
//! The figure comes from the work, and not from the members that there are. So adding members does not raise it, once they
//! keep up.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::{GroupOrder, ShardIndex};

use super::Leader;
use super::obstacles::Subject;
use super::planning::survey;
use crate::limits;
use crate::planner::SliceState;

impl Leader {
    /// At least 1 while the group has a shard to read.
    pub(super) fn useful_members(&self, Subject { stream, group, views }: Subject, now: Duration) -> u32 {
        let order = group.order();
        let mut work: BTreeMap<ShardIndex, f64> = BTreeMap::new();
        for slice in survey(&stream.name, group, &self.leases, now).slices {
            *work.entry(slice.slice.shard).or_default() += members_for(&slice, order);
        }
        let most = if order == GroupOrder::Key { limits::SLICES as f64 } else { 1.0 };
        let of_shard = |shard| match work.get(&shard) {
            _ if group.paused => 0.0,
            Some(members) => members.min(most),
            // It has no owner, so only Redis can tell whether there is work.
            None => match views.get(&shard).and_then(|view| group.seen_in(view)) {
                Some(seen)
                    if seen.next_unread.is_none() && seen.held.keys == 0 && !seen.has_waiting_outputs() =>
                {
                    0.0
                }
                _ => 1.0,
            },
        };
        let members = group.target.shards().map(of_shard).reduce(|sum, members| sum + members);
        members.map_or(0, |members| (members.ceil() as u32).clamp(1, limits::GROUP_SLICES as u32))
    }
}

/// The members, or the part of one, that a slice has work for.
fn members_for(slice: &SliceState, order: GroupOrder) -> f64 {
    match (slice.load, slice.split()) {
        (_, Some((backlog_ms, _))) if order == GroupOrder::Key => {
            backlog_ms.div_ceil(limits::MEMBER_BACKLOG_MS).clamp(2, limits::MEMBERS_FOR_SLICE) as f64
        }
        (Some(load), _) if load.backlog_ms == 0 => f64::from(load.busy_percent) / limits::USEFUL_BUSY_PERCENT,
        // It has a backlog that cannot be shared, or its owner does not say.
        _ => 1.0,
    }
}
