//! How several commands show the same thing: a duration, a lag, an owner, a reshard.

use std::time::Duration;

use rsc::MemberId;
use rsc::api::{GroupShard, GroupShards, GroupSlice, HeldCounts, Migration};

use crate::limits::SHOWN_MEMBERS;
use crate::terminal::{self, count, or_dash, word};

pub(crate) fn duration(milliseconds: u64) -> String {
    humantime::format_duration(Duration::from_millis(milliseconds)).to_string()
}

/// In its largest unit of which there are two.
pub(crate) fn age(ms: Option<u64>) -> String {
    or_dash(ms.map(|ms| match ms / 1000 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }))
}

pub(crate) fn lag(lag: Option<u64>) -> String {
    lag.map_or_else(|| "unknown".into(), |lag| lag.to_string())
}

pub(crate) fn owner(shard: &GroupShard) -> String {
    owners(&shard.slices).unwrap_or_else(|| handover(&shard.owner, &shard.target_owner))
}

/// What stands for the owner of a shard that has several.
pub(crate) fn owners(slices: &[GroupSlice]) -> Option<String> {
    (slices.len() > 1).then(|| format!("({})", count(slices.len(), "slice")))
}

/// What a slice's owner last reported.
pub(crate) fn slice_status(slice: &GroupSlice) -> String {
    or_dash(slice.load.map(|load| {
        let backlog = if load.backlog_ms > 0 { ", backlog" } else { "" };
        let pinned = if load.is_pinned { ", slow handler" } else { "" };
        format!("{}% busy{backlog}{pinned}", load.busy_percent)
    }))
}

/// How busy a member's handlers are.
pub(crate) fn member_load(percent: Option<u32>) -> String {
    or_dash(percent.map(|percent| format!("{percent}%")))
}

/// What a group holds in the shards that answered.
pub(crate) fn held_counts(view: &GroupShards) -> HeldCounts {
    view.shards.iter().filter_map(|shard| shard.held).fold(HeldCounts::default(), |sum, held| HeldCounts {
        keys: sum.keys + held.keys,
        records: sum.records + held.records,
        bytes: sum.bytes + held.bytes,
    })
}

/// Who holds a shard, and who is next if it is changing hands.
pub(crate) fn handover(owner: &Option<MemberId>, target: &Option<MemberId>) -> String {
    let holder = or_dash(owner.as_ref());
    if owner == target { holder } else { format!("{holder} -> {}", or_dash(target.as_ref())) }
}

/// What it means that a group has `total` unguarded members, of which `members` are the first.
pub(crate) fn order_warning(members: &[MemberId], total: usize) -> Option<String> {
    let shown = &members[..members.len().min(SHOWN_MEMBERS)];
    let names = terminal::list(shown.iter().map(|id| format!("{:?}", id.as_str())));
    let who = match (total, total.saturating_sub(shown.len())) {
        (0, _) => return None,
        (1, _) => format!("member {names} reads Redis itself"),
        (_, 0) => format!("members {names} read Redis themselves"),
        (_, more) => format!("members {names} and {more} more read Redis themselves"),
    };
    Some(format!("{who}, so the whole group has no key order across reshards"))
}

pub(crate) fn reshard_summary(reshard: &Migration) -> String {
    format!("{} -> {} {}", reshard.from_shard_count, reshard.to_shard_count, word(reshard.state))
}
