"""OpenTelemetry traces. It needs the package `opentelemetry-api`.

The W3C trace context travels in the fields `traceparent` and `tracestate`, as it does from Rust.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from . import _tracing
from ._errors import OutcomeUnknownError
from ._native import VERSION, Message, is_valid
from ._options import Data
from ._tracing import Fields

__all__ = ["context_of", "instrument", "uninstrument"]

_PROPAGATOR = TraceContextTextMapPropagator()


def instrument(provider: trace.TracerProvider | None = None) -> None:
    """Makes a span for each send, and for each call of a handler in consumers that start from now on."""
    _tracing.tracer = _Tracer(trace.get_tracer("rsc", VERSION, provider))


def uninstrument() -> None:
    """Undoes `instrument`."""
    _tracing.tracer = None


def context_of(message: Message) -> Context:
    """The context that a message was sent in, for spans of your own."""
    return _extract(message.fields)


def _extract(fields: Mapping[Any, Data]) -> Context:
    values = {name: fields.get(name) or fields.get(name.encode()) for name in _PROPAGATOR.fields}
    carrier = {name: it if isinstance(it, str) else it.decode("latin-1") for name, it in values.items() if it}
    return _PROPAGATOR.extract(carrier, Context())


def _span_in(context: Context | None) -> trace.SpanContext:
    return trace.get_current_span(context).get_span_context()


def _links(*contexts: Context) -> list[trace.Link]:
    return [trace.Link(span) for span in map(_span_in, contexts) if span.is_valid]


def _has_context(fields: Mapping[Any, Data]) -> bool:
    return "traceparent" in fields or b"traceparent" in fields


def _inject(key: Data | None, payload: Data, fields: Fields) -> Fields:
    """Traces must not decide whether a record is valid, so one that is at a limit stays as it is."""
    traced = dict(fields or {})
    _PROPAGATOR.inject(traced)
    return traced if is_valid(key, payload, traced) else fields


class _Tracer:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @contextmanager
    def _span(self, operation: str, stream: str, more: Mapping[str, Any], **options: Any) -> Iterator[None]:
        attributes = {
            "messaging.system": "rsc",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": stream,
            **more,
        }
        with self._tracer.start_as_current_span(
            f"{operation} {stream}", attributes=attributes, **options
        ) as span:
            try:
                yield
            except Exception as error:
                failed_send = "unknown_outcome" if isinstance(error, OutcomeUnknownError) else "not_stored"
                span.set_attribute("error.type", "handler_failed" if operation == "process" else failed_send)
                raise

    @contextmanager
    def sending(self, stream: str, key: Data | None, payload: Data, fields: Fields) -> Iterator[Fields]:
        if fields and _has_context(fields):
            with self._span("send", stream, {}, kind=trace.SpanKind.CLIENT, links=_links(_extract(fields))):
                yield fields
        else:
            with self._span("send", stream, {}, kind=trace.SpanKind.PRODUCER):
                yield _inject(key, payload, fields)

    def stamp(
        self, stream: str, key: Data | None, payload: Data, fields: Fields, input: Message | None = None
    ) -> Fields:
        if fields and _has_context(fields):
            return fields
        parent = context_of(input) if input else Context()
        is_elsewhere = _span_in(parent).is_valid and _span_in(parent).trace_id != _span_in(None).trace_id
        with self._span(
            "create", stream, {}, kind=trace.SpanKind.PRODUCER, context=parent if is_elsewhere else None
        ):
            return _inject(key, payload, fields)

    def handling(self, group: str, item: Message | list[Message]) -> AbstractContextManager[object]:
        messages = item if isinstance(item, list) else [item]
        more: dict[str, Any] = {
            "messaging.consumer.group.name": group,
            "messaging.destination.partition.id": str(messages[0].shard),
        }
        if isinstance(item, list):
            more["messaging.batch.message_count"] = len(item)
        else:
            more |= {"messaging.message.id": item.id, "messaging.rsc.message.attempt": item.attempt}
        parent = Context() if isinstance(item, list) else context_of(item)
        links = _links(*map(context_of, messages))
        return self._span(
            "process", messages[0].stream, more, kind=trace.SpanKind.CONSUMER, context=parent, links=links
        )
