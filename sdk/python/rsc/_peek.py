"""Reading a stream without a group."""

from collections import deque

from . import _native
from ._native import PeekedRecord
from ._waiting import Awaiting, Blocking, Waits, run_now


class _Peek(Waits):
    def __init__(self, client: _native.Client, options: str) -> None:
        self._client, self._options = client, options
        self._native: _native.Peek | None = None
        self._records: deque[PeekedRecord] = deque()

    async def _has_more(self) -> bool:
        if self._native is None:
            self._native = await self._finish(self._client.peek(self._options))
        self._records.extend(await self._finish(self._native.next()))
        return bool(self._records)


class Peek(_Peek, Blocking):
    """An iterator over a stream's records, each key in order. It can go on after a `DataLossError`."""

    def __iter__(self) -> "Peek":
        return self

    def __next__(self) -> PeekedRecord:
        if bool(self._records) or run_now(self._has_more()):
            return self._records.popleft()
        raise StopIteration


class AsyncPeek(_Peek, Awaiting):
    """A `Peek` for asyncio."""

    def __aiter__(self) -> "AsyncPeek":
        return self

    async def __anext__(self) -> PeekedRecord:
        if self._records or await self._has_more():
            return self._records.popleft()
        raise StopAsyncIteration
