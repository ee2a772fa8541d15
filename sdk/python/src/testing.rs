//! Messages that are built by hand, for `rsc.testing`.

use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;
use rsc::testing::{self, Outcome};
use rsc_bindings::{Process, lock};

use crate::convert::record;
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
) -> PyResult<Message> {
    let ((stream, shard, id), (attempt, fencing_token, revoked)) = (place, delivery);
    let builder =
        testing::record(record(key, payload, fields)?).stream(parse::<rsc::StreamName>(&stream)?.as_str());
    let mut builder = builder.shard(shard).attempt(attempt).fencing_token(fencing_token);
    if let Some(id) = id {
        builder = builder.id(parse::<rsc::EntryId>(&id)?);
    }
    Ok(Message::new(Process::current(), if revoked { builder.revoked() } else { builder }.build()))
}

/// One attempt at one message.
#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Trial {
    message: rsc::Message,
    open: Mutex<Option<(rsc::Delivery, BoxFuture<'static, Outcome>)>>,
}

#[pymethods]
impl Trial {
    #[new]
    fn new(message: &Message) -> Self {
        let (delivery, outcome) = testing::delivery(message.message.clone());
        Self { message: rsc::Message::clone(&delivery), open: Mutex::new(Some((delivery, outcome.boxed()))) }
    }

    #[getter]
    fn message(&self) -> Message {
        Message::new(Process::current(), self.message.clone())
    }

    /// The kind of outcome, its error or reason, and its delay in seconds.
    fn finish(&self, error: Option<String>) -> (&'static str, Option<String>, Option<f64>) {
        let (delivery, outcome) = lock(&self.open).take().expect("the package finishes a trial once");
        match error {
            Some(error) => delivery.retry(error),
            None => delivery.ack(),
        }
        match outcome.now_or_never().expect("a settled delivery has its outcome") {
            Outcome::Retry(error) => ("retry", Some(error), None),
            Outcome::RetryAfter(delay) => ("retry_after", None, Some(delay.as_secs_f64())),
            Outcome::DeadLetter(reason) => ("dead_letter", Some(reason), None),
            _ => ("acknowledged", None, None),
        }
    }
}
