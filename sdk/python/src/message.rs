//! The values that a handler gets. Each attribute becomes a Python object only when it is read.

use std::sync::Mutex;

use futures_util::FutureExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyMapping};
use rsc_bindings::{Error, Kind, Local, Process, lock};

use crate::call::Call;
use crate::convert::{self, OrRaise};

/// A coroutine for the result of `call`.
pub(crate) fn awaitable(py: Python<'_>, call: Call) -> PyResult<Bound<'_, PyAny>> {
    static FINISH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    FINISH.import(py, "rsc._waiting", "finish")?.call1((call,))
}

fn json<'py>(
    py: Python<'py>,
    payload: &[u8],
    model: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    static DECODE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    DECODE.import(py, "rsc._json", "decode")?.call1((PyBytes::new(py, payload), model))
}

/// One member's grant of one shard, or of some of its keys.
#[pyclass(frozen, eq, hash, module = "rsc")]
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Lease(pub(crate) rsc::ShardLease);

#[pymethods]
impl Lease {
    /// Who holds it.
    #[getter]
    fn member(&self) -> &str {
        self.0.member.as_str()
    }

    /// The shard.
    #[getter]
    fn shard(&self) -> u32 {
        self.0.shard.0
    }

    /// The first and the last of its key hashes, of 0 to 65535. Only members of a group ordered by key get less than all.
    #[getter]
    fn keys(&self) -> (u16, u16) {
        (self.0.keys.first(), self.0.keys.last())
    }

    /// The generation of the stream that it is for. After a reshard every shard is granted anew.
    #[getter]
    fn generation(&self) -> u64 {
        self.0.generation.0
    }

    /// See `Message.fencing_token`.
    #[getter]
    fn fencing_token(&self) -> u64 {
        self.0.fencing_token.0
    }

    fn __repr__(&self) -> String {
        format!(
            "Lease(shard={}, keys={:?}, fencing_token={})",
            self.shard(),
            self.keys(),
            self.fencing_token()
        )
    }
}

/// A record, and where it came from.
#[pyclass(frozen, subclass, module = "rsc")]
pub(crate) struct Message {
    process: &'static Process,
    pub(crate) message: rsc::Message,
}

impl Message {
    pub(crate) fn new(process: &'static Process, message: rsc::Message) -> Self {
        Self { process, message }
    }

    /// For what reaches its reader, which a forked child must not.
    fn live(&self) -> PyResult<&rsc::Message> {
        self.process.check().map(|()| &self.message).or_raise()
    }
}

#[pymethods]
impl Message {
    /// The key that it was sent with, or None.
    #[getter]
    fn key<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyBytes>> {
        self.message.key().map(|key| PyBytes::new(py, key))
    }

    /// The field `payload`, or no bytes if it has none.
    #[getter]
    fn payload<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.message.payload())
    }

    /// Every field by its name, `payload` too.
    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        convert::fields(py, self.message.record())
    }

    /// The stream that holds it.
    #[getter]
    fn stream(&self) -> &str {
        self.message.stream().as_str()
    }

    /// The shard that it was stored in.
    #[getter]
    fn shard(&self) -> u32 {
        self.message.shard().0
    }

    /// Its id within that shard. The two together identify a record.
    #[getter]
    fn id(&self) -> String {
        self.message.id().to_string()
    }

    /// Text that rises from each record of a key to the next, also through reshards, and is the same on every delivery.
    /// Store it beside a key's result, and skip a record whose sequence is not above that.
    #[getter]
    fn sequence(&self) -> String {
        self.message.sequence().to_string()
    }

    /// How often it was delivered, from 1.
    #[getter]
    fn attempt(&self) -> u32 {
        self.message.attempt()
    }

    /// A number that rises whenever its key gets a new owner. A store that refuses a lower token than it has seen for a key is
    /// safe from a deposed owner's late write.
    #[getter]
    fn fencing_token(&self) -> u64 {
        self.message.fencing_token().0
    }

    /// The grant that it was read under.
    #[getter]
    fn lease(&self) -> Lease {
        Lease(self.message.lease().clone())
    }

    /// Whether this member is giving up the record's shard, or has lost it. A long handler can then raise early: that counts
    /// toward no attempt limit, and the next owner gets the record.
    #[getter]
    fn revoked(&self) -> PyResult<bool> {
        Ok(self.live()?.revoked().now_or_never().is_some())
    }

    /// The payload, parsed as JSON, and validated into `model` if one is given. Raises `PayloadError`.
    #[pyo3(signature = (model=None))]
    fn json<'py>(&self, py: Python<'py>, model: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        json(py, self.message.payload(), model)
    }

    /// Emits a record to one of the consumer's `outputs`. If the handler succeeds, all that it emitted is committed together with
    /// its acknowledgement, and then stored exactly once. Otherwise all of it is dropped.
    #[pyo3(signature = (stream, key, payload, *, fields=None))]
    fn emit<'py>(
        this: &Bound<'py, Self>,
        stream: &str,
        key: &Bound<'py, PyAny>,
        payload: &Bound<'py, PyAny>,
        mut fields: Option<Bound<'py, PyMapping>>,
    ) -> PyResult<()> {
        static TRACING: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
        let py = key.py();
        let tracing = TRACING.get_or_try_init(py, || py.import("rsc._tracing").map(Bound::unbind))?;
        let tracer = tracing.bind(py).getattr(pyo3::intern!(py, "tracer"))?;
        if !tracer.is_none() {
            let stamped = tracer.call_method1("stamp", (stream, key, payload, fields, this))?;
            fields = (!stamped.is_none()).then(|| stamped.cast_into()).transpose()?;
        }
        let record = convert::record(key, payload, fields.as_ref())?;
        this.get().live()?.emit_record(stream, record).map_err(Error::from).or_raise()
    }

    /// Gives the record up: once the handler returns, it becomes a dead letter with `reason` as its error.
    fn dead_letter(&self, reason: &Bound<'_, PyAny>) -> PyResult<()> {
        self.live()?.dead_letter(reason.str()?.to_string_lossy());
        Ok(())
    }

    /// Once the handler returns, the record comes again after `delay`, and no later record of its key comes before.
    fn retry_after(&self, delay: &Bound<'_, PyAny>) -> PyResult<()> {
        self.live()?.retry_after(convert::duration(delay)?);
        Ok(())
    }

    // Without the key and the payload, which may be secret.
    fn __repr__(&self) -> String {
        format!(
            "Message(stream='{}', shard={}, id='{}', attempt={})",
            self.stream(),
            self.shard(),
            self.id(),
            self.attempt()
        )
    }
}

/// A message that waits to be settled, by exactly one of `ack`, `commit`, `retry`, `retry_after` and `dead_letter`.
#[pyclass(frozen, subclass, extends = Message, module = "rsc._native")]
pub(crate) struct BaseDelivery(Local<Mutex<Option<rsc_bindings::Worker>>>);

impl BaseDelivery {
    pub(crate) fn new(
        process: &'static Process,
        mut worker: rsc_bindings::Worker,
    ) -> PyClassInitializer<Self> {
        let message = Message::new(process, worker.records().pop().expect("the worker has a record"));
        PyClassInitializer::from(message).add_subclass(Self(Local::new(process, Mutex::new(Some(worker)))))
    }

    fn take(&self) -> PyResult<rsc_bindings::Worker> {
        let worker = lock(self.0.get().or_raise()?).take();
        worker.ok_or_else(|| Error::new(Kind::Closed, "the delivery is already settled")).or_raise()
    }

    fn commit(&self) -> PyResult<Call> {
        self.take()?.commit().or_raise().map(Call::done)
    }
}

#[pymethods]
impl BaseDelivery {
    /// Acknowledges the record. That is committed in the background, with others.
    fn ack(&self) -> PyResult<()> {
        self.take()?.settle(Ok(())).or_raise()
    }

    /// Says that the record failed. It comes again after a pause, before any later record of its key.
    fn retry(&self, error: &Bound<'_, PyAny>) -> PyResult<()> {
        let error = error.str()?;
        self.take()?.settle(Err(&error.to_string_lossy())).or_raise()
    }

    /// Has the record come again after `delay`, which is no failure.
    fn retry_after(this: &Bound<'_, Self>, delay: &Bound<'_, PyAny>) -> PyResult<()> {
        let (delay, mut worker) = (convert::duration(delay)?, this.get().take()?);
        this.as_super().get().message.retry_after(delay);
        worker.settle(Ok(())).or_raise()
    }

    /// Gives the record up. It becomes a dead letter in the background, and only then does its key go on.
    fn dead_letter(this: &Bound<'_, Self>, reason: &Bound<'_, PyAny>) -> PyResult<()> {
        let (reason, mut worker) = (reason.str()?, this.get().take()?);
        this.as_super().get().message.dead_letter(reason.to_string_lossy());
        worker.settle(Ok(())).or_raise()
    }
}

/// A message from iterating over a `Consumer`.
#[pyclass(frozen, extends = BaseDelivery, module = "rsc")]
pub(crate) struct Delivery;

#[pymethods]
impl Delivery {
    /// Acknowledges the record, and blocks until Redis has that, for which every earlier record of the shard must be
    /// acknowledged too. Raises `NotCommittedError` if the shard is lost first.
    fn commit(this: &Bound<'_, Self>) -> PyResult<()> {
        this.as_super().get().commit()?.wait(this.py(), None).map(drop)
    }
}

/// A message from iterating over an `AsyncConsumer`.
#[pyclass(frozen, extends = BaseDelivery, module = "rsc")]
pub(crate) struct AsyncDelivery;

#[pymethods]
impl AsyncDelivery {
    /// As `Delivery.commit`, awaited.
    fn commit<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        awaitable(this.py(), this.as_super().get().commit()?)
    }
}

/// A record that was read without a group. Its attributes are those of a `Message`.
#[pyclass(frozen, module = "rsc")]
pub(crate) struct PeekedRecord(pub(crate) rsc::PeekedRecord);

#[pymethods]
impl PeekedRecord {
    #[getter]
    fn key<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyBytes>> {
        self.0.key().map(|key| PyBytes::new(py, key))
    }

    #[getter]
    fn payload<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.0.payload())
    }

    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        convert::fields(py, &self.0.record)
    }

    #[getter]
    fn shard(&self) -> u32 {
        self.0.shard.0
    }

    #[getter]
    fn id(&self) -> String {
        self.0.id.to_string()
    }

    #[pyo3(signature = (model=None))]
    fn json<'py>(&self, py: Python<'py>, model: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        json(py, self.0.payload(), model)
    }

    fn __repr__(&self) -> String {
        format!("PeekedRecord(shard={}, id='{}')", self.shard(), self.id())
    }
}
