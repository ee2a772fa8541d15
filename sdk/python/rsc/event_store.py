"""The event store, from `client.event_store(category)`."""

import asyncio
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, Literal

from . import _handlers, _native
from ._errors import ConfigError
from ._jobs import work_off, work_off_async
from ._json import decode
from ._native import Call, Jobs
from ._options import Data, Time, optional_milliseconds
from ._signals import Guard
from ._waiting import Awaiting, Blocking, Waits, finish, operation

__all__ = [
    "AsyncEventStore",
    "AsyncProjection",
    "Event",
    "EventStore",
    "Loaded",
    "Projection",
    "Recorded",
    "Snapshot",
]

_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


def _bytes(data: Data) -> bytes:
    if not isinstance(data, Data):
        raise TypeError(f"a payload must be bytes or str, not {type(data).__name__}; see `rsc.to_json`")
    return data.encode() if isinstance(data, str) else bytes(data)


@dataclass(frozen=True)
class Event:
    """Something that happened to an aggregate."""

    type: str
    payload: Data = field(repr=False)
    """Any bytes. An event that was read has `bytes`."""
    _: KW_ONLY
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    """How the store recognises a repeated append. Derive it from a request to make that safe to repeat."""
    schema_version: int = 1
    time: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
    metadata: Mapping[str, str] = field(default_factory=dict)

    def json(self, model: Any = None) -> Any:
        """The payload, parsed, and validated into `model` if one is given."""
        return decode(_bytes(self.payload), model)


@dataclass(frozen=True, kw_only=True)
class Recorded(Event):
    """An event in its place."""

    aggregate: str
    version: int
    """Its place in the aggregate, from 1 and without gaps."""
    fencing_token: int | None = None
    """In a projection, a number that rises whenever the aggregate gets a new owner."""


@dataclass(frozen=True)
class Snapshot:
    """An aggregate's state as of one version."""

    version: int
    payload: Data = field(repr=False)
    schema_version: int = 1


@dataclass(frozen=True)
class Loaded:
    """An aggregate's snapshot, its events after that, and the version that they lead to."""

    snapshot: Snapshot | None
    events: list[Recorded]
    version: int


def _fields(event: Event) -> "_native._EventFields":
    time = (event.time.astimezone(timezone.utc) - _EPOCH) // _MICROSECOND
    return str(event.id), event.type, event.schema_version, time, dict(event.metadata), _bytes(event.payload)


def _recorded(native: "_native._Recorded", fencing_token: int | None = None) -> Recorded:
    aggregate, version, (id, type, schema_version, time, metadata, payload) = native
    return Recorded(
        type,
        payload,
        id=uuid.UUID(id),
        schema_version=schema_version,
        time=_EPOCH + time * _MICROSECOND,
        metadata=metadata,
        aggregate=aggregate,
        version=version,
        fencing_token=fencing_token,
    )


class _Projection:
    def __init__(
        self, store: "_EventStore", name: str, member_id: str | None, parallelism: int, timeout: Time | None
    ) -> None:
        self._store, self._running = store._native, store._running
        self._options = name, member_id, parallelism, optional_milliseconds("processing_timeout", timeout)
        self._note = _handlers.Failures(f"projection `{name}`").note
        self._native: _native.Projection | None = None
        self._is_stopping = False
        # The threads or tasks that call its handler, and so must not wait for its end.
        self._callers: weakref.WeakSet[Any] = weakref.WeakSet()

    def stop(self) -> None:
        """Makes `run` finish what is in progress, record how far it has come, and return."""
        self._is_stopping = True
        if self._native:
            self._native.stop()

    @contextmanager
    def _joined(
        self, on_end: Callable[[], None]
    ) -> Iterator[tuple[Jobs[tuple["_native._Recorded", int]], Call[object]]]:
        self._native, jobs, ended = self._store.subscribe(*self._options)
        guard = Guard(self.stop)
        self._running.add(self)
        try:
            if self._is_stopping:
                self.stop()
            yield jobs, ended
        finally:
            self._is_stopping = True
            self._native.abandon()
            self._running.discard(self)
            guard.release()
            on_end()


class Projection(_Projection):
    """One member of a projection. A new projection gets every event since the category's first."""

    _has_ended: threading.Event | None = None

    def run(self, handler: Callable[[Recorded], object]) -> None:
        """Calls `handler` for each event, until `stop`, Ctrl-C, SIGTERM or a final error.

        An aggregate's next event comes only after the one before has succeeded. After a crash the latest
        events can come again, so store each aggregate's version with its result.
        """
        _handlers.check(handler, blocking=True)
        self._has_ended = threading.Event()
        self._callers.add(threading.current_thread())
        with self._joined(self._has_ended.set) as (jobs, ended):
            work_off(jobs, lambda it: handler(_recorded(*it)), lambda _: None, self._note)
            ended.wait()

    def close(self) -> None:
        """Stops, and waits until `run` has finished. From within the handler, it can only stop."""
        self.stop()
        if self._has_ended and self in self._running and not self._is_calling():
            self._has_ended.wait()

    def _is_calling(self) -> bool:
        return threading.current_thread() in self._callers


class AsyncProjection(_Projection):
    """A `Projection` for asyncio."""

    _has_ended: asyncio.Event | None = None

    async def run(self, handler: Callable[[Recorded], object]) -> None:
        """See `Projection.run`. If this task is cancelled, the handlers in progress finish first."""
        _handlers.check(handler, blocking=False)

        def handle(item: tuple["_native._Recorded", int]) -> object:
            self._callers.add(asyncio.current_task())
            return handler(_recorded(*item))

        self._has_ended = asyncio.Event()
        with self._joined(self._has_ended.set) as (jobs, ended):
            work = work_off_async(jobs, handle, lambda _: None, self._note)
            working = asyncio.create_task(work)
            try:
                await asyncio.wait([working])
            except asyncio.CancelledError:
                self.stop()
                await working
                raise
            await finish(ended)

    async def close(self) -> None:
        """See `Projection.close`."""
        self.stop()
        if self._has_ended and self in self._running and not self._is_calling():
            await self._has_ended.wait()

    def _is_calling(self) -> bool:
        return asyncio.current_task() in self._callers


class _EventStore(Waits):
    def __init__(self, native: _native.EventStore, running: set[Any]) -> None:
        self._native, self._running = native, running

    @operation
    async def append(
        self, aggregate: str, events: Iterable[Event], *, expected: int | Literal["any", "exists"]
    ) -> int:
        """Appends events, all or none, and returns the aggregate's new version.

        Raises `ConflictError` unless the aggregate is at the version `expected`, which is 0 for a new one.
        After `OutcomeUnknownError`, append the same events again to find out: they are stored once.
        """
        if expected not in ("any", "exists") and not (isinstance(expected, int) and expected >= 0):
            raise ConfigError(f"expected is {expected!r}; it must be a version, 'any' or 'exists'")
        version = expected if isinstance(expected, int) else None
        fields = [_fields(event) for event in events]
        return await self._finish(self._native.append(aggregate, fields, version, expected == "exists"))

    @operation
    async def read(
        self, aggregate: str, *, start: int | None = None, backward: bool = False, limit: int | None = None
    ) -> list[Recorded]:
        """An aggregate's events, beginning with the version `start`."""
        return [
            _recorded(it) for it in await self._finish(self._native.read(aggregate, backward, start, limit))
        ]

    @operation
    async def version(self, aggregate: str) -> int:
        """The version of an aggregate's last event, or 0 if it has none."""
        return await self._finish(self._native.version(aggregate))

    @operation
    async def load(self, aggregate: str) -> Loaded:
        """An aggregate's snapshot and every event after it."""
        snapshot, events, version = await self._finish(self._native.load(aggregate))
        return Loaded(Snapshot(*snapshot) if snapshot else None, [_recorded(it) for it in events], version)

    @operation
    async def save_snapshot(self, aggregate: str, snapshot: Snapshot) -> bool:
        """Keeps a snapshot in place of the last, and says whether it did: an older one is ignored."""
        payload = _bytes(snapshot.payload)
        saved = self._native.save_snapshot(aggregate, snapshot.version, payload, snapshot.schema_version)
        return await self._finish(saved)

    @operation
    async def lag(self, projection: str) -> int:
        """The commits that a projection has yet to handle."""
        return await self._finish(self._native.lag(projection))

    @operation
    async def flush(self) -> None:
        """Waits until the feed has every commit of this store, so that projections need no sweep."""
        await self._finish(self._native.flush())


class EventStore(_EventStore, Blocking):
    """One category of aggregates. Leaving a `with` block flushes it."""

    def subscribe(
        self, name: str, *, member_id: str | None = None, processing_timeout: Time | None = None
    ) -> Projection:
        """Prepares to work on the projection `name`.

        If a handler takes longer than `processing_timeout`, 5 minutes unless given, the member leaves, and
        `run` raises `TimedOutError`.
        """
        return Projection(self, name, member_id, 1, processing_timeout)

    def __enter__(self) -> "EventStore":
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()


class AsyncEventStore(_EventStore, Awaiting):
    """An `EventStore` for asyncio."""

    def subscribe(
        self,
        name: str,
        *,
        member_id: str | None = None,
        parallelism: int = 1,
        processing_timeout: Time | None = None,
    ) -> AsyncProjection:
        """See `EventStore.subscribe`. `parallelism` is the most commits of one shard in progress at once."""
        return AsyncProjection(self, name, member_id, parallelism, processing_timeout)

    async def __aenter__(self) -> "AsyncEventStore":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.flush()
