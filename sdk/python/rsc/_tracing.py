"""Where `rsc.opentelemetry` plugs in, so that the rest of the package never imports OpenTelemetry."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ._native import Message
from ._options import Data

Fields = Mapping[Any, Data] | None


class Tracer(Protocol):
    def sending(
        self, stream: str, key: Data | None, payload: Data, fields: Fields
    ) -> AbstractContextManager[Fields]:
        """A span around a send. It gives `fields` with the trace context, if the record has room for that."""

    def stamp(
        self, stream: str, key: Data | None, payload: Data, fields: Fields, input: Message | None = None
    ) -> Fields:
        """The same with a span that ends at once. A stage's output stays in the trace of its `input`."""

    def handling(self, group: str, item: Message | list[Message]) -> AbstractContextManager[object]:
        """A span around a call of a handler."""


tracer: Tracer | None = None
