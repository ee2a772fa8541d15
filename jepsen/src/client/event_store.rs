//! Appends to a few contended aggregates in every mode, is a member of a projection, and may keep resharding the feed.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use rsc::api::Change;
use rsc_event_store::{Error, Event, EventStore, Expected, Projected, Uuid};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Actor;
use crate::bounds::{
    AGGREGATES, APPEND_GAP_MS, FAILS_ONE_IN, FEED_RESHARD_GAP_MS, HASTY_SEND_MS, PATIENT_SEND_MS, POLL,
    SHARDS, SHUTDOWN_TIMEOUT,
};
use crate::history::{Expect, Journal, Outcome, Stored, What};

pub(crate) const CATEGORY: &str = "ledger";
pub(crate) const PROJECTION: &str = "live";

/// Records an error that says that Redis lost events, and tells whether this is one.
pub(crate) fn note_halt(journal: &Journal, error: &Error) -> bool {
    let halts = matches!(error, Error::Forked { .. } | Error::MissingBucket { .. });
    if halts {
        journal.record(What::Store(Stored::Halted { cause: error.to_string() }));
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
            own.record(What::Store(Stored::Projected {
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

pub(super) async fn run(actor: &Actor, reshards: bool) -> Result<()> {
    let Some(client) = actor.connect().await? else { return Ok(()) };
    let open = async || {
        EventStore::open(&client, CATEGORY).await.map_err(|error| match error {
            Error::Client(error) => error,
            Error::Redis(error) => error.into(),
            other => rsc::Error::Config(other.to_string()),
        })
    };
    let Some(store) = actor.persist(open).await? else { return Ok(()) };
    let made = Cell::new(u64::from(actor.orders.process) << 32);
    let writers = [HASTY_SEND_MS, PATIENT_SEND_MS]
        .map(|timeout| write(actor, store.clone().with_timeout(Duration::from_millis(timeout)), &made));
    let reshard = async {
        while reshards && pause(actor, FEED_RESHARD_GAP_MS).await {
            // The next try follows, whatever became of this one.
            drop(client.admin().scale(CATEGORY, fastrand::u32(SHARDS), Change::default()).await);
            if let Ok(category) = client.admin().category(CATEGORY).await {
                actor
                    .journal
                    .record(What::Store(Stored::Resharded { generation: category.feed.generation.0 }));
            }
        }
        Ok(())
    };
    tokio::try_join!(
        try_join_all(writers),
        project(&store, PROJECTION, &actor.journal, &actor.leave),
        reshard
    )
    .map(drop)
}

/// False if the client is told to leave.
async fn pause(actor: &Actor, milliseconds: std::ops::RangeInclusive<u64>) -> bool {
    actor.leave.run_until_cancelled(sleep(Duration::from_millis(fastrand::u64(milliseconds)))).await.is_some()
}

async fn write(actor: &Actor, store: EventStore, made: &Cell<u64>) -> Result<()> {
    let (mut versions, mut aggregate) = ([0; AGGREGATES as usize], 0);
    while pause(actor, APPEND_GAP_MS).await {
        // Staying with one makes its version worth expecting.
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
        actor.journal.record(What::Store(Stored::Append { aggregate, expect, events: ids }));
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
            Err(error) if note_halt(&actor.journal, &error) => continue,
            Err(error) => return Err(error.into()),
        };
        actor.journal.record(What::Store(Stored::Outcome { event, outcome }));
    }
    Ok(())
}
