//! Creates, deletes and reads a few contended names, through every coordinator.
//!
//! An even name is a stream and an odd one a group. Its value is a setting that only its create chose. Each
//! node has a reader and a writer that ask nobody else, so a deposed leader is asked for as long as it lasts.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use rsc::Admin;
use rsc::api::{Change, Create, ErrorCode};
use tokio::time::sleep;

use super::context::ClientContext;
use crate::history::{Call, Journal, Kind, Reply, now};
use crate::limits::{CHANGE_GAP_MS, CHANGE_TIMEOUT, NAME_LIFETIME, NAMES_AT_ONCE, READ_GAP_MS, READ_TIMEOUT};

/// The stream of the names that are groups.
pub(crate) const REGISTRY: &str = "registry";
/// More than the creates that one process makes while a name is in use.
const VALUES_PER_PROCESS: u64 = 500;

/// Makes one call, and records it and its outcome.
pub(crate) async fn perform(
    journal: &Journal,
    admin: &Admin,
    node: Option<u64>,
    op: u64,
    name: u64,
    call: Call,
) -> Reply {
    journal.record(Kind::Call { op, name, call, node });
    let text = &format!("name-{name}");
    let result = if name.is_multiple_of(2) {
        match call {
            Call::Create(value) => {
                let options = Create { keep: Some(value), initial_shard_count: Some(1), ..Create::default() };
                admin.create_stream(text, options).await
            }
            Call::Delete => admin.delete_stream(text, Change::default()).await,
            Call::Read => admin.stream(text).await,
        }
        .map(|stream| stream.settings.keep)
    } else {
        match call {
            Call::Create(value) => {
                let options = Create { member_lease_ms: Some(value), ..Create::default() };
                admin.create_group(REGISTRY, text, options).await
            }
            Call::Delete => admin.delete_group(REGISTRY, text, Change::default()).await,
            Call::Read => admin.group(REGISTRY, text).await,
        }
        .map(|group| group.member_lease_ms)
    };
    let reply = result.map_or_else(
        |error| match error.code() {
            Some(ErrorCode::StreamNotFound | ErrorCode::GroupNotFound) => Reply::Absent,
            Some(ErrorCode::StreamPrefixAlreadyExists | ErrorCode::GroupAlreadyExists) => Reply::Exists,
            _ => Reply::Unknown(error.to_string()),
        },
        Reply::Value,
    );
    journal.record(Kind::Return { op, reply: reply.clone() });
    reply
}

/// One of the names in use now. They are replaced at different times.
fn some_name(ctx: &ClientContext) -> u64 {
    let (slot, lifetime) = (fastrand::u64(..NAMES_AT_ONCE), NAME_LIFETIME.as_micros() as u64);
    (now() - ctx.config.began + slot * lifetime / NAMES_AT_ONCE) / lifetime * NAMES_AT_ONCE + slot
}

pub(super) async fn run(ctx: &ClientContext) -> Result<()> {
    let (urls, token) = (std::env::var("RSC_URL")?, std::env::var("RSC_TOKEN")?);
    let (ops, creates) = (Cell::new(0), Cell::new(0));
    let change = || {
        if fastrand::bool() {
            return Call::Delete;
        }
        let own = creates.replace(creates.get() + 1) % VALUES_PER_PROCESS;
        Call::Create(rsc::limits::MIN_LEASE_MS + u64::from(ctx.config.process) * VALUES_PER_PROCESS + own)
    };
    let work =
        async |node: Option<u64>, urls: &str, timeout, gap: RangeInclusive<u64>, next: &dyn Fn() -> Call| {
            let builder = rsc::Client::builder(urls).token(&token).timeout(timeout).seeds_only();
            let Some(client) = ctx.retry_transient(async || builder.clone().connect().await).await? else {
                return Ok(());
            };
            while !ctx.leave.is_cancelled() {
                let op = ops.replace(ops.get() + 1);
                perform(&ctx.journal, &client.admin(), node, op, some_name(ctx), next()).await;
                sleep(Duration::from_millis(fastrand::u64(gap.clone()))).await;
            }
            anyhow::Ok(())
        };

    let mut workers = vec![work(None, &urls, CHANGE_TIMEOUT, CHANGE_GAP_MS, &change)];
    for (node, url) in (1..).zip(urls.split(',')) {
        workers.push(work(Some(node), url, CHANGE_TIMEOUT, CHANGE_GAP_MS, &change));
        workers.push(work(Some(node), url, READ_TIMEOUT, READ_GAP_MS, &|| Call::Read));
    }
    try_join_all(workers).await.map(drop)
}
