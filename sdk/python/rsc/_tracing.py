"""Where `rsc.opentelemetry` plugs in, so that the rest of the package never imports OpenTelemetry."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ._native import Message


class Tracer(Protocol):
    def sending(self, stream: str, fields: Mapping[Any, Any] | None) -> AbstractContextManager[Any]:
        """A span around a send. It gives `fields` with the trace context."""

    def stamp(self, stream: str, fields: Mapping[Any, Any] | None) -> dict[Any, Any]:
        """`fields` with the trace context of a span that ends at once."""

    def handling(self, group: str, item: Message | list[Message]) -> AbstractContextManager[object]:
        """A span around a call of a handler."""


tracer: Tracer | None = None
