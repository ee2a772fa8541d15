"""Waiting for events or changes."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .._native import Call
from .._options import Time
from .._waiting import Awaiting, Blocking, Waits, finish

T = TypeVar("T")


class _Feed(Waits, Generic[T]):
    def __init__(self, next: Callable[[], Call[Any]], convert: Callable[[Any], T]) -> None:
        self._next, self._convert = next, convert


class Feed(_Feed[T], Blocking):
    """Events or changes, without end. It can go on after a `DataLossError`, which stands for missed ones."""

    def __iter__(self) -> "Feed[T]":
        return self

    def __next__(self) -> T:
        return self._convert(self._next().wait())

    def poll(self, timeout: Time) -> T | None:
        """The next one, or None after `timeout`."""
        try:
            return self._convert(self._next().wait(timeout))
        except TimeoutError:
            return None


class AsyncFeed(_Feed[T], Awaiting):
    """A `Feed` for asyncio."""

    def __aiter__(self) -> "AsyncFeed[T]":
        return self

    async def __anext__(self) -> T:
        return self._convert(await finish(self._next()))
