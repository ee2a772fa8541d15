//! The checks of each group: whether it keeps its order, whether it moves, and whether its backlog stops sends.

use anyhow::Result;
use rsc::api::{GroupOverview, HeldState, ObstacleKind, Stream};
use rsc::limits::HELD_KEYS_AT_ONCE;
use rsc::{Admin, Overflow};

use super::producers;
use super::report::Level::{Problem, Warning};
use super::report::Report;
use crate::display::order_warning;
use crate::group::held;
use crate::terminal::count;

pub(super) async fn check(report: &mut Report, admin: &Admin) -> Result<()> {
    for stream in admin.streams().await? {
        match of_stream(report, admin, &stream).await {
            Err(rsc::Error::UnknownStream(_) | rsc::Error::UnknownGroup { .. }) => {}
            checked => checked?,
        }
    }
    report.passed("order", "no member reads Redis itself, so every group keeps its order across reshards");
    report.passed("groups", "no record or output is stuck, and no member holds its group up");
    report.passed("held-keys", "no held key is known to fail");
    report.passed("producers", "no named producer has been left unfinished for a day");
    report.passed("backlog", "no shard is known to be full");
    Ok(())
}

async fn of_stream(report: &mut Report, admin: &Admin, stream: &Stream) -> rsc::Result<()> {
    let (name, max_len) = (&stream.stream_prefix, stream.settings.max_len);
    let detail = admin.stream_detail(name.as_str(), 0).await?;
    for group in &detail.stream.groups {
        of_group(report, stream, group);
        if group.held.is_some_and(|held| held.keys > 0) {
            of_held_keys(report, admin, stream, group).await;
        }
    }
    producers::check(report, admin, &detail.stream).await;
    if stream.settings.overflow != Overflow::PushBack {
        return Ok(());
    }

    let mut add_full = |unread: Vec<Option<u64>>, cause: String, remedy: String| {
        let full = unread.into_iter().filter(|&unread| unread >= Some(max_len)).count();
        if full > 0 {
            let shards = count(full, "full shard");
            let message = format!("sends to stream `{name}` wait and fail, as it has {shards}: {cause}");
            report.add("backlog", Problem, message, format!("{remedy}, or raise the stream's --max-len"));
        }
    };
    if detail.stream.groups.is_empty() {
        let lengths = detail.shards.iter().filter(|it| !it.removed).map(|it| it.length).collect();
        add_full(lengths, "no group reads it".into(), format!("run `rscctl group create {name} GROUP`"));
    }
    for group in detail.stream.groups.iter().filter(|group| group.lag >= Some(max_len)) {
        let group = &group.consumer_group;
        let shards = admin.group_detail(name.as_str(), group.as_str(), 0).await?.shards;
        add_full(
            shards.iter().filter(|it| !it.shard.removed).map(|it| it.lag).collect(),
            format!("group `{group}` is {} behind there", count(max_len, "record")),
            format!("see why with `rscctl group describe {name} {group}`"),
        );
    }
    Ok(())
}

fn of_group(report: &mut Report, stream: &Stream, group: &GroupOverview) {
    let (stream, name) = (&stream.stream_prefix, &group.consumer_group);
    let subject = format!("group `{name}` of stream `{stream}`");
    if let Some(warning) = order_warning(&group.unguarded_members, group.unguarded_member_count as usize) {
        let advice = "move those consumers to the SDK's handlers, or reshard only while nothing is produced";
        report.add("order", Warning, format!("{subject}: {warning}"), advice);
    }
    use ObstacleKind::{HeldKeysFull, IdleMembers, RevokeBlocked, SilentMember, StuckRecord, WaitingOutputs};
    if let Some(fault) = group.obstacles.iter().find(|it| {
        matches!(
            it.kind,
            StuckRecord | SilentMember | RevokeBlocked | HeldKeysFull | IdleMembers | WaitingOutputs
        )
    }) {
        let advice = format!("`rscctl group describe {stream} {name}` shows every cause");
        report.add("groups", Warning, format!("{subject} is held up: {}", fault.message), advice);
    }
}

/// A key that only waits for its delay is no cause for a warning.
async fn of_held_keys(report: &mut Report, admin: &Admin, stream: &Stream, group: &GroupOverview) {
    let (stream, name) = (stream.stream_prefix.as_str(), group.consumer_group.as_str());
    let finding = match held::read(admin, stream, name, None, HELD_KEYS_AT_ONCE).await {
        Err(error) => format!("holds keys that cannot be listed: {error}"),
        Ok(page) => {
            let failing = Vec::from_iter(page.keys.iter().filter(|held| held.state == HeldState::Failing));
            let Some(oldest) = failing.iter().max_by_key(|held| held.for_ms) else { return };
            let least = if page.next.is_some() { "at least " } else { "" };
            format!("has {least}{}: {}", count(failing.len(), "failing key"), held::summary(oldest))
        }
    };
    let advice =
        format!("fix the handler, or see `rscctl group held {stream} {name}` and `rscctl group skip --key`");
    report.add("held-keys", Warning, format!("group `{name}` of stream `{stream}` {finding}"), advice);
}
