//! Errors, bytes and times, from one language to the other.

use std::time::Duration;

use bytes::Bytes;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyMapping, PyString};
use rsc::Record;
use rsc_bindings::Error;

/// Turns an error of the bindings into its exception.
pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

#[cold]
fn exception(error: Error) -> PyErr {
    let json = serde_json::to_string(&error).expect("an error is plain data");
    Python::attach(|py| {
        let made = py.import("rsc._errors").and_then(|errors| errors.call_method1("from_native", (json,)));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// A copy of `bytes`, or of a `str` as UTF-8.
pub(crate) fn bytes(what: &str, value: &Bound<'_, PyAny>) -> PyResult<Bytes> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(Bytes::copy_from_slice(bytes.as_bytes()))
    } else if let Ok(text) = value.cast::<PyString>() {
        Ok(Bytes::copy_from_slice(text.to_str()?.as_bytes()))
    } else if let Ok(array) = value.cast::<PyByteArray>() {
        Ok(array.to_vec().into())
    } else {
        Err(PyTypeError::new_err(format!("{what} must be bytes or str, not {}", value.get_type().name()?)))
    }
}

pub(crate) fn record(
    key: &Bound<'_, PyAny>,
    payload: &Bound<'_, PyAny>,
    fields: Option<&Bound<'_, PyMapping>>,
) -> PyResult<Record> {
    let mut record = Record::new(bytes("a payload", payload)?);
    if !key.is_none() {
        record.key = Some(bytes("a key", key)?);
    }
    for item in fields.map(|fields| fields.items()).transpose()?.into_iter().flatten() {
        let (name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
        let name = bytes("a field's name", &name)?;
        if name == rsc::PAYLOAD_FIELD {
            return Err(PyValueError::new_err(
                "`payload` is the payload's own field; leave it out of `fields`",
            ));
        }
        record.fields.push((name, bytes("a field's value", &value)?));
    }
    Ok(record)
}

/// Of two fields with one name, it has the first.
pub(crate) fn fields<'py>(py: Python<'py>, record: &Record) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    for (name, value) in &record.fields {
        let name = String::from_utf8_lossy(name);
        if !fields.contains(&name)? {
            fields.set_item(name, PyBytes::new(py, value))?;
        }
    }
    Ok(fields)
}

/// A `timedelta`, or a number of seconds.
pub(crate) fn duration(value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let seconds = value.extract().or_else(|_| value.call_method0("total_seconds")?.extract());
    let seconds: f64 =
        seconds.map_err(|_| PyTypeError::new_err("a time is a timedelta or a number of seconds"))?;
    Duration::try_from_secs_f64(seconds).map_err(|_| {
        PyValueError::new_err(format!("a time must be finite and not negative, and this is {seconds} s"))
    })
}
