//! The toolkit's events, requests, map and cache. Keys are text, and values cross as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use pyo3::prelude::*;
use rsc_bindings::options::parse;
use rsc_bindings::{Error, Kind, Result, lock};
use rsc_toolkit::{AnyEvent, Expiry, RequestError};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::call::{Call, Handle};
use crate::convert::OrRaise;
use crate::jobs::{self, Jobs};

fn failed(error: rsc_toolkit::Error) -> Error {
    use rsc_toolkit::Error::*;
    let kind = match error {
        _ if error.is_retryable() => Kind::Unavailable,
        Config(_) | TooLarge { .. } | Encode { .. } => Kind::Config,
        Lagged(_) | Reset => Kind::DataLoss,
        InDoubt(_) => Kind::OutcomeUnknown,
        _ => Kind::Refused,
    };
    Error::new(kind, error)
}

fn unanswered(error: RequestError) -> Error {
    match error {
        RequestError::NotSent(error) => failed(error),
        RequestError::NoResponders(_) => Error::new(Kind::Unavailable, error),
        RequestError::Timeout(_) => Error::new(Kind::Timeout, error),
        _ => Error::new(Kind::Remote, error),
    }
}

fn value(json: &str) -> PyResult<Value> {
    parse(json).or_raise()
}

fn text(value: rsc_toolkit::Result<Option<impl ToString>>) -> Result<Option<String>> {
    Ok(value.map_err(failed)?.map(|value| value.to_string()))
}

/// The topics that a toolkit has queued events for. They are flushed with the client, or once the toolkit and its topics are
/// dropped. One handle's drop must not flush, as that would take a failure from another handle's `flush`.
struct Queued {
    topics: Arc<std::sync::Mutex<BTreeMap<Arc<str>, rsc_toolkit::Events>>>,
    flushing: CancellationToken,
    _on_drop: DropGuard,
}

impl Queued {
    fn new(client: &rsc_bindings::Client) -> Result<Self> {
        let topics = Arc::new(std::sync::Mutex::new(BTreeMap::<Arc<str>, rsc_toolkit::Events>::new()));
        let left = topics.clone();
        let flushing = client.flush_later(async move {
            let (topics, mut result) = (std::mem::take(&mut *lock(&left)), Ok(()));
            for events in topics.into_values() {
                result = result.and(events.flush().await);
            }
            result.map_err(failed)
        })?;
        Ok(Self { topics, _on_drop: flushing.clone().drop_guard(), flushing })
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Toolkit(Handle<rsc_toolkit::Toolkit>, Handle<Arc<Queued>>);

impl Toolkit {
    pub(crate) fn new(
        client: &rsc_bindings::Client,
        namespace: String,
        timeout: Option<Duration>,
        min_replicas: Option<u32>,
    ) -> Result<Self> {
        let _entered = client.process().runtime()?.enter();
        let builder =
            timeout.into_iter().fold(rsc_toolkit::Toolkit::builder(namespace), |it, time| it.timeout(time));
        let builder = min_replicas.into_iter().fold(builder, |it, count| it.min_replicas(count));
        let toolkit = builder.with_client(&client.sdk()?).map_err(failed)?;
        Ok(Self(Handle::new(toolkit), Handle::new(Arc::new(Queued::new(client)?))))
    }
}

#[pymethods]
impl Toolkit {
    fn events(&self, topic: String) -> PyResult<Call> {
        let queued = self.1.get()?.clone();
        self.0.spawn(async move |toolkit| {
            let events = toolkit.events(&topic).await.map_err(failed)?;
            Ok(Events(Handle::new(events), Handle::new((topic.into(), queued))))
        })
    }

    fn requests(&self, name: String) -> PyResult<Call> {
        self.0.spawn(async move |toolkit| {
            Ok(Requests(Handle::new(toolkit.requests(&name).await.map_err(failed)?)))
        })
    }

    fn map(&self, name: String) -> PyResult<Call> {
        self.0.spawn(async move |toolkit| {
            let map = toolkit.map(&name).await.map_err(failed)?;
            Ok(Map(Handle::new(Arc::new(OpenMap { map, toolkit, name, counters: OnceCell::new() }))))
        })
    }

    fn cache(&self, name: String, ttl_ms: u64, idle_ms: Option<u64>, near: Option<usize>) -> PyResult<Call> {
        let ttl = Duration::from_millis(ttl_ms);
        let expiry =
            idle_ms.map_or(Expiry::fixed(ttl), |idle| Expiry::sliding(Duration::from_millis(idle), ttl));
        self.0.spawn(async move |toolkit| {
            let builder = near.into_iter().fold(toolkit.cache(&name, expiry), |it, bytes| it.near(bytes));
            Ok(Cache(Handle::new(builder.await.map_err(failed)?)))
        })
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Events(Handle<rsc_toolkit::Events>, Handle<(Arc<str>, Arc<Queued>)>);

#[pymethods]
impl Events {
    fn publish(&self, name: String, json: String) -> PyResult<Call> {
        self.0.inline(async move |events| events.publish_json(&name, json.as_bytes()).await.map_err(failed))
    }

    fn enqueue(&self, name: String, json: String) -> PyResult<Call> {
        let (topic, queued) = self.1.get()?.clone();
        self.0.inline(async move |events| {
            lock(&queued.topics).entry(topic).or_insert_with(|| events.clone());
            events.enqueue_json(&name, json.as_bytes()).await.map_err(failed)?;
            // Once the client is closed, nothing else would wait for it.
            if queued.flushing.is_cancelled() { events.flush().await.map_err(failed) } else { Ok(()) }
        })
    }

    fn flush(&self) -> PyResult<Call> {
        self.0.inline(async |events| events.flush().await.map_err(failed))
    }

    fn subscribe(&self, skip_own: bool) -> PyResult<Call> {
        self.0.spawn(async move |events| {
            let all = events.subscribe_all().await.map_err(failed)?;
            Ok(Subscription(Handle::new(Arc::new(Mutex::new(if skip_own { all.skip_own() } else { all })))))
        })
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Subscription(Handle<Arc<Mutex<rsc_toolkit::Subscription<AnyEvent>>>>);

#[pymethods]
impl Subscription {
    /// The name, the JSON, the sequence, the time in seconds, and whether it is this toolkit's own.
    fn next(&self) -> PyResult<Call> {
        self.0.inline(async |subscription| {
            let it = subscription.lock().await.recv().await.map_err(failed)?;
            let time = it.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            Ok((it.name().to_owned(), it.json().to_vec(), it.sequence, time, it.is_own()))
        })
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Requests(Handle<rsc_toolkit::Requests<Value, Value>>);

impl Requests {
    fn within(&self, timeout_ms: Option<u64>) -> PyResult<rsc_toolkit::Requests<Value, Value>> {
        let requests = self.0.get()?;
        Ok(timeout_ms.map_or_else(|| requests.clone(), |time| requests.timeout(Duration::from_millis(time))))
    }
}

#[pymethods]
impl Requests {
    fn ask(&self, json: &str, everyone: bool, timeout_ms: Option<u64>) -> PyResult<Call> {
        let (requests, request) = (self.within(timeout_ms)?, value(json)?);
        self.0.spawn(async move |_| {
            let answer = if everyone { requests.first(&request).await } else { requests.one(&request).await };
            Ok(answer.map_err(unanswered)?.to_string())
        })
    }

    /// The answers, the failures, and how many were silent.
    fn gather(&self, json: &str, timeout_ms: Option<u64>) -> PyResult<Call> {
        let (requests, request) = (self.within(timeout_ms)?, value(json)?);
        self.0.spawn(async move |_| {
            let all = requests.gather(&request).await.map_err(unanswered)?;
            let answers = Vec::from_iter(all.answers.iter().map(|(_, it)| it.to_string()));
            Ok((answers, Vec::from_iter(all.failures.iter().map(|(_, it)| it.to_string())), all.silent))
        })
    }

    /// The requests, and a call that withdraws the responder when it is waited for or cancelled.
    fn serve(&self, concurrency: usize) -> PyResult<Call> {
        let (asker, jobs) = jobs::channel();
        let handler = move |request: Value| {
            let answer = asker.clone().ask(request.to_string());
            async { parse::<Value>(&answer.await?.unwrap_or_default()).map_err(|error| error.message) }
        };
        self.0.spawn(async move |requests| {
            let service = requests.concurrency(concurrency).serve(handler).await.map_err(failed)?;
            let stop = rsc_bindings::Call::inline(rsc_bindings::Process::current(), async {
                service.stop().await;
                Ok(())
            });
            Ok((jobs, Call::done(stop)))
        })
    }
}

struct OpenMap {
    map: rsc_toolkit::Map<String, Value>,
    toolkit: rsc_toolkit::Toolkit,
    name: String,
    /// The same map as integers, which alone have `incr`.
    counters: OnceCell<rsc_toolkit::Map<String, i64>>,
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Map(Handle<Arc<OpenMap>>);

#[pymethods]
impl Map {
    fn get(&self, key: &str) -> PyResult<Option<String>> {
        text(self.0.get()?.map.get(key)).or_raise()
    }

    fn len(&self) -> PyResult<usize> {
        Ok(self.0.get()?.map.len())
    }

    fn snapshot(&self) -> PyResult<Vec<(String, String)>> {
        let entries = self.0.get()?.map.snapshot().map_err(failed).or_raise()?;
        Ok(entries.into_iter().map(|(key, value)| (key, value.to_string())).collect())
    }

    fn insert(&self, key: String, json: &str) -> PyResult<Call> {
        let value = value(json)?;
        self.0.inline(async |it| it.map.insert(key, value).await.map_err(failed))
    }

    fn remove(&self, key: String) -> PyResult<Call> {
        self.0.inline(async move |it| text(it.map.remove(&key).await))
    }

    fn compare_and_set(&self, key: String, expected: Option<&str>, new: Option<&str>) -> PyResult<Call> {
        let (expected, new) = (expected.map(value).transpose()?, new.map(value).transpose()?);
        self.0.inline(async move |it| {
            it.map.compare_and_set(key, expected.as_ref(), new.as_ref()).await.map_err(failed)
        })
    }

    fn incr(&self, key: String, by: i64) -> PyResult<Call> {
        self.0.spawn(async move |it| {
            let counters = it
                .counters
                .get_or_try_init(|| it.toolkit.map(&it.name).into_future())
                .await
                .map_err(failed)?;
            let sum = counters.incr(key, by).await.map_err(failed)?;
            // The sum is stored, so a failure to catch up must not look like a failure to add.
            let _ = it.map.sync().await;
            Ok(sum)
        })
    }

    fn clear(&self) -> PyResult<Call> {
        self.0.inline(async |it| it.map.clear().await.map_err(failed))
    }

    fn sync(&self) -> PyResult<Call> {
        self.0.inline(async |it| it.map.sync().await.map_err(failed))
    }

    fn changes(&self, from_start: bool) -> PyResult<Changes> {
        let map = &self.0.get()?.map;
        Ok(Changes(Handle::new(Arc::new(Mutex::new(if from_start { map.watch() } else { map.changes() })))))
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Changes(Handle<Arc<Mutex<rsc_toolkit::Changes<String, Value>>>>);

#[pymethods]
impl Changes {
    /// The key, the value before and the value now.
    fn next(&self) -> PyResult<Call> {
        self.0.inline(async |changes| {
            let change = changes.lock().await.recv().await.map_err(failed)?;
            Ok((change.key.clone(), text(change.old_value())?, text(change.new_value())?))
        })
    }
}

/// Lets `get_or_load` fail with the toolkit's errors and with the loader's.
struct LoadError(Error);

impl From<rsc_toolkit::Error> for LoadError {
    fn from(error: rsc_toolkit::Error) -> Self {
        Self(failed(error))
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Cache(Handle<rsc_toolkit::Cache<String, Value>>);

#[pymethods]
impl Cache {
    fn get(&self, key: String) -> PyResult<Call> {
        self.0.inline(async move |cache| text(cache.get(&key).await))
    }

    /// A job if this caller is to load, and the call for the value.
    fn get_or_load(&self, key: String) -> PyResult<(Jobs, Call)> {
        let (asker, jobs) = jobs::channel();
        let load = async || {
            let json = asker.ask(true).await.map_err(|cause| LoadError(Error::new(Kind::Remote, cause)))?;
            json.map(|json| parse::<Value>(&json)).transpose().map_err(LoadError)
        };
        let call = self.0.spawn(async move |cache| {
            Ok(cache.get_or_load(&key, load).await.map_err(|error| error.0)?.map(|value| value.to_string()))
        });
        Ok((jobs, call?))
    }

    fn put(&self, key: String, json: &str, ttl_ms: Option<u64>) -> PyResult<Call> {
        let value = value(json)?;
        self.0.inline(async move |cache| match ttl_ms {
            Some(ttl) => cache.put_for(&key, &value, Duration::from_millis(ttl)).await.map_err(failed),
            None => cache.put(&key, &value).await.map_err(failed),
        })
    }

    fn invalidate(&self, key: String) -> PyResult<Call> {
        self.0.inline(async move |cache| cache.invalidate(&key).await.map_err(failed))
    }

    fn clear(&self) -> PyResult<Call> {
        self.0.inline(async |cache| cache.clear().await.map_err(failed))
    }
}
