"""Sending records once, however often the program is run."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from . import _native, _tracing
from ._errors import ClosedError, ForkedError
from ._native import Call
from ._options import Data
from ._waiting import Awaiting, Blocking, Waits, finish, operation


class _NamedProducer(Waits):
    def __init__(self, native: _native.NamedProducer, stream: str, name: str) -> None:
        self._open: _native.NamedProducer | None = native
        self._last_stored_through = self._last_skipped = 0
        self.stream = stream
        """The stream that it sends to."""
        self.name = name
        """Its name."""

    @property
    def stored_through(self) -> int:
        """Every record through this number is stored, so a run can resume after it. 0 for a new name."""
        return self._open.stored_through() if self._open else self._last_stored_through

    @property
    def skipped(self) -> int:
        """How many of this run's records an earlier run had stored."""
        return self._open.skipped() if self._open else self._last_skipped

    def _run(self) -> _native.NamedProducer:
        if self._open is None:
            raise ClosedError("an exception has ended this run; start another")
        return self._open

    def _drop(self) -> None:
        """Closing would say that the input has ended, and flushing would send records not yet compared."""
        if self._open:
            with suppress(ForkedError):
                self._last_stored_through, self._last_skipped = self.stored_through, self.skipped
            self._open.abandon()
            self._open = None

    def _enqueue(
        self, number: int, key: Data | None, payload: Data, fields: Mapping[Any, Data] | None
    ) -> Call[None] | None:
        if _tracing.tracer is not None:
            fields = _tracing.tracer.stamp(self.stream, key, payload, fields)
        return self._run().enqueue(number, key, payload, fields)

    @operation
    async def send(
        self, number: int, key: Data | None, payload: Data, *, fields: Mapping[Any, Data] | None = None
    ) -> None:
        """Sends a record, and returns once it and every earlier one are stored."""
        if full := self._enqueue(number, key, payload, fields):
            await self._finish(full)
        await self._finish(self._run().flush())

    @operation
    async def flush(self) -> None:
        """Waits until every record enqueued before is stored."""
        await self._finish(self._run().flush())

    @operation
    async def close(self) -> None:
        """Refuses further records, and waits until all are stored and Redis knows where the run has ended."""
        if self._open:
            await self._finish(self._open.close())


class NamedProducer(_NamedProducer, Blocking):
    """A producer that can start again, and then stores only what is missing.

    Its records carry your own numbers, which start at 1 and rise. Sending other records than an earlier run
    stored raises `ConflictError`. The first failure stops a run, and every later call raises it.

    Leaving a `with` block closes it. If an exception leaves the block, the input has not ended, so the run
    just stops, and another run stores what is missing.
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
        if exception[0] is None:
            self.close()
        else:
            self._drop()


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
        if exception[0] is None:
            await self.close()
        else:
            self._drop()
