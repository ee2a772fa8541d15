//! Messages that are built by hand, for `rsc.testing`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use rsc::testing::Outcome;
use rsc_bindings::Process;
use rsc_bindings::testing::{self, MessageOptions};

use crate::convert::{OrRaise, fields, record};
use crate::message::Message;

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
    let options = MessageOptions { stream, shard, id, attempt, fencing_token, revoked, outputs };
    Ok(Message::new(Process::current(), options.build(record(key, payload, fields)?).or_raise()?))
}

/// The stream, the key and the fields.
type Output<'py> = (String, Option<Vec<u8>>, Bound<'py, PyDict>);
/// The kind of outcome, its error or reason, its delay in seconds, and the outputs.
type Report<'py> = (&'static str, Option<String>, Option<f64>, Vec<Output<'py>>);

#[pyclass(frozen, module = "rsc._native")]
pub(crate) struct Trial(testing::Trial);

#[pymethods]
impl Trial {
    #[new]
    fn new(message: &Message) -> Self {
        Self(testing::Trial::new(message.message.clone()))
    }

    #[getter]
    fn message(&self) -> Message {
        Message::new(Process::current(), self.0.message().clone())
    }

    fn finish<'py>(&self, py: Python<'py>, error: Option<String>) -> PyResult<Report<'py>> {
        let (outcome, outputs) = self.0.finish(error).or_raise()?;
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
