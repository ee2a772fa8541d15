//! The checks for the event store. They are stricter than those for streams, because Redis has the only copy of a
//! category's events.

use anyhow::Result;
use rsc::Admin;
use rsc_redis::{Primary, Redis};

use super::report::Level::{Problem, Warning};
use super::report::Report;
use super::servers::name_primaries;
use crate::limits::MEMORY_HIGH_PERCENT;
use crate::terminal::count;

pub(super) async fn check(
    report: &mut Report,
    admin: &Admin,
    redis: &Redis,
    primaries: &[Primary],
) -> Result<()> {
    let categories = admin.categories().await?;
    if categories.is_empty() {
        return Ok(());
    }
    let mut commits = 0;
    for category in &categories {
        let (name, found) = (&category.name, rsc_event_store::inspect(redis, category).await?);
        commits += found.commits;
        for (buckets, state) in [(found.missing, "missing"), (found.forked, "forked")] {
            if let Some(first) = buckets.first() {
                let buckets = count(buckets.len(), &format!("{state} bucket"));
                report.add(
                    "categories",
                    Problem,
                    format!(
                        "Redis lost events of category `{name}`: it has {buckets}, the first being {first}"
                    ),
                    "restore Redis, or accept the loss as docs/guides/event-store.md describes",
                );
            }
        }
    }

    let events = match &categories[..] {
        [only] => format!("the events of category `{}`", only.name),
        all => format!("the events of {} categories", all.len()),
    };
    let mut add = |level, test: fn(&Primary) -> bool, risk: String, advice| {
        if let Some(redis) = name_primaries(primaries, test) {
            report.add("categories", level, format!("{redis} {risk}"), advice);
        }
    };
    add(
        Problem,
        Primary::may_evict_any_key,
        format!("can evict {events}"),
        "set maxmemory-policy to noeviction",
    );
    add(
        Warning,
        |it| !it.append_only,
        format!("can lose {events} in a restart"),
        "set appendonly to yes, and appendfsync to always",
    );
    add(
        Warning,
        |it| {
            it.max_memory
                .is_none_or(|limit| it.used_memory.saturating_mul(100) / limit >= MEMORY_HIGH_PERCENT)
        },
        format!("has no maxmemory or is near it, and {events} only grow"),
        "give it a maxmemory with room for the history to come, or add primaries",
    );
    report.passed(
        "categories",
        format!(
            "{} are in an append-only file, cannot be evicted, and have room; appendfsync was not checked",
            count(commits, "commit")
        ),
    );
    Ok(())
}
