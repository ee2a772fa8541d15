"""Events, requests, replicated maps and caches, from `client.toolkit(namespace)`.

Keys are text. A value is anything that `rsc.to_json` can write, and comes back as plain JSON unless a `model`
is given. Rust programs share all of it, where they use `String` keys.
"""

from typing import Any

from .. import _native
from .._native import Call
from .._options import Time, milliseconds, optional_milliseconds
from .._waiting import finish
from ._cache import AsyncCache, Cache
from ._events import AsyncEvents, Event, Events
from ._feed import AsyncFeed, Feed
from ._map import AsyncMap, Change, Map
from ._requests import AsyncRequests, AsyncService, Gathered, Requests, Service

__all__ = [
    "AsyncCache",
    "AsyncEvents",
    "AsyncFeed",
    "AsyncMap",
    "AsyncRequests",
    "AsyncService",
    "AsyncToolkit",
    "Cache",
    "Change",
    "Event",
    "Events",
    "Feed",
    "Gathered",
    "Map",
    "Requests",
    "Service",
    "Toolkit",
]


class _Toolkit:
    def __init__(self, native: _native.Toolkit, running: set[Any]) -> None:
        self._native, self._running = native, running

    def _cache(self, name: str, ttl: Time, idle: Time | None, near: int | None) -> Call[_native.Cache]:
        return self._native.cache(name, milliseconds("ttl", ttl), optional_milliseconds("idle", idle), near)


class Toolkit(_Toolkit):
    """One application's namespace in Redis."""

    def events(self, topic: str) -> Events:
        """Opens a topic of events."""
        return Events(self._native.events(topic).wait())

    def requests(self, name: str) -> Requests:
        """Opens a name for requests, to ask, to respond, or both."""
        return Requests(self._native.requests(name).wait(), name, self._running)

    def map(self, name: str, *, model: Any = None) -> Map:
        """Opens a map, and loads it."""
        return Map(self._native.map(name).wait(), model)

    def cache(
        self, name: str, ttl: Time, *, idle: Time | None = None, near: int | None = None, model: Any = None
    ) -> Cache:
        """Opens a cache. A value goes `ttl` after it was written, or once it has gone unread for `idle`.

        `near` keeps about so many bytes of values in this process.
        """
        return Cache(self._cache(name, ttl, idle, near).wait(), model)


class AsyncToolkit(_Toolkit):
    """A `Toolkit` for asyncio."""

    async def events(self, topic: str) -> AsyncEvents:
        """Opens a topic of events."""
        return AsyncEvents(await finish(self._native.events(topic)))

    async def requests(self, name: str) -> AsyncRequests:
        """Opens a name for requests, to ask, to respond, or both."""
        return AsyncRequests(await finish(self._native.requests(name)), name, self._running)

    async def map(self, name: str, *, model: Any = None) -> AsyncMap:
        """Opens a map, and loads it."""
        return AsyncMap(await finish(self._native.map(name)), model)

    async def cache(
        self, name: str, ttl: Time, *, idle: Time | None = None, near: int | None = None, model: Any = None
    ) -> AsyncCache:
        """See `Toolkit.cache`."""
        return AsyncCache(await finish(self._cache(name, ttl, idle, near)), model)
