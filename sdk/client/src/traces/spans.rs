//! The spans, as OpenTelemetry's conventions for messaging name them.
//!
//! A record's key and payload never enter a span.

use std::sync::Arc;

use opentelemetry::global::BoxedTracer;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{
    FutureExt, Link, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider,
};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use rsc_logic::producer::{Receipt, SendError};
use rsc_protocol::{
    EntryId, GroupName, Record, ShardIndex, StreamName, TRACE_FIELDS, TRACEPARENT_FIELD, truncate_text,
};

use crate::limits::TRACE_FIELD_BYTES;
use crate::message::Message;

#[derive(Clone)]
pub(crate) struct Tracer(Arc<BoxedTracer>);

impl Tracer {
    pub(crate) fn new<P>(provider: &P) -> Self
    where
        P: TracerProvider<Tracer: opentelemetry::trace::Tracer<Span: Send + Sync> + Send + Sync + 'static>,
    {
        let scope =
            InstrumentationScope::builder(env!("CARGO_PKG_NAME")).with_version(env!("CARGO_PKG_VERSION"));
        Self(Arc::new(BoxedTracer::new(Box::new(provider.tracer_with_scope(scope.build())))))
    }

    /// Puts a record into the current trace, by way of a `create` span. One that has a trace context keeps it.
    pub(crate) fn stamp(&self, stream: &StreamName, record: &mut Record) {
        self.stamp_under(&Context::current(), stream, record);
    }

    /// [`Self::stamp`] for a stage's output. It stays in the trace of its `input` where the current one is another, as in a batch.
    pub(crate) fn stamp_output(&self, input: &Record, stream: &StreamName, record: &mut Record) {
        let current = Context::current();
        let other =
            creation_context(input).filter(|it| it.trace_id() != current.span().span_context().trace_id());
        self.stamp_under(
            &other.map_or(current, |it| Context::new().with_remote_span_context(it)),
            stream,
            record,
        );
    }

    fn stamp_under(&self, parent: &Context, stream: &StreamName, record: &mut Record) {
        if record.field(TRACEPARENT_FIELD).is_none() {
            self.start(describe("create", SpanKind::Producer, stream, []), parent).inject(record);
        }
    }

    /// Begins the span of a send whose outcome is awaited. It becomes the record's trace context, unless that has one.
    pub(crate) fn send(&self, stream: &StreamName, record: &mut Record) -> Span {
        let has_own = record.field(TRACEPARENT_FIELD).is_some();
        let kind = if has_own { SpanKind::Client } else { SpanKind::Producer };
        let links = Vec::from_iter(creation_context(record).map(Link::with_context));
        let span = self.start(describe("send", kind, stream, []).with_links(links), &Context::current());
        if !has_own {
            span.inject(record);
        }
        span
    }

    /// Begins the span of one delivery, which continues its record's trace.
    pub(crate) fn process(&self, group: &GroupName, message: &Message) -> Span {
        let attempt = KeyValue::new("messaging.rsc.message.attempt", i64::from(message.attempt()));
        let attributes = [group_name(group), partition(message.shard()), message_id(message.id()), attempt];
        let span = describe("process", SpanKind::Consumer, message.stream(), attributes);
        let created = creation_context(message.record());
        let parent =
            created.clone().map_or_else(Context::new, |it| Context::new().with_remote_span_context(it));
        self.start(span.with_links(Vec::from_iter(created.map(Link::with_context))), &parent)
    }

    /// Begins the span of a batch. It has a trace of its own, and a link to that of each record.
    pub(crate) fn process_batch(&self, group: &GroupName, messages: &[Message]) -> Span {
        let count = KeyValue::new("messaging.batch.message_count", messages.len() as i64);
        let attributes = [group_name(group), partition(messages[0].shard()), count];
        let link =
            |it: &Message| Some(Link::new(creation_context(it.record())?, vec![message_id(it.id())], 0));
        let span = describe("process", SpanKind::Consumer, messages[0].stream(), attributes);
        self.start(span.with_links(messages.iter().filter_map(link).collect()), &Context::new())
    }

    fn start(&self, span: SpanBuilder, parent: &Context) -> Span {
        Span(Box::new(parent.with_span(self.0.build_with_context(span, parent))))
    }
}

/// A span in progress. It is boxed, so that what has room for one stays small while traces are off.
pub(crate) struct Span(Box<Context>);

impl Span {
    pub(crate) fn context(&self) -> Context {
        Context::clone(&self.0)
    }

    /// Makes it the current span while `work` runs.
    pub(crate) fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        Box::pin(work.with_context(self.context()))
    }

    pub(crate) fn end_send(self, outcome: &Result<Receipt, SendError>) {
        match outcome {
            Ok(receipt) => self.0.span().set_attributes([partition(receipt.shard), message_id(receipt.id)]),
            Err(error @ SendError::NotStored(_)) => self.fail("not_stored", &error.to_string()),
            Err(error) => self.fail("unknown_outcome", &error.to_string()),
        }
    }

    pub(crate) fn end_process(self, error: Option<&str>) {
        if let Some(error) = error {
            self.fail("handler_failed", error);
        }
    }

    fn fail(&self, kind: &'static str, error: &str) {
        self.0.span().set_attribute(KeyValue::new("error.type", kind));
        self.0.span().set_status(Status::error(truncate_text(error).to_owned()));
    }

    /// Tracing must not decide whether a record is valid, so one that is at a limit, or invalid, stays as it is.
    fn inject(&self, record: &mut Record) {
        let (fields, was_valid) = (record.fields.len(), record.validate().is_ok());
        TraceContextPropagator::new().inject_context(&self.0, &mut Fields(&mut *record));
        if !was_valid || record.validate().is_err() {
            record.fields.truncate(fields);
        }
    }
}

// The application may keep a clone of the context, which must not keep the span open.
impl Drop for Span {
    fn drop(&mut self) {
        self.0.span().end();
    }
}

fn describe<const N: usize>(
    operation: &'static str,
    kind: SpanKind,
    stream: &StreamName,
    more: [KeyValue; N],
) -> SpanBuilder {
    let attributes = [
        KeyValue::new("messaging.system", "rsc"),
        KeyValue::new("messaging.operation.name", operation),
        KeyValue::new("messaging.operation.type", operation),
        KeyValue::new("messaging.destination.name", stream.to_string()),
    ];
    SpanBuilder::from_name(format!("{operation} {stream}"))
        .with_kind(kind)
        .with_attributes(attributes.into_iter().chain(more))
}

fn group_name(group: &GroupName) -> KeyValue {
    KeyValue::new("messaging.consumer.group.name", group.to_string())
}

fn partition(shard: ShardIndex) -> KeyValue {
    KeyValue::new("messaging.destination.partition.id", shard.to_string())
}

fn message_id(id: EntryId) -> KeyValue {
    KeyValue::new("messaging.message.id", id.to_string())
}

fn creation_context(record: &Record) -> Option<SpanContext> {
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &Fields(record));
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

/// A record as the carrier of a trace context.
struct Fields<R>(R);

impl Injector for Fields<&mut Record> {
    fn set(&mut self, name: &str, value: String) {
        let name = TRACE_FIELDS.into_iter().find(|&known| known == name);
        self.0.fields.extend(name.filter(|_| !value.is_empty()).map(|name| (name.into(), value.into())));
    }
}

impl Extractor for Fields<&Record> {
    fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.field(name).filter(|value| value.len() <= TRACE_FIELD_BYTES)?).ok()
    }

    fn keys(&self) -> Vec<&str> {
        TRACE_FIELDS.into()
    }
}
