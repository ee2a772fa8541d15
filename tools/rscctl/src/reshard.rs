//! What rscctl says of a reshard: what it will wait for, how it goes, and how it ended.
//!
//! A group reads all of the old shards to their end before it reads any new record. So whatever delays it in one
//! shard delays it in all. Held keys do not: they move to their new shards.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use rsc::api::{Group, GroupShards, Migration, MigrationState, Obstacle, ObstacleKind};
use rsc::limits::HELD_KEYS_AT_ONCE;
use rsc::{Admin, GroupOrder, KeyHash};

use crate::display::{held_counts, order_warning, reshard_summary};
use crate::group::held;
use crate::limits::{IDLE_GROUPS_ASKED, POLL, SHOWN_PROBLEMS};
use crate::outputs;
use crate::terminal::{self, count, list, one_line, or_dash};

/// Describes what a reshard that starts now would wait for, one line each. A failure here is only a warning.
pub(crate) async fn forecast(admin: &Admin, stream: &str) -> Vec<String> {
    let lines = look_ahead(admin, stream).await;
    lines.unwrap_or_else(|error| vec![format!("warning: cannot tell what {stream} will wait for: {error}")])
}

async fn look_ahead(admin: &Admin, stream: &str) -> rsc::Result<Vec<String>> {
    // The leader's figures can be seconds old, so they only choose the groups that Redis is asked about.
    let mut groups = admin.stream_detail(stream, 0).await?.stream.groups;
    groups.sort_by_key(|group| {
        Reverse((group.obstacles.iter().any(is_stuck), group.unguarded_member_count > 0, group.lag))
    });
    let others = groups.split_off(groups.len().min(SHOWN_PROBLEMS));
    let mut lines = Vec::new();
    for view in join_all(groups.iter().map(|it| admin.group_shards(stream, it.consumer_group.as_str()))).await
    {
        match view {
            Err(rsc::Error::UnknownGroup { .. }) => {}
            view => {
                let view = view?;
                lines.extend(delays(&view).into_iter().chain(keyless_wait(admin, &view).await));
            }
        }
    }
    match others.iter().filter(|group| group.lag != Some(0)).count() {
        0 => {}
        more => {
            lines.push(format!("note: `rscctl top {stream}` shows {}", count(more, "more delayed group")))
        }
    }
    Ok(lines)
}

fn is_stuck(obstacle: &Obstacle) -> bool {
    matches!(obstacle.kind, ObstacleKind::StuckRecord | ObstacleKind::WaitingOutputs)
}

fn delays(view: &GroupShards) -> Vec<String> {
    let group = format!("group {} of {}", view.group.consumer_group, view.group.stream_prefix);
    if let Some(warning) = order_warning(&view.unguarded_members, view.unguarded_members.len()) {
        return vec![format!("warning: {group}: {warning}")];
    }
    let moving = if view.group.may_have_slices { held_counts(view).records } else { 0 };
    let backlog = match view.total_lag.map(|lag| lag.saturating_sub(moving)) {
        Some(0) if view.obstacles.iter().any(|it| it.kind == ObstacleKind::WaitingOutputs) => {
            "stored its waiting outputs".into()
        }
        Some(0) => return Vec::new(),
        Some(lag) => format!("read its backlog of {}", count(lag, "record")),
        None => "read its backlog, whose size is not known".into(),
    };
    let waits = format!("new records wait, in every shard, until {group} has {backlog}");
    let mut causes = view.obstacles.iter().filter(|it| it.kind != ObstacleKind::Barrier).peekable();
    if causes.peek().is_none() {
        let cure = if view.group.order == GroupOrder::Key { ", but more members do" } else { "" };
        return vec![format!("note: {waits}; more shards do not speed that up{cure}")];
    }
    let causes = causes.take(SHOWN_PROBLEMS).map(|cause| {
        let what = if cause.kind == ObstacleKind::StuckRecord { "a record is stuck: " } else { "" };
        format!("\n  {what}{}", one_line(&cause.message))
    });
    vec![format!("warning: {waits}, and it is held up:{}", String::from_iter(causes))]
}

/// Held records without a key cannot move, so a reshard waits for them. This looks at the first held keys only.
async fn keyless_wait(admin: &Admin, view: &GroupShards) -> Option<String> {
    let (stream, group) = (view.group.stream_prefix.as_str(), view.group.consumer_group.as_str());
    if !view.group.may_have_slices || held_counts(view).keys == 0 {
        return None;
    }
    let page = held::read(admin, stream, group, None, HELD_KEYS_AT_ONCE).await.ok()?;
    page.keys.iter().any(|held| held.key_hash == KeyHash::NO_KEY).then(|| {
        format!(
            "warning: new records wait, in every shard, until group {group} of {stream} has handled its held records \
             that have no key; see `rscctl group held {stream} {group}`"
        )
    })
}

fn is_undone(reshard: &Migration) -> bool {
    matches!(reshard.state, MigrationState::RollingBack | MigrationState::RolledBack)
}

pub(crate) fn outcome(stream: &str, reshard: &Migration) -> String {
    let (old, new) = (count(reshard.from_shard_count, "shard"), count(reshard.to_shard_count, "shard"));
    let watch = format!("Watch it with `rscctl stream describe {stream}`.");
    match reshard.state {
        MigrationState::Preparing | MigrationState::Active => {
            format!("Scaling {stream} from {old} to {new}. {watch}")
        }
        MigrationState::Draining => format!(
            "Stream {stream} has {new}. These groups move to them once they have read the older records: {}.",
            list(&reshard.waiting_for)
        ),
        MigrationState::Deprecated => format!("Stream {stream} has {new}."),
        MigrationState::RollingBack => format!("Rolling {stream} back to {old}. {watch}"),
        MigrationState::RolledBack => format!("Stream {stream} has {old} again."),
    }
}

/// Like [`follow`], but fails if the reshard is rolled back.
pub(crate) async fn wait_for_completion(admin: &Admin, stream: &str, id: &str) -> Result<Migration> {
    let reshard = follow(admin, stream, id).await?;
    ensure!(!is_undone(&reshard), "the reshard was rolled back meanwhile");
    Ok(reshard)
}

/// Waits until a reshard can get no further by itself.
pub(crate) async fn follow(admin: &Admin, stream: &str, id: &str) -> Result<Migration> {
    let bar = terminal::progress("{spinner} {elapsed} {wide_msg}", None);
    let lost =
        || format!("the reshard goes on, but cannot be watched (see `rscctl stream describe {stream}`)");
    let mut told = BTreeSet::new();
    loop {
        let reshard = admin.migration(stream, id).await.with_context(lost)?;
        if let Some(failure) = &reshard.failure {
            bail!("the reshard was given up: {failure}");
        }
        let mut status = reshard_summary(&reshard);
        match reshard.state {
            MigrationState::Deprecated | MigrationState::RolledBack => return Ok(reshard),
            MigrationState::Draining => {
                let Some(view) = moving_group(admin, stream, &reshard).await.with_context(lost)? else {
                    return Ok(reshard);
                };
                let (name, lag) = (&view.group.consumer_group, or_dash(view.total_lag));
                status += &format!(": group {name} is finishing the old shards (lag {lag})");
                // Off a terminal there is no bar, and the wait would be endless and silent.
                if let Some(stuck) = view.obstacles.iter().find(|it| it.record.is_some() || is_stuck(it))
                    && told.insert(name.clone())
                {
                    bar.suspend(|| {
                        terminal::note(format!("Waiting for group {name}: {}", one_line(&stuck.message)))
                    });
                }
            }
            _ => {}
        }
        bar.set_message(status);
        tokio::time::sleep(POLL).await;
    }
}

/// A group that is still making progress past the reshard. A group with a backlog or waiting outputs is not if it is
/// paused or has no member.
async fn moving_group(admin: &Admin, stream: &str, reshard: &Migration) -> Result<Option<GroupShards>> {
    let is_read = |group: &Group| !group.paused && !group.current_assignment_summary.is_empty();
    let mut groups = admin.groups(stream).await?;
    groups.retain(|group| reshard.waiting_for.contains(&group.consumer_group));
    let (read, idle): (Vec<_>, Vec<_>) = groups.into_iter().partition(is_read);
    for group in read.iter().chain(idle.iter().take(IDLE_GROUPS_ASKED)) {
        let view = match admin.group_shards(stream, group.consumer_group.as_str()).await {
            Err(rsc::Error::UnknownGroup { .. }) => continue,
            view => view?,
        };
        if is_read(&view.group) || (view.total_lag == Some(0) && outputs::waiting(&view).unwrap_or(0) == 0) {
            return Ok(Some(view));
        }
    }
    Ok(None)
}
