"""Replicated maps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._json import decode
from .._waiting import Awaiting, Blocking, Waits, operation
from ._feed import AsyncFeed, Feed
from ._values import optional, stored, stored_or_absent


@dataclass(frozen=True)
class Change:
    """One key's change. `old` is None for an addition, and `new` for a removal."""

    key: str
    old: Any
    new: Any


class _Map(Waits, Mapping[str, Any]):
    def __init__(self, native: _native.Map, model: Any) -> None:
        self._native, self._model = native, model

    def __getitem__(self, key: str) -> Any:
        if not isinstance(key, str) or (json := self._native.get(key)) is None:
            raise KeyError(key)
        return decode(json, self._model)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self._native.snapshot())

    def __len__(self) -> int:
        return self._native.len()

    # The inherited ones would fail if another process removed a key meanwhile.
    def items(self) -> Any:
        return self.snapshot().items()

    def values(self) -> Any:
        return self.snapshot().values()

    def snapshot(self) -> dict[str, Any]:
        """All of it at one moment."""
        return {key: decode(json, self._model) for key, json in self._native.snapshot()}

    def _change(self, native: tuple[str, str | None, str | None]) -> Change:
        return Change(native[0], optional(native[1], self._model), optional(native[2], self._model))

    @operation
    async def insert(self, key: str, value: object) -> bool:
        """Sets a key's value, and says whether the key is new."""
        return await self._finish(self._native.insert(key, stored(value)))

    @operation
    async def remove(self, key: str) -> Any:
        """Removes a key, and gives the value that Redis had, or None."""
        return optional(await self._finish(self._native.remove(key)), self._model)

    @operation
    async def compare_and_set(self, key: str, expected: object, new: object) -> bool:
        """Sets a key's value if Redis has `expected` there, and says whether it had. None is absence."""
        values = stored_or_absent(expected), stored_or_absent(new)
        return await self._finish(self._native.compare_and_set(key, *values))

    @operation
    async def incr(self, key: str, by: int = 1) -> int:
        """Adds to a key's value, or to 0, in one step in Redis, and gives the sum."""
        return await self._finish(self._native.incr(key, by))

    @operation
    async def clear(self) -> None:
        """Empties it."""
        await self._finish(self._native.clear())

    @operation
    async def sync(self) -> None:
        """Waits until reads show every write that any process had finished before this call."""
        await self._finish(self._native.sync())


class Map(_Map, Blocking):
    """A map that every process has a copy of. It reads like a dictionary, with no I/O."""

    def changes(self, *, from_start: bool = False) -> Feed[Change]:
        """The changes from now on. With `from_start`, the present contents come first, as additions."""
        return Feed(self._native.changes(from_start).next, self._change)


class AsyncMap(_Map, Awaiting):
    """A `Map` for asyncio."""

    def changes(self, *, from_start: bool = False) -> AsyncFeed[Change]:
        """The changes from now on. With `from_start`, the present contents come first, as additions."""
        return AsyncFeed(self._native.changes(from_start).next, self._change)
