//! The event store. Events cross as tuples, which `rsc.event_store` turns into its classes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use rsc_bindings::limits::DEFAULT_PROCESSING_TIMEOUT;
use rsc_bindings::{Error, Kind, Result, Shutdown};
use rsc_event_store::{Event, Expected, Projected, Read, Recorded, Snapshot, Timestamp};

use crate::call::{Call, Handle};
use crate::convert::OrRaise;
use crate::jobs::{self, Jobs};

/// The id, the type, the schema version, the time in microseconds, the metadata and the payload.
type Fields<Payload> = (String, String, u32, i64, BTreeMap<String, String>, Payload);

fn failed(error: rsc_event_store::Error) -> Error {
    use rsc_event_store::Error::*;
    let kind = match error {
        Client(error) => return error.into(),
        Conflict { .. } => Kind::Conflict,
        EmptyAppend | TooLarge { .. } | Invalid(_) | Json(_) => Kind::Config,
        Unknown(_) => Kind::OutcomeUnknown,
        Forked { .. } | MissingBucket { .. } | Damaged(_) => Kind::DataLoss,
        Deleted(_) => Kind::NotFound,
        NotRelayed(_) => Kind::Unavailable,
        Redis(ref error) if error.is_retryable() => Kind::Unavailable,
        _ => Kind::Refused,
    };
    Error::new(kind, error)
}

fn event((id, event_type, schema_version, time, metadata, payload): Fields<PyBackedBytes>) -> Result<Event> {
    let mut event = Event::new(event_type, payload.to_vec()).with_schema_version(schema_version);
    event.id = id
        .parse()
        .map_err(|error| Error::new(Kind::Config, format!("an event's id must be a UUID: {error}")))?;
    event.time = Timestamp::from_microsecond(time).map_err(|error| Error::new(Kind::Config, error))?;
    event.metadata = metadata;
    Ok(event)
}

fn recorded(recorded: Recorded) -> (String, u64, Fields<Vec<u8>>) {
    let Event { id, event_type, schema_version, time, metadata, payload, .. } = recorded.event;
    let fields =
        (id.to_string(), event_type, schema_version, time.as_microsecond(), metadata, payload.into());
    (recorded.aggregate.to_string(), recorded.version, fields)
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct EventStore(Handle<rsc_event_store::EventStore>, rsc_bindings::Client);

impl EventStore {
    pub(crate) fn open(
        client: &rsc_bindings::Client,
        category: String,
        timeout: Option<Duration>,
    ) -> Result<Call> {
        let (sdk, owner) = (client.sdk()?, client.try_clone()?);
        let open = rsc_bindings::Call::spawn(client.process(), async move {
            let store = rsc_event_store::EventStore::open(&sdk, &category).await.map_err(failed)?;
            Ok(Self(Handle::new(timeout.into_iter().fold(store, |it, time| it.with_timeout(time))), owner))
        });
        Ok(Call::new(open, |store| store))
    }
}

#[pymethods]
impl EventStore {
    /// Without `version`, it expects any version, or some event if `must_exist`.
    fn append(
        &self,
        aggregate: String,
        events: Vec<Fields<PyBackedBytes>>,
        version: Option<u64>,
        must_exist: bool,
    ) -> PyResult<Call> {
        let events = events.into_iter().map(event).collect::<Result<Vec<_>>>().or_raise()?;
        let expected =
            version.map_or(if must_exist { Expected::Exists } else { Expected::Any }, Expected::Exact);
        self.0.spawn(async move |store| {
            Ok(store.append(&aggregate, expected, &events).await.map_err(failed)?.version)
        })
    }

    fn read(
        &self,
        aggregate: String,
        backward: bool,
        start: Option<u64>,
        limit: Option<usize>,
    ) -> PyResult<Call> {
        let first =
            start.into_iter().fold(if backward { Read::backward() } else { Read::forward() }, Read::from);
        self.0.spawn(async move |store| {
            let (mut events, mut next, limit) = (Vec::new(), Some(first), limit.unwrap_or(usize::MAX));
            while let Some(read) = next.filter(|_| events.len() < limit) {
                let page =
                    store.read_stream(&aggregate, read.limit(limit - events.len())).await.map_err(failed)?;
                events.extend(page.events.into_iter().map(recorded));
                next = page.next;
            }
            Ok(events)
        })
    }

    fn version(&self, aggregate: String) -> PyResult<Call> {
        self.0.spawn(async move |store| store.stream_version(&aggregate).await.map_err(failed))
    }

    fn load(&self, aggregate: String) -> PyResult<Call> {
        self.0.spawn(async move |store| {
            let loaded = store.load(&aggregate).await.map_err(failed)?;
            let snapshot = loaded.snapshot.map(|it| (it.version, it.payload.to_vec(), it.schema_version));
            Ok((snapshot, Vec::from_iter(loaded.events.into_iter().map(recorded)), loaded.version))
        })
    }

    fn save_snapshot(
        &self,
        aggregate: String,
        version: u64,
        payload: &[u8],
        schema_version: u32,
    ) -> PyResult<Call> {
        let snapshot = Snapshot { version, schema_version, payload: payload.to_vec().into() };
        self.0.spawn(async move |store| store.save_snapshot(&aggregate, &snapshot).await.map_err(failed))
    }

    fn flush(&self) -> PyResult<Call> {
        self.0.spawn(async |store| store.flush().await.map_err(failed))
    }

    fn lag(&self, projection: String) -> PyResult<Call> {
        self.0.spawn(async move |store| store.lag(&projection).await.map_err(failed))
    }

    /// The projection, its events with their fencing tokens, and the call for its end.
    fn subscribe(
        &self,
        name: String,
        member_id: Option<String>,
        parallelism: usize,
        processing_timeout_ms: Option<u64>,
    ) -> PyResult<(Projection, Jobs, Call)> {
        let limit = processing_timeout_ms.map_or(DEFAULT_PROCESSING_TIMEOUT, Duration::from_millis);
        let (store, (asker, jobs)) = (self.0.get()?.clone(), jobs::channel());
        let run = move |shutdown: Shutdown| async move {
            let overdue = Arc::new(OnceLock::new());
            let (noted, stopped) = (overdue.clone(), shutdown.stop.clone());
            let handler = move |event: Projected| {
                let handled = asker.clone().ask((recorded(event.recorded), event.fencing_token.0));
                let (overdue, Shutdown { stop, abandon }) = (noted.clone(), shutdown.clone());
                async move {
                    match tokio::time::timeout(limit, abandon.run_until_cancelled(handled)).await {
                        Ok(Some(reply)) => reply.map(drop),
                        Ok(None) => Err("the handler was stopped".to_owned()),
                        Err(_) => {
                            stop.cancel();
                            let cause = || {
                                format!("an event was not handled within the processing timeout of {limit:?}")
                            };
                            Err(String::clone(overdue.get_or_init(cause)))
                        }
                    }
                }
            };
            let builder = member_id.into_iter().fold(store.subscribe(&name), |it, id| it.member_id(id));
            builder
                .parallelism(parallelism)
                .shutdown_on(stopped.cancelled_owned())
                .run(handler)
                .await
                .map_err(failed)?;
            overdue.get().map_or(Ok(()), |cause| Err(Error::new(Kind::Timeout, cause)))
        };
        let (shutdown, ended) = self.1.run_member(run).or_raise()?;
        Ok((Projection(Handle::new(shutdown)), jobs, Call::done(ended)))
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Projection(Handle<Shutdown>);

#[pymethods]
impl Projection {
    fn stop(&self) -> PyResult<()> {
        self.0.get().map(|it| it.stop.cancel())
    }

    /// Stops for a host that will take no more jobs.
    fn abandon(&self) -> PyResult<()> {
        self.stop()?;
        self.0.get().map(|it| it.abandon.cancel())
    }
}
