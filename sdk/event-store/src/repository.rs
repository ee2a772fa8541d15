//! Aggregates as typed state, and commands that are decided again whenever another writer came first.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::event::{Event, Snapshot};
use crate::expected::Expected;
use crate::limits;
use crate::read::{Page, Read};
use crate::store::EventStore;

/// A state that is the fold of its events. It begins as the default, and its snapshots are JSON.
pub trait Aggregate: Default + Serialize + DeserializeOwned {
    /// What can happen to it.
    type Event: Serialize + DeserializeOwned;

    /// Raise it when the state's shape or [`apply`](Self::apply) changes: snapshots with another are ignored.
    const SNAPSHOT_SCHEMA: u32 = 1;

    /// The type that an event is stored with.
    fn event_type(event: &Self::Event) -> &str;

    /// Takes the next event in. It has already happened, so this cannot refuse it.
    fn apply(&mut self, event: Self::Event);

    /// How an event is stored: as JSON, unless this is replaced to add metadata or a schema version.
    fn encode(event: &Self::Event) -> Result<Event> {
        Event::from_json(Self::event_type(event), event)
    }

    /// The reverse. Replace it to upgrade events of earlier schema versions.
    fn decode(event: &Event) -> Result<Self::Event> {
        event.json()
    }
}

/// An aggregate's state, and the version of the last event in it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Versioned<A> {
    /// The state.
    pub state: A,
    /// 0 if it has no event.
    pub version: u64,
}

/// Why a command did not succeed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CommandError<E> {
    /// The command itself refused, and nothing was stored.
    #[error("{0}")]
    Rejected(E),
    /// The store failed, or other writers came first until its timeout.
    #[error(transparent)]
    Store(#[from] Error),
}

/// Loads and changes aggregates of one type, from [`EventStore::repository`].
pub struct Repository<A> {
    store: EventStore,
    snapshot_every: u64,
    aggregate: PhantomData<fn() -> A>,
}

impl EventStore {
    /// The category's aggregates, as values of type `A`.
    pub fn repository<A: Aggregate>(&self) -> Repository<A> {
        Repository { store: self.clone(), snapshot_every: limits::SNAPSHOT_EVERY, aggregate: PhantomData }
    }
}

impl<A: Aggregate> Repository<A> {
    /// Takes a snapshot after a command that leaves this many events behind the last one: 100 unless set. With 0
    /// it takes none.
    #[must_use]
    pub fn snapshot_every(self, events: u64) -> Self {
        Self { snapshot_every: events, ..self }
    }

    /// The present state, from the snapshot and the events after it.
    pub async fn load(&self, id: &str) -> Result<Versioned<A>> {
        Ok(Self::load_with_snapshot_version(&self.store, id).await?.0)
    }

    /// Stores the events that `command` decides on, if the state that it saw is still the latest, and returns the
    /// state after them. If another writer came first, `command` is called again with the newer state, so it must
    /// have no other effect. After [`Error::Unknown`], only the state tells whether the command took effect.
    ///
    /// Not cancel-safe: the events may be stored although the future was dropped.
    pub async fn execute<E>(
        &self,
        id: &str,
        mut command: impl FnMut(&A) -> Result<Vec<A::Event>, E>,
    ) -> Result<Versioned<A>, CommandError<E>> {
        let (deadline, mut backoff) = (Instant::now() + self.store.timeout, limits::CONFLICT_BACKOFF);
        // Confirmed reads: a version alone cannot tell an event that a failover discarded from the one that replaced
        // it.
        let store = self.store.clone().with_confirmed_reads();
        let (mut current, snapshot_version) = Self::load_with_snapshot_version(&store, id).await?;
        loop {
            let decided = command(&current.state).map_err(CommandError::Rejected)?;
            let events = decided.into_iter().map(|event| A::encode(&event)).collect::<Result<Vec<_>>>()?;
            if events.is_empty() {
                return Ok(current);
            }
            // Events are never deleted, so one that cannot be decoded would break its aggregate for good.
            let read_back = events.iter().map(A::decode).collect::<Result<Vec<_>>>()?;
            match store.append(id, Expected::Exact(current.version), &events).await {
                Ok(appended) => {
                    read_back.into_iter().for_each(|event| current.state.apply(event));
                    current.version = appended.version;
                    break;
                }
                Err(Error::Conflict { actual, .. })
                    if actual > current.version && Instant::now() < deadline =>
                {
                    sleep(backoff.next_jittered()).await;
                    let page = store.read_stream(id, Read::forward().from(current.version + 1)).await?;
                    Self::fold(&store, id, &mut current, page).await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        if (1..=current.version - snapshot_version).contains(&self.snapshot_every) {
            let payload = serde_json::to_vec(&current.state);
            if let Err(error) = self.save_snapshot(id, current.version, payload).await {
                rsc_redis::warning!(category = %self.store.name(), aggregate = ?id, %error, "no snapshot was taken");
            }
        }
        Ok(current)
    }

    async fn save_snapshot(
        &self,
        id: &str,
        version: u64,
        payload: serde_json::Result<Vec<u8>>,
    ) -> Result<bool> {
        let payload =
            payload.map_err(|error| Error::Json(format!("the state cannot be written: {error}")))?;
        let snapshot = Snapshot { version, schema_version: A::SNAPSHOT_SCHEMA, payload: payload.into() };
        // The command has succeeded, and its caller should not wait for Redis to come back.
        self.store.clone().with_timeout(Default::default()).save_snapshot(id, &snapshot).await
    }

    async fn load_with_snapshot_version(store: &EventStore, id: &str) -> Result<(Versioned<A>, u64)> {
        let (snapshot, mut page) = store.read_page(id, Read::forward(), true).await?;
        let mut current = Versioned::default();
        if let Some(Snapshot { version, schema_version, payload }) = snapshot {
            match serde_json::from_slice(&payload).ok().filter(|_| schema_version == A::SNAPSHOT_SCHEMA) {
                Some(state) => current = Versioned { state, version },
                None => page = store.read_stream(id, Read::forward()).await?,
            }
        }
        let snapshot_version = current.version;
        Self::fold(store, id, &mut current, page).await?;
        Ok((current, snapshot_version))
    }

    /// Applies `page` and those after it, until the version that the aggregate had at the first.
    async fn fold(store: &EventStore, id: &str, current: &mut Versioned<A>, mut page: Page) -> Result<()> {
        let goal = page.version;
        loop {
            for recorded in &page.events {
                current.state.apply(A::decode(recorded)?);
                current.version = recorded.version;
            }
            match page.next.filter(|_| current.version < goal) {
                Some(read) => page = store.read_stream(id, read).await?,
                None => return Ok(()),
            }
        }
    }
}

impl<A> Clone for Repository<A> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), ..*self }
    }
}

impl<A> fmt::Debug for Repository<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repository").field("category", self.store.name()).finish_non_exhaustive()
    }
}
