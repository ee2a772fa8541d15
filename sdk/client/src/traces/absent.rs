//! What stands for `spans.rs` without the feature `opentelemetry`: the same methods, on a tracer that cannot exist.

use rsc_logic::producer::{Receipt, SendError};
use rsc_protocol::{GroupName, Record, StreamName};

use crate::message::Message;

#[derive(Clone)]
pub(crate) enum Tracer {}

impl Tracer {
    pub(crate) fn stamp_output(&self, _: &Record, _: &StreamName, _: &mut Record) {
        match *self {}
    }

    pub(crate) fn stamp(&self, _: &StreamName, _: &mut Record) {
        match *self {}
    }

    pub(crate) fn send(&self, _: &StreamName, _: &mut Record) -> Span {
        match *self {}
    }

    pub(crate) fn process(&self, _: &GroupName, _: &Message) -> Span {
        match *self {}
    }

    pub(crate) fn process_batch(&self, _: &GroupName, _: &[Message]) -> Span {
        match *self {}
    }
}

pub(crate) struct Span;

impl Span {
    pub(crate) fn around<F: Future>(&self, work: F) -> F {
        work
    }

    pub(crate) fn end_send(self, _: &Result<Receipt, SendError>) {}

    pub(crate) fn end_process(self, _: Option<&str>) {}
}
