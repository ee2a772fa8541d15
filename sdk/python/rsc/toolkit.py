"""Events, requests, replicated maps and caches, from `client.toolkit(namespace)`.

Keys are text. A value is anything that `rsc.to_json` can write, and comes back as plain JSON unless a `model`
is given. Rust programs share all of it, where they use `String` keys.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Generic, TypeVar

from . import _handlers, _native
from ._errors import ConfigError
from ._jobs import work_off, work_off_async
from ._json import decode, to_json, to_value
from ._native import Call, Jobs
from ._options import Time, milliseconds, optional_milliseconds
from ._process import start_thread
from ._waiting import Awaiting, Blocking, Opening, Waits, finish, operation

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

T = TypeVar("T")


def _optional(json: str | None, model: Any) -> Any:
    return None if json is None else decode(json, model)


def _stored(value: object) -> str:
    if value is None:
        raise ConfigError("None stands for an absent value, so it cannot be stored")
    return to_value(value)


def _stored_or_absent(value: object) -> str | None:
    return None if value is None else to_value(value)


@dataclass(frozen=True)
class Event:
    """An event as a subscriber gets it."""

    name: str
    payload: bytes = field(repr=False)
    sequence: int
    """Its place among the topic's events, from 1."""
    time: datetime
    """When Redis took it."""
    is_own: bool
    """Whether it was published through this toolkit."""

    def json(self, model: Any = None) -> Any:
        """The payload, parsed, and validated into `model` if one is given."""
        return decode(self.payload, model)


@dataclass(frozen=True)
class Change:
    """One key's change. `old` is None for an addition, and `new` for a removal."""

    key: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Gathered:
    """What every responder said."""

    answers: list[Any]
    failures: list[str]
    silent: int
    """How many had said nothing at the timeout."""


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


def _event(native: tuple[str, bytes, int, float, bool]) -> Event:
    name, payload, sequence, time, is_own = native
    return Event(name, payload, sequence, datetime.fromtimestamp(time, timezone.utc), is_own)


class _Events(Waits):
    def __init__(self, native: _native.Events) -> None:
        self._native = native

    @operation
    async def publish(self, name: str, event: object) -> None:
        """Publishes an event of the type `name`, and waits until Redis has it."""
        await self._finish(self._native.publish(name, to_json(event)))

    @operation
    async def enqueue(self, name: str, event: object) -> None:
        """Queues an event, and waits only if the queue is full.

        `flush` reports a failure, or else closing the client does.
        """
        await self._finish(self._native.enqueue(name, to_json(event)))

    @operation
    async def flush(self) -> None:
        """Waits until Redis has all that this process queued, and raises the first failure since the last."""
        await self._finish(self._native.flush())


class Events(_Events, Blocking):
    """A topic whose events reach every subscriber, in one order."""

    def subscribe(self, *, skip_own: bool = False) -> Feed[Event]:
        """The events that are published from now on."""
        return Feed(self._native.subscribe(skip_own).wait().next, _event)


class AsyncEvents(_Events, Awaiting):
    """`Events` for asyncio."""

    async def subscribe(self, *, skip_own: bool = False) -> AsyncFeed[Event]:
        """The events that are published from now on."""
        return AsyncFeed((await finish(self._native.subscribe(skip_own))).next, _event)


class _Service(Waits):
    def __init__(self, withdraw: Call[None], running: set[Any]) -> None:
        self._withdraw, self._running = withdraw, running
        running.add(self)

    def stop(self) -> None:
        """Does nothing before `close`, as other handlers may still need answers."""

    @operation
    async def close(self) -> None:
        """Withdraws the responder, and waits until it has answered what was sent until then."""
        if self in self._running:
            self._running.discard(self)
            await self._finish(self._withdraw)


class Service(_Service, Blocking):
    """A responder at work, until it or its client is closed."""

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncService(_Service, Awaiting):
    """A `Service` for asyncio."""

    _task: asyncio.Task[None]

    async def __aenter__(self) -> "AsyncService":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class _Requests(Waits):
    def __init__(self, native: _native.Requests, name: str, running: set[Any]) -> None:
        self._native, self._running = native, running
        self._note = _handlers.Failures(f"requests `{name}`").note

    async def _ask(self, request: object, everyone: bool, model: Any, timeout: Time | None) -> Any:
        asked = self._native.ask(to_value(request), everyone, optional_milliseconds("timeout", timeout))
        return decode(await self._finish(asked), model)

    @operation
    async def one(self, request: object, *, model: Any = None, timeout: Time | None = None) -> Any:
        """Asks whichever responder is free first, and waits for 5 s unless `timeout` is given.

        Raises `UnavailableError` if there is none, `RemoteError` if it fails, and `TimedOutError`.
        """
        return await self._ask(request, False, model, timeout)

    @operation
    async def first(self, request: object, *, model: Any = None, timeout: Time | None = None) -> Any:
        """Asks every responder, and gives the first success."""
        return await self._ask(request, True, model, timeout)

    @operation
    async def gather(self, request: object, *, model: Any = None, timeout: Time | None = None) -> Gathered:
        """Asks every responder, and waits for all of them or the timeout."""
        asked = self._native.gather(to_value(request), optional_milliseconds("timeout", timeout))
        answers, failures, silent = await self._finish(asked)
        return Gathered([decode(answer, model) for answer in answers], failures, silent)


class Requests(_Requests, Blocking):
    """A name at which requests get answers."""

    def serve(self, handler: Callable[[Any], object], *, model: Any = None, concurrency: int = 4) -> Service:
        """Answers requests with what `handler` returns, on `concurrency` threads."""
        _handlers.check(handler, blocking=True)
        jobs, withdraw = self._native.serve(concurrency).wait()
        for _ in range(concurrency):
            start_thread(
                "rsc-requests",
                lambda: work_off(jobs, lambda it: handler(decode(it, model)), to_value, self._note),
            )
        return Service(withdraw, self._running)


class AsyncRequests(_Requests, Awaiting):
    """`Requests` for asyncio."""

    def serve(
        self, handler: Callable[[Any], object], *, model: Any = None, concurrency: int = 64
    ) -> Opening[AsyncService]:
        """Answers requests with what `handler` returns, up to `concurrency` at once."""
        _handlers.check(handler, blocking=False)

        async def open() -> AsyncService:
            jobs, withdraw = await finish(self._native.serve(concurrency))
            service = AsyncService(withdraw, self._running)
            work = work_off_async(jobs, lambda it: handler(decode(it, model)), to_value, self._note)
            service._task = asyncio.create_task(work)
            return service

        return Opening(open)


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
        return Change(native[0], _optional(native[1], self._model), _optional(native[2], self._model))

    @operation
    async def insert(self, key: str, value: object) -> bool:
        """Sets a key's value, and says whether the key is new."""
        return await self._finish(self._native.insert(key, _stored(value)))

    @operation
    async def remove(self, key: str) -> Any:
        """Removes a key, and gives the value that Redis had, or None."""
        return _optional(await self._finish(self._native.remove(key)), self._model)

    @operation
    async def compare_and_set(self, key: str, expected: object, new: object) -> bool:
        """Sets a key's value if Redis has `expected` there, and says whether it had. None is absence."""
        values = _stored_or_absent(expected), _stored_or_absent(new)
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
        return _optional(await self._finish(self._native.get(key)), self._model)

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
            return _optional(await self._finish(value), self._model)
        finally:
            value.cancel()

    @operation
    async def put(self, key: str, value: object, *, ttl: Time | None = None) -> None:
        """Stores a value, for the cache's time unless `ttl` is given."""
        await self._finish(self._native.put(key, _stored(value), optional_milliseconds("ttl", ttl)))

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
        work_off(jobs, lambda _: load(), _stored_or_absent, note)


class AsyncCache(_Cache, Awaiting):
    """A `Cache` for asyncio. A loader may be a coroutine function."""

    async def _load(
        self, jobs: Jobs[bool], load: Callable[[], object], note: Callable[[Exception], str]
    ) -> None:
        await work_off_async(jobs, lambda _: load(), _stored_or_absent, note)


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
