//! Lets a Rust callback of the toolkit or the event store ask Python for its result.
//!
//! Those bound their own callbacks in progress, and with that the queue. A job whose callback was cancelled is never begun.

use std::sync::{Arc, Mutex};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use rsc_bindings::lock;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::call::{Call, Handle, Value};

type Item = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
/// JSON or nothing, or the text of an exception.
type Reply = Result<Option<String>, String>;

/// Rust's end. Python's ends once every clone is dropped.
#[derive(Clone)]
pub(crate) struct Asker(mpsc::UnboundedSender<Job>);

pub(crate) fn channel() -> (Asker, Jobs) {
    let (asker, jobs) = mpsc::unbounded_channel();
    (Asker(asker), Jobs(Handle::new(Arc::new(tokio::sync::Mutex::new(jobs)))))
}

impl Asker {
    pub(crate) async fn ask(self, item: impl Value) -> Reply {
        let ((reply, replied), ended) = (oneshot::channel(), CancellationToken::new());
        let _on_drop = ended.clone().drop_guard();
        let item: Item = Box::new(|py| item.into_py_any(py));
        let (item, reply) = (Mutex::new(Some(item)), Mutex::new(Some(reply)));
        let _ = self.0.send(Job { item, reply, ended: Handle::new(ended) });
        replied.await.unwrap_or_else(|_| Err("the handler was stopped".into()))
    }
}

#[pyclass(frozen, generic, module = "rsc._native")]
pub(crate) struct Jobs(Handle<Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<Job>>>>);

#[pymethods]
impl Jobs {
    fn next(&self) -> PyResult<Call> {
        self.0.inline(async |jobs| Ok(jobs.lock().await.recv().await))
    }
}

#[pyclass(frozen, generic, module = "rsc._native")]
pub(crate) struct Job {
    item: Mutex<Option<Item>>,
    reply: Mutex<Option<oneshot::Sender<Reply>>>,
    ended: Handle<CancellationToken>,
}

impl Job {
    fn send(&self, reply: Reply) {
        lock(&self.reply)
            .take()
            .into_iter()
            .zip([reply])
            .for_each(|(sender, reply)| drop(sender.send(reply)));
    }
}

#[pymethods]
impl Job {
    /// What to work on, or None if nobody waits any more.
    fn begin(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let (is_wanted, item) = (!self.ended.get()?.is_cancelled(), lock(&self.item).take());
        item.filter(|_| is_wanted).map(|item| item(py)).transpose()
    }

    fn finish(&self, json: Option<String>) {
        self.send(Ok(json));
    }

    fn fail(&self, error: &Bound<'_, pyo3::types::PyString>) {
        self.send(Err(error.to_string_lossy().into()));
    }

    /// Completes once nobody waits any more.
    fn ended(&self) -> PyResult<Call> {
        self.ended.inline(async |ended| {
            ended.cancelled().await;
            Ok(true)
        })
    }
}
