//! The two ways to wait for Rust: a thread blocks, and an event loop listens to a [`Bell`].

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use rsc_bindings::{Error, Kind, Local, Process, Result, block_on, lock};

use crate::convert::{self, OrRaise};
use crate::limits::{IDLE_INTERVAL, SIGNAL_INTERVAL};

/// Polls until there is a result or `timeout` has passed, and lets other threads and signal handlers run meanwhile.
pub(crate) fn wait<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    mut poll: impl FnMut(&Waker) -> Poll<Result<T>> + Send,
) -> PyResult<Option<T>> {
    let mut result = block_on(Duration::ZERO, &mut poll);
    let (mut started, mut interval) = (None, None);
    loop {
        if let Poll::Ready(result) = result {
            return result.or_raise().map(Some);
        }
        let waited = started.get_or_insert_with(Instant::now).elapsed();
        let left = timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
        if left.is_zero() {
            return Ok(None);
        }
        py.check_signals()?;
        if interval.is_none() && waited >= SIGNAL_INTERVAL {
            interval = Some(if is_main_thread(py)? { SIGNAL_INTERVAL } else { IDLE_INTERVAL });
        }
        result = py.detach(|| block_on(left.min(interval.unwrap_or(SIGNAL_INTERVAL)), &mut poll));
    }
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = py.import("threading")?;
    threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)
}

/// Wakes an event loop through a socket, once for all that has happened since it last looked.
#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Bell(Arc<Rings>, UnixStream);

struct Rings(Mutex<Vec<u64>>, UnixStream);

struct Ringer(Arc<Rings>, u64);

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        let mut tokens = lock(&self.0.0);
        tokens.push(self.1);
        let is_first = tokens.len() == 1;
        drop(tokens);
        if is_first {
            // It fails only if the socket is full or the loop is gone, and either way nobody needs waking.
            let _ = (&self.0.1).write(&[0]);
        }
    }
}

impl Bell {
    pub(crate) fn waker(&self, token: u64) -> Waker {
        Arc::new(Ringer(self.0.clone(), token)).into()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (writer, reader) = UnixStream::pair()?;
        writer.set_nonblocking(true)?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(Rings(Mutex::default(), writer)), reader))
    }

    fn fileno(&self) -> RawFd {
        self.1.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        let _ = (&self.1).read(&mut [0; 64]);
        std::mem::take(&mut lock(&self.0.0))
    }
}

type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// What can be the result of a [`Call`].
pub(crate) trait Value: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Value for T {}

#[pyclass(frozen, generic, module = "rsc._native")]
pub(crate) struct Call(Mutex<Option<rsc_bindings::Call<Output>>>);

impl Call {
    pub(crate) fn new<T: Send + 'static, U: Value>(
        call: rsc_bindings::Call<T>,
        convert: impl FnOnce(T) -> U + Send + 'static,
    ) -> Self {
        let output = |value| -> Output { Box::new(move |py| convert(value).into_py_any(py)) };
        Self(Mutex::new(Some(call.map(output))))
    }

    pub(crate) fn done(call: rsc_bindings::Call<()>) -> Self {
        Self::new(call, |()| None::<bool>)
    }

    fn poll_with(&self, waker: &Waker) -> Poll<Result<Output>> {
        lock(&self.0).as_mut().ok_or_else(|| Error::new(Kind::Closed, "the call was cancelled"))?.poll(waker)
    }
}

#[pymethods]
impl Call {
    /// However it ends, even by a signal handler's exception, the work has ended or is cancelled.
    #[pyo3(signature = (timeout=None))]
    pub(crate) fn wait(&self, py: Python<'_>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Py<PyAny>> {
        let output = wait(py, timeout.map(convert::duration).transpose()?, |waker| self.poll_with(waker));
        self.cancel();
        output?.ok_or_else(|| PyTimeoutError::new_err("no result within the timeout"))?(py)
    }

    /// The result, or `...` if `token` will ring.
    fn poll(&self, py: Python<'_>, bell: &Bell, token: u64) -> PyResult<Py<PyAny>> {
        match self.poll_with(&bell.waker(token)) {
            Poll::Ready(output) => output.or_raise()?(py),
            Poll::Pending => Ok(py.Ellipsis()),
        }
    }

    fn cancel(&self) {
        let call = lock(&self.0).take();
        drop(call);
    }
}

/// A handle of the toolkit or the event store. Some start a task when they are dropped, so that happens within the runtime.
pub(crate) struct Handle<T>(Option<Local<T>>);

impl<T: Clone + Send + 'static> Handle<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(Local::new(Process::current(), value)))
    }

    fn local(&self) -> &Local<T> {
        self.0.as_ref().expect("it is not being dropped")
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        self.local().get().or_raise()
    }

    /// Work that runs only while Python waits for it.
    pub(crate) fn inline<U: Value, F>(&self, work: impl FnOnce(T) -> F) -> PyResult<Call>
    where
        F: Future<Output = Result<U>> + Send + 'static,
    {
        Ok(Call::new(rsc_bindings::Call::inline(self.local().process(), work(self.get()?.clone())), |it| it))
    }

    /// Work that runs by itself.
    pub(crate) fn spawn<U: Value, F>(&self, work: impl FnOnce(T) -> F) -> PyResult<Call>
    where
        F: Future<Output = Result<U>> + Send + 'static,
    {
        Ok(Call::new(rsc_bindings::Call::spawn(self.local().process(), work(self.get()?.clone())), |it| it))
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if let Some(local) = self.0.take() {
            let _entered = local.process().runtime().map(|runtime| runtime.enter());
            drop(local);
        }
    }
}
