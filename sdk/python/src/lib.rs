//! `rsc._native`: converts between Python's values and `rsc-bindings`. The package in `../rsc` is the API, and its `_native.pyi`
//! lists what is here.
//!
//! Python runs only on its own threads, and no lock here is held while the interpreter's is waited for.
#![cfg(feature = "extension")]

mod call;
mod client;
mod consumer;
mod convert;
mod event_store;
mod jobs;
mod limits;
mod message;
mod producer;
mod testing;
mod toolkit;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::call::{Bell, Call};
    #[pymodule_export]
    use crate::client::{Client, Peek, after_fork, connect, exit, metrics, take_logs, wait_for_logs};
    #[pymodule_export]
    use crate::consumer::{Consumer, Event, Worker};
    #[pymodule_export]
    use crate::event_store::{EventStore, Projection};
    #[pymodule_export]
    use crate::jobs::{Job, Jobs};
    #[pymodule_export]
    use crate::message::{AsyncDelivery, BaseDelivery, Delivery, Lease, Message, PeekedRecord};
    #[pymodule_export]
    use crate::producer::{NamedProducer, Pending, Producer, Receipt, is_valid};
    #[pymodule_export]
    use crate::testing::{Trial, build_message};
    #[pymodule_export]
    use crate::toolkit::{Cache, Changes, Events, Map, Requests, Subscription, Toolkit};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
