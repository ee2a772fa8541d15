//! Messages that are built by hand, for `rsc.testing`.

use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use rsc::testing::{self, Outcome};
use rsc_bindings::{Process, lock};
use tokio::sync::oneshot;

use crate::convert::{fields, record};
use crate::message::Message;

fn parse<T: std::str::FromStr<Err: ToString>>(text: &str) -> PyResult<T> {
    text.parse().map_err(|error: T::Err| PyValueError::new_err(error.to_string()))
}

/// `place` is the stream, the shard and the id, and `delivery` the attempt, the fencing token and whether it is revoked.
#[pyfunction]
pub(crate) fn build_message(
    key: &Bound<'_, PyAny>,
    payload: &Bound<'_, PyAny>,
    fields: Option<&Bound<'_, PyMapping>>,
    place: (String, u32, Option<String>),
    delivery: (u32, u64, bool),
    outputs: Vec<String>,
) -> PyResult<Message> {
    let ((stream, shard, id), (attempt, fencing_token, revoked)) = (place, delivery);
    let builder =
        testing::record(record(key, payload, fields)?).stream(parse::<rsc::StreamName>(&stream)?.as_str());
    let mut builder = builder.shard(shard).attempt(attempt).fencing_token(fencing_token);
    for stream in outputs {
        builder = builder.output(parse::<rsc::StreamName>(&stream)?.as_str());
    }
    if let Some(id) = id {
        builder = builder.id(parse::<rsc::EntryId>(&id)?);
    }
    Ok(Message::new(Process::current(), if revoked { builder.revoked() } else { builder }.build()))
}

type Verdict = Result<(), String>;
type Ending = (Outcome, Vec<(String, rsc::Record)>);
/// The stream, the key and the fields.
type Output<'py> = (String, Option<Vec<u8>>, Bound<'py, PyDict>);
/// The kind of outcome, its error or reason, its delay in seconds, and the outputs.
type Report<'py> = (&'static str, Option<String>, Option<f64>, Vec<Output<'py>>);

/// One attempt at one message: a handler of the SDK's test kit, which waits for Python's verdict.
#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Trial {
    message: rsc::Message,
    open: Mutex<Option<(oneshot::Sender<Verdict>, BoxFuture<'static, Ending>)>>,
}

#[pymethods]
impl Trial {
    #[new]
    fn new(message: &Message) -> Self {
        let ((give, mut given), (verdict, awaited)) = (oneshot::channel(), oneshot::channel());
        let handler = |message| {
            let _ = give.send(message);
            awaited.map(|verdict| verdict.unwrap_or(Ok(())))
        };
        let mut ending = testing::run_stage(message.message.clone(), handler).boxed();
        (&mut ending).now_or_never();
        let message = given.try_recv().expect("the first poll calls the handler");
        Self { message, open: Mutex::new(Some((verdict, ending))) }
    }

    #[getter]
    fn message(&self) -> Message {
        Message::new(Process::current(), self.message.clone())
    }

    fn finish<'py>(&self, py: Python<'py>, error: Option<String>) -> PyResult<Report<'py>> {
        let (verdict, ending) = lock(&self.open).take().expect("the package finishes a trial once");
        let _ = verdict.send(error.map_or(Ok(()), Err));
        let (outcome, outputs) = ending.now_or_never().expect("it waits only for the verdict");
        let output = |(stream, record): (String, rsc::Record)| {
            Ok((stream, record.key.as_deref().map(Vec::from), fields(py, &record)?))
        };
        let outputs = outputs.into_iter().map(output).collect::<PyResult<_>>()?;
        Ok(match outcome {
            Outcome::Retry(error) => ("retry", Some(error), None, outputs),
            Outcome::RetryAfter(delay) => ("retry_after", None, Some(delay.as_secs_f64()), outputs),
            Outcome::DeadLetter(reason) => ("dead_letter", Some(reason), None, outputs),
            _ => ("acknowledged", None, None, outputs),
        })
    }
}
