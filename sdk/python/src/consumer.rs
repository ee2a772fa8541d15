//! Taking records and events. A `poll_*` method returns `...` if its token will ring, and each gives None at the consumer's end.

use std::sync::Mutex;
use std::task::Poll;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use rsc_bindings::{Answer, GrantChange, Next, Process, lock};

use crate::call::{Bell, Call, wait};
use crate::convert::{self, OrRaise};
use crate::message::{AsyncDelivery, BaseDelivery, Delivery, Lease, Message};

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Consumer {
    pub(crate) consumer: rsc_bindings::Consumer,
    pub(crate) batches: bool,
}

#[pymethods]
impl Consumer {
    fn worker(&self, takes_events: bool) -> PyResult<Worker> {
        let (process, worker) = (self.consumer.process(), self.consumer.worker(takes_events).or_raise()?);
        Ok(Worker { id: worker.id(), process, worker: Some(worker), batches: self.batches })
    }

    fn next_event(&self, py: Python<'_>) -> PyResult<Option<Event>> {
        Ok(wait(py, None, |waker| self.consumer.poll_event(waker))?.flatten().map(Event::from))
    }

    fn poll_event(&self, py: Python<'_>, bell: &Bell, token: u64) -> PyResult<Py<PyAny>> {
        match self.consumer.poll_event(&bell.waker(token)) {
            Poll::Ready(event) => event.or_raise()?.map(Event::from).into_py_any(py),
            Poll::Pending => Ok(py.Ellipsis()),
        }
    }

    fn lost_workers(&self) -> PyResult<Vec<u64>> {
        self.consumer.lost_workers().or_raise()
    }

    fn give_back(&self) {
        self.consumer.give_back();
    }

    fn stop(&self) {
        self.consumer.stop();
    }

    fn abandon(&self) {
        self.consumer.abandon();
    }

    fn ended(&self) -> Call {
        Call::done(self.consumer.ended())
    }
}

/// Only one thread or task uses it. Asking for the next records acknowledges those in hand.
#[pyclass(module = "rsc._native")]
pub(crate) struct Worker {
    #[pyo3(get)]
    id: u64,
    process: &'static Process,
    /// `None` once it is closed, or has become a delivery.
    worker: Option<rsc_bindings::Worker>,
    batches: bool,
}

impl Worker {
    fn open(&mut self) -> &mut rsc_bindings::Worker {
        self.worker.as_mut().expect("the package uses no closed worker")
    }

    fn item(&mut self, py: Python<'_>, next: Next) -> PyResult<Py<PyAny>> {
        let (process, batches) = (self.process, self.batches);
        let mut messages = self.open().records().drain(..).map(|message| Message::new(process, message));
        match next {
            Next::Records if batches => PyList::new(py, messages)?.into_py_any(py),
            Next::Records => messages.next().into_py_any(py),
            Next::Event(event) => Event::from(event).into_py_any(py),
            Next::Ended => Ok(py.None()),
        }
    }

    fn wait(&mut self, py: Python<'_>, timeout: Option<Duration>) -> PyResult<Next> {
        let worker = self.open();
        wait(py, timeout, |waker| worker.poll_next(waker))?.ok_or_else(|| PyTimeoutError::new_err(()))
    }

    fn delivery(&mut self) -> PyClassInitializer<BaseDelivery> {
        BaseDelivery::new(self.process, self.worker.take().expect("the package uses no closed worker"))
    }
}

#[pymethods]
impl Worker {
    /// Acknowledges the records in hand. Returns their shard's next ones, or None if it is time to ask again.
    fn advance(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        if self.open().advance(Ok(())).or_raise()? { self.item(py, Next::Records) } else { Ok(py.None()) }
    }

    fn fail(&mut self, error: &Bound<'_, pyo3::types::PyString>) -> PyResult<()> {
        self.open().settle(Err(&error.to_string_lossy())).or_raise()
    }

    fn next(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let next = self.wait(py, None)?;
        self.item(py, next)
    }

    fn poll(&mut self, py: Python<'_>, bell: &Bell, token: u64) -> PyResult<Py<PyAny>> {
        match self.open().poll_next(&bell.waker(token)) {
            Poll::Ready(next) => self.item(py, next.or_raise()?),
            Poll::Pending => Ok(py.Ellipsis()),
        }
    }

    fn next_delivery(&mut self, py: Python<'_>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Py<PyAny>> {
        match self.wait(py, timeout.map(convert::duration).transpose()?)? {
            Next::Records => Py::new(py, self.delivery().add_subclass(Delivery)).map(Py::into_any),
            next => self.item(py, next),
        }
    }

    fn poll_delivery(&mut self, py: Python<'_>, bell: &Bell, token: u64) -> PyResult<Py<PyAny>> {
        match self.open().poll_next(&bell.waker(token)) {
            Poll::Ready(Ok(Next::Records)) => {
                Py::new(py, self.delivery().add_subclass(AsyncDelivery)).map(Py::into_any)
            }
            Poll::Ready(next) => self.item(py, next.or_raise()?),
            Poll::Pending => Ok(py.Ellipsis()),
        }
    }

    /// Fails the records in hand, if any.
    fn close(&mut self) {
        self.worker = None;
    }
}

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Event {
    /// The name of the option that holds its callback.
    #[pyo3(get)]
    callback: &'static str,
    /// What was lost, for `on_data_loss`.
    #[pyo3(get)]
    report: Option<String>,
    lease: rsc::ShardLease,
    answer: Mutex<Option<Answer>>,
}

impl From<rsc_bindings::Event> for Event {
    fn from(event: rsc_bindings::Event) -> Self {
        let (callback, report, lease, answer) = match event {
            rsc_bindings::Event::Grant(change, lease, answer) => {
                let callback = match change {
                    GrantChange::Assigned => "on_assigned",
                    GrantChange::Revoked => "on_revoked",
                    GrantChange::Lost => "on_lost",
                };
                (callback, None, lease, Some(answer))
            }
            rsc_bindings::Event::DataLoss(loss) => ("on_data_loss", Some(loss.to_string()), loss.lease, None),
        };
        Self { callback, report, lease, answer: Mutex::new(answer) }
    }
}

#[pymethods]
impl Event {
    #[getter]
    fn lease(&self) -> Lease {
        Lease(self.lease.clone())
    }

    fn answer(&self, succeeded: bool) {
        lock(&self.answer).take().into_iter().for_each(|answer| answer.send(succeeded));
    }
}
