//! The client, peeking, and the calls that concern the whole process.

use std::time::Duration;

use pyo3::prelude::*;
use rsc_bindings::options::parse;
use rsc_bindings::{Process, block_on};

use crate::call::Call;
use crate::consumer::Consumer;
use crate::convert::OrRaise;
use crate::event_store::EventStore;
use crate::message::PeekedRecord;
use crate::producer::{NamedProducer, Producer};
use crate::toolkit::Toolkit;

#[pyfunction]
pub(crate) fn connect(options: &str) -> PyResult<Call> {
    Ok(Call::new(rsc_bindings::Client::connect(parse(options).or_raise()?), Client))
}

#[pyfunction]
pub(crate) fn after_fork() {
    Process::current();
}

#[pyfunction]
pub(crate) fn exit(py: Python<'_>) {
    py.detach(|| Process::current().exit());
}

#[pyfunction]
pub(crate) fn metrics() -> String {
    serde_json::to_string(&Process::current().metrics()).expect("samples are plain data")
}

/// Also sets the lowest level that is kept from now on.
#[pyfunction]
pub(crate) fn take_logs(level: u8) -> Vec<(u8, &'static str, String)> {
    let logs = Process::current().logs();
    logs.set_level(level);
    logs.take().into_iter().map(|it| (it.level, it.logger, it.message)).collect()
}

#[pyfunction]
pub(crate) fn wait_for_logs(py: Python<'_>, seconds: u64) {
    let logs = Process::current().logs();
    let _ = py.detach(|| block_on(Duration::from_secs(seconds), |waker| logs.poll(waker)));
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Client(rsc_bindings::Client);

#[pymethods]
impl Client {
    fn producer(&self, options: &str) -> PyResult<Call> {
        Ok(Call::new(self.0.producer(parse(options).or_raise()?), Producer))
    }

    fn named_producer(&self, options: &str) -> PyResult<Call> {
        Ok(Call::new(self.0.named_producer(parse(options).or_raise()?), NamedProducer))
    }

    fn consumer(&self, options: &str) -> PyResult<Call> {
        let options: rsc_bindings::options::ConsumerOptions = parse(options).or_raise()?;
        let batches = options.batches;
        Ok(Call::new(self.0.consumer(options), move |consumer| Consumer { consumer, batches }))
    }

    fn peek(&self, options: &str) -> PyResult<Call> {
        Ok(Call::new(self.0.peek(parse(options).or_raise()?), Peek))
    }

    fn admin(&self, method: &str, arguments: &str) -> Call {
        Call::new(self.0.admin(method, arguments), |json| json)
    }

    fn toolkit(
        &self,
        namespace: String,
        timeout_ms: Option<u64>,
        min_replicas: Option<u32>,
    ) -> PyResult<Toolkit> {
        Toolkit::new(&self.0, namespace, timeout_ms.map(Duration::from_millis), min_replicas).or_raise()
    }

    fn event_store(&self, category: String, timeout_ms: Option<u64>) -> PyResult<Call> {
        EventStore::open(&self.0, category, timeout_ms.map(Duration::from_millis)).or_raise()
    }

    fn close(&self) -> Call {
        Call::done(self.0.close())
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Peek(rsc_bindings::Peek);

#[pymethods]
impl Peek {
    fn next(&self) -> Call {
        Call::new(self.0.next(), |records| Vec::from_iter(records.into_iter().map(PeekedRecord)))
    }
}
