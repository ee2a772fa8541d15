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
from ._native import VERSION, Message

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
    fields = message.fields
    carrier = {name: fields[name].decode("latin-1") for name in _PROPAGATOR.fields if name in fields}
    return _PROPAGATOR.extract(carrier, Context())


def _sender(message: Message) -> trace.SpanContext:
    return trace.get_current_span(context_of(message)).get_span_context()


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

    def sending(self, stream: str, fields: Mapping[Any, Any] | None) -> AbstractContextManager[Any]:
        return self._producing("send", stream, fields)

    def stamp(self, stream: str, fields: Mapping[Any, Any] | None) -> dict[Any, Any]:
        with self._producing("create", stream, fields) as carrier:
            return carrier

    @contextmanager
    def _producing(
        self, operation: str, stream: str, fields: Mapping[Any, Any] | None
    ) -> Iterator[dict[Any, Any]]:
        carrier = dict(fields or {})
        has_context = "traceparent" in carrier or b"traceparent" in carrier
        with self._span(
            operation, stream, {}, kind=trace.SpanKind.CLIENT if has_context else trace.SpanKind.PRODUCER
        ):
            if not has_context:
                _PROPAGATOR.inject(carrier)
            yield carrier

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
        links = [trace.Link(sender) for sender in map(_sender, messages) if sender.is_valid]
        return self._span(
            "process", messages[0].stream, more, kind=trace.SpanKind.CONSUMER, context=parent, links=links
        )
