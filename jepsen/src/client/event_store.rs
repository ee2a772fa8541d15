//! Appends to a few contended aggregates in every mode, is a member of a projection, and may keep resharding the feed.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use rsc::api::Change;
use rsc_event_store::{Error, Event, EventStore, Expected, Projected, Uuid};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::context::ClientContext;
use crate::history::{Expect, Journal, Kind, Outcome, StoreOp};
use crate::limits::{
    AGGREGATES, APPEND_GAP_MS, FAILS_ONE_IN, FEED_RESHARD_GAP_MS, LONG_TIMEOUT_MS, POLL, SHARDS,
    SHORT_TIMEOUT_MS, SHUTDOWN_TIMEOUT,
};

pub(crate) const CATEGORY: &str = "ledger";
pub(crate) const PROJECTION: &str = "live";

/// Records an error that says that Redis lost events, and tells whether this is one.
pub(crate) fn note_halt(journal: &Journal, error: &Error) -> bool {
    let halts = matches!(error, Error::Forked { .. } | Error::MissingBucket { .. });
    if halts {
        journal.record(Kind::Store(StoreOp::Halted { cause: error.to_string() }));
    }
    halts
}

/// Works on a projection until `leave`, or until the store halts. Now and then its handler fails.
pub(crate) async fn project(
    store: &EventStore,
    name: &str,
    journal: &Journal,
    leave: &CancellationToken,
) -> Result<()> {
    while !leave.is_cancelled() {
        let (own, projection) = (journal.clone(), name.to_owned());
        let handle = move |event: Projected| {
            anyhow::ensure!(fastrand::u32(..FAILS_ONE_IN * 10) > 0, "on purpose");
            let (aggregate, version, event) =
                (event.aggregate.parse()?, event.version, event.id.as_u64_pair().1);
            own.record(Kind::Store(StoreOp::Projected {
                projection: projection.clone(),
                aggregate,
                version,
                event,
            }));
            Ok(())
        };
        let member = store
            .subscribe(name)
            .shutdown_on(leave.clone().cancelled_owned())
            .shutdown_timeout(SHUTDOWN_TIMEOUT);
        match member.run(move |event| std::future::ready(handle(event))).await {
            Err(Error::Client(error)) if error.is_retryable() => sleep(POLL).await,
            Err(error) if note_halt(journal, &error) => break,
            ended => ended?,
        }
    }
    Ok(())
}

pub(super) async fn run(ctx: &ClientContext, reshards: bool) -> Result<()> {
    let Some(client) = ctx.connect().await? else { return Ok(()) };
    let open = async || {
        EventStore::open(&client, CATEGORY).await.map_err(|error| match error {
            Error::Client(error) => error,
            Error::Redis(error) => error.into(),
            other => rsc::Error::Config(other.to_string()),
        })
    };
    let Some(store) = ctx.retry_transient(open).await? else { return Ok(()) };
    let made = Cell::new(u64::from(ctx.config.process) << 32);
    let writers = [SHORT_TIMEOUT_MS, LONG_TIMEOUT_MS]
        .map(|timeout| write(ctx, store.clone().with_timeout(Duration::from_millis(timeout)), &made));
    let reshard = async {
        while reshards && pause(ctx, FEED_RESHARD_GAP_MS).await {
            // The next try follows, whatever became of this one.
            drop(client.admin().scale(CATEGORY, fastrand::u32(SHARDS), Change::default()).await);
            if let Ok(category) = client.admin().category(CATEGORY).await {
                ctx.journal
                    .record(Kind::Store(StoreOp::Resharded { generation: category.feed.generation.0 }));
            }
        }
        Ok(())
    };
    tokio::try_join!(try_join_all(writers), project(&store, PROJECTION, &ctx.journal, &ctx.leave), reshard)
        .map(drop)
}

/// False if the client is told to leave.
async fn pause(ctx: &ClientContext, milliseconds: std::ops::RangeInclusive<u64>) -> bool {
    ctx.leave.run_until_cancelled(sleep(Duration::from_millis(fastrand::u64(milliseconds)))).await.is_some()
}

async fn write(ctx: &ClientContext, store: EventStore, made: &Cell<u64>) -> Result<()> {
    let (mut versions, mut aggregate) = ([0; AGGREGATES as usize], 0);
    while pause(ctx, APPEND_GAP_MS).await {
        // Often reuse the last aggregate, so that the expected version is likely to be right.
        aggregate = if fastrand::bool() { aggregate } else { fastrand::u32(..AGGREGATES) };
        let known = &mut versions[aggregate as usize];
        let (expect, expected) = match fastrand::u8(..8) {
            0 => (Expect::Any, Expected::Any),
            1 => (Expect::Exists, Expected::Exists),
            2 => (Expect::Exact(0), Expected::NoStream),
            _ => (Expect::Exact(*known), Expected::Exact(*known)),
        };
        let ids = Vec::from_iter((0..fastrand::u8(1..=3)).map(|_| made.replace(made.get() + 1)));
        let events =
            Vec::from_iter(ids.iter().map(|&id| Event::new("Made", "").with_id(Uuid::from_u64_pair(0, id))));
        let event = ids[0];
        ctx.journal.record(Kind::Store(StoreOp::Append { aggregate, expect, events: ids }));
        let outcome = match store.append(&aggregate.to_string(), expected, &events).await {
            Ok(appended) => {
                *known = appended.version;
                Outcome::Appended(appended.first_version)
            }
            Err(Error::Conflict { actual, .. }) => {
                *known = actual;
                Outcome::Conflict(actual)
            }
            Err(Error::Redis(_)) => Outcome::NotStored,
            Err(Error::Unknown(_)) => continue,
            Err(error) if note_halt(&ctx.journal, &error) => continue,
            Err(error) => return Err(error.into()),
        };
        ctx.journal.record(Kind::Store(StoreOp::Outcome { event, outcome }));
    }
    Ok(())
}
