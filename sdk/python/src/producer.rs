//! Sending records.

use std::sync::Mutex;
use std::task::{Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::Shared;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyMapping;
use rsc_bindings::{Local, Process, lock};

use crate::call::Call;
use crate::convert::{OrRaise, record};

/// Whether a producer may send this record.
#[pyfunction]
pub(crate) fn is_valid(
    key: &Bound<'_, PyAny>,
    payload: &Bound<'_, PyAny>,
    fields: Option<&Bound<'_, PyMapping>>,
) -> PyResult<bool> {
    Ok(record(key, payload, fields)?.validate().is_ok())
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Producer(pub(crate) rsc_bindings::Producer);

#[pymethods]
impl Producer {
    /// A `Pending`, or a `Call` for one if the buffer is full.
    fn enqueue(
        &self,
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        fields: Option<&Bound<'_, PyMapping>>,
    ) -> PyResult<Py<PyAny>> {
        let (process, mut call) = (self.0.process(), self.0.enqueue(record(key, payload, fields)?));
        match call.poll(Waker::noop()) {
            Poll::Ready(pending) => Pending::new(process, pending.or_raise()?).into_py_any(key.py()),
            Poll::Pending => {
                Call::new(call, move |pending| Pending::new(process, pending)).into_py_any(key.py())
            }
        }
    }

    fn send(
        &self,
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        fields: Option<&Bound<'_, PyMapping>>,
    ) -> PyResult<Call> {
        Ok(Call::new(self.0.send(record(key, payload, fields)?), Receipt))
    }

    fn flush(&self) -> Call {
        Call::done(self.0.flush())
    }

    fn close(&self) -> Call {
        Call::done(self.0.close())
    }

    fn next_loss(&self) -> Call {
        Call::new(self.0.next_loss(), |loss| loss.map(|loss| (loss.shard.0, loss.to_string())))
    }

    fn shard_count(&self) -> PyResult<u32> {
        self.0.shard_count().or_raise()
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct NamedProducer(pub(crate) rsc_bindings::NamedProducer);

#[pymethods]
impl NamedProducer {
    /// A `Call` if the buffer is full.
    fn enqueue(
        &self,
        number: u64,
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        fields: Option<&Bound<'_, PyMapping>>,
    ) -> PyResult<Option<Call>> {
        let mut call = self.0.enqueue(number, record(key, payload, fields)?);
        match call.poll(Waker::noop()) {
            Poll::Ready(result) => result.or_raise().map(|()| None),
            Poll::Pending => Ok(Some(Call::done(call))),
        }
    }

    fn flush(&self) -> Call {
        Call::done(self.0.flush())
    }

    fn close(&self) -> Call {
        Call::done(self.0.close())
    }

    fn abandon(&self) {
        self.0.abandon();
    }

    fn stored_through(&self) -> PyResult<u64> {
        self.0.stored_through().or_raise()
    }

    fn skipped(&self) -> PyResult<u64> {
        self.0.skipped().or_raise()
    }
}

/// Where a record is stored.
#[pyclass(frozen, eq, module = "rsc")]
#[derive(PartialEq)]
pub(crate) struct Receipt(rsc::Receipt);

#[pymethods]
impl Receipt {
    /// Its shard.
    #[getter]
    fn shard(&self) -> u32 {
        self.0.shard.0
    }

    /// Its id in that shard.
    #[getter]
    fn id(&self) -> String {
        self.0.id.to_string()
    }

    /// The generation of the stream that it belongs to.
    #[getter]
    fn generation(&self) -> u64 {
        self.0.generation.0
    }

    fn __repr__(&self) -> String {
        format!("Receipt(shard={}, id='{}')", self.0.shard, self.0.id)
    }
}

/// The outcome of an enqueued record. Call `result()` or await it, or leave it to the next flush to report a failure.
#[pyclass(frozen, module = "rsc")]
pub(crate) struct Pending(Local<Mutex<Outcome>>);

/// Most outcomes are never asked for, so they are shared only once one is.
struct Outcome {
    unasked: Option<rsc::Pending>,
    asked: Option<Shared<rsc::Pending>>,
}

impl Pending {
    fn new(process: &'static Process, pending: rsc::Pending) -> Self {
        Self(Local::new(process, Mutex::new(Outcome { unasked: Some(pending), asked: None })))
    }

    fn call(&self) -> PyResult<Call> {
        let Outcome { unasked, asked } = &mut *lock(self.0.get().or_raise()?);
        let outcome =
            asked.get_or_insert_with(|| unasked.take().expect("it is one or the other").shared()).clone();
        Ok(Call::new(rsc_bindings::Call::inline(self.0.process(), async { Ok(outcome.await?) }), Receipt))
    }
}

#[pymethods]
impl Pending {
    /// Blocks until the record is stored, or raises `SendError`. After `timeout` it raises `TimeoutError`, and the send goes on.
    #[pyo3(signature = (timeout=None))]
    fn result(&self, py: Python<'_>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Py<PyAny>> {
        self.call()?.wait(py, timeout)
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::message::awaitable(py, self.call()?)?.call_method0("__await__")
    }
}
