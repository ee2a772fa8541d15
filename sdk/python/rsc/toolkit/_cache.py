"""Caches."""

from collections.abc import Callable
from typing import Any

from .. import _native
from .._jobs import work_off, work_off_async
from .._native import Jobs
from .._options import Time, optional_milliseconds
from .._waiting import Awaiting, Blocking, Waits, operation
from ._values import optional, stored, stored_or_absent


class _Cache(Waits):
    def __init__(self, native: _native.Cache, model: Any) -> None:
        self._native, self._model = native, model

    async def _load(
        self, jobs: Jobs[bool], load: Callable[[], object], note: Callable[[Exception], str]
    ) -> None:
        raise NotImplementedError

    @operation
    async def get(self, key: str) -> Any:
        """The value, or None if it is not cached."""
        return optional(await self._finish(self._native.get(key)), self._model)

    @operation
    async def get_or_load(self, key: str, load: Callable[[], object]) -> Any:
        """The value, from `load` if it is not cached. One caller in all processes loads, and the others wait.

        `load` returns None if there is no value. Its exception is raised here, and the next caller loads.
        """
        raised: list[Exception] = []

        def note(error: Exception) -> str:
            raised.append(error)
            return "the loader raised"

        jobs, value = self._native.get_or_load(key)
        try:
            await self._load(jobs, load, note)
            if raised:
                raise raised.pop()
            return optional(await self._finish(value), self._model)
        finally:
            value.cancel()

    @operation
    async def put(self, key: str, value: object, *, ttl: Time | None = None) -> None:
        """Stores a value, for the cache's time unless `ttl` is given."""
        await self._finish(self._native.put(key, stored(value), optional_milliseconds("ttl", ttl)))

    @operation
    async def invalidate(self, key: str) -> None:
        """Removes a value, and keeps a load that is under way from storing one."""
        await self._finish(self._native.invalidate(key))

    @operation
    async def clear(self) -> None:
        """Invalidates every key."""
        await self._finish(self._native.clear())


class Cache(_Cache, Blocking):
    """Values by key, which expire."""

    async def _load(
        self, jobs: Jobs[bool], load: Callable[[], object], note: Callable[[Exception], str]
    ) -> None:
        work_off(jobs, lambda _: load(), stored_or_absent, note)


class AsyncCache(_Cache, Awaiting):
    """A `Cache` for asyncio. A loader may be a coroutine function."""

    async def _load(
        self, jobs: Jobs[bool], load: Callable[[], object], note: Callable[[Exception], str]
    ) -> None:
        await work_off_async(jobs, lambda _: load(), stored_or_absent, note)
