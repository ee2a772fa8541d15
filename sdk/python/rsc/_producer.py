"""Sending records."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from . import _native, _tracing
from ._errors import DataLossError, data_loss
from ._native import Pending, Receipt
from ._options import Data
from ._process import start_thread
from ._waiting import Awaiting, Blocking, Waits, finish, operation


def _report_losses(native: _native.Producer, callback: Callable[[DataLossError], object]) -> None:
    while loss := native.next_loss().wait():
        try:
            callback(data_loss(*loss))
        except Exception:
            logging.getLogger("rsc.producer").exception("on_data_loss raised")


class _Producer(Waits):
    def __init__(
        self, native: _native.Producer, stream: str, on_data_loss: Callable[[DataLossError], object] | None
    ) -> None:
        self._native = native
        self.stream = stream
        """The stream that it sends to."""
        if on_data_loss:
            start_thread("rsc-data-loss", lambda: _report_losses(native, on_data_loss))

    @property
    def shard_count(self) -> int:
        """The stream's shard count, as the producer last heard it."""
        return self._native.shard_count()

    @operation
    async def send(
        self, key: Data | None, payload: Data, *, fields: Mapping[Any, Data] | None = None
    ) -> Receipt:
        """Sends a record, and returns once it is stored. Raises `NotStoredError` or `OutcomeUnknownError`.

        If it is interrupted or cancelled, the record may still be stored.
        """
        if _tracing.tracer is None:
            return await self._finish(self._native.send(key, payload, fields))
        with _tracing.tracer.sending(self.stream, key, payload, fields) as traced:
            return await self._finish(self._native.send(key, payload, traced))

    @operation
    async def flush(self) -> None:
        """Waits until every record enqueued before has its outcome.

        Raises `FlushError` if any has failed since the last flush, and nobody has asked for that outcome.
        """
        await self._finish(self._native.flush())

    @operation
    async def close(self) -> None:
        """Refuses further records, and then does as `flush`."""
        await self._finish(self._native.close())


class Producer(_Producer, Blocking):
    """Sends records to one stream. Threads may share it.

    Each record is stored once, however often it is retried, and records with equal keys are stored in the
    order in which they were enqueued. Leaving a `with` block closes it.
    """

    def enqueue(
        self, key: Data | None, payload: Data, *, fields: Mapping[Any, Data] | None = None
    ) -> Pending:
        """Fixes the record's place in the order, and waits only if the buffer is full."""
        if _tracing.tracer is not None:
            fields = _tracing.tracer.stamp(self.stream, key, payload, fields)
        pending = self._native.enqueue(key, payload, fields)
        return pending if isinstance(pending, Pending) else pending.wait()

    def __enter__(self) -> "Producer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncProducer(_Producer, Awaiting):
    """A `Producer` for asyncio."""

    async def enqueue(
        self, key: Data | None, payload: Data, *, fields: Mapping[Any, Data] | None = None
    ) -> Pending:
        """Fixes the record's place in the order, and waits only if the buffer is full.

        If it is cancelled, the record is not sent.
        """
        if _tracing.tracer is not None:
            fields = _tracing.tracer.stamp(self.stream, key, payload, fields)
        pending = self._native.enqueue(key, payload, fields)
        return pending if isinstance(pending, Pending) else await finish(pending)

    async def __aenter__(self) -> "AsyncProducer":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
