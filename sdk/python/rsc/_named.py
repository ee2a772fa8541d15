"""Sending records once, however often the program is run."""

from collections.abc import Mapping
from typing import Any

from . import _native, _tracing
from ._native import Call
from ._options import Data
from ._waiting import Awaiting, Blocking, Waits, finish, operation


class _NamedProducer(Waits):
    def __init__(self, native: _native.NamedProducer, stream: str, name: str) -> None:
        self._native = native
        self.stream = stream
        """The stream that it sends to."""
        self.name = name
        """Its name."""

    @property
    def stored_through(self) -> int:
        """Every record through this number is stored, so a run can resume after it. 0 for a new name."""
        return self._native.stored_through()

    @property
    def skipped(self) -> int:
        """How many of this run's records an earlier run had stored."""
        return self._native.skipped()

    def _enqueue(
        self, number: int, key: Data | None, payload: Data, fields: Mapping[Any, Data] | None
    ) -> Call[None] | None:
        if _tracing.tracer is not None:
            fields = _tracing.tracer.stamp(self.stream, fields)
        return self._native.enqueue(number, key, payload, fields)

    @operation
    async def send(
        self, number: int, key: Data | None, payload: Data, *, fields: Mapping[Any, Data] | None = None
    ) -> None:
        """Sends a record, and returns once it and every earlier one are stored."""
        if full := self._enqueue(number, key, payload, fields):
            await self._finish(full)
        await self._finish(self._native.flush())

    @operation
    async def flush(self) -> None:
        """Waits until every record enqueued before is stored."""
        await self._finish(self._native.flush())

    @operation
    async def close(self) -> None:
        """Refuses further records, and waits until all are stored and Redis knows where the run has ended."""
        await self._finish(self._native.close())


class NamedProducer(_NamedProducer, Blocking):
    """A producer that can start again, and then stores only what is missing.

    Its records carry your own numbers, which start at 1 and rise. Sending other records than an earlier run
    stored raises `ConflictError`. The first failure stops a run, and every later call raises it.
    """

    def enqueue(
        self, number: int, key: Data | None, payload: Data, *, fields: Mapping[Any, Data] | None = None
    ) -> None:
        """Takes the record with this number, and waits only if the buffer is full."""
        if full := self._enqueue(number, key, payload, fields):
            full.wait()

    def __enter__(self) -> "NamedProducer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncNamedProducer(_NamedProducer, Awaiting):
    """A `NamedProducer` for asyncio."""

    async def enqueue(
        self, number: int, key: Data | None, payload: Data, *, fields: Mapping[Any, Data] | None = None
    ) -> None:
        """Takes the record with this number, and waits only if the buffer is full."""
        if full := self._enqueue(number, key, payload, fields):
            await finish(full)

    async def __aenter__(self) -> "AsyncNamedProducer":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
