"""The handle that everything else starts from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native
from ._admin import Admin, AsyncAdmin, to_base64
from ._async_consumer import AsyncConsumer
from ._consumer import Consumer
from ._handlers import check
from ._membership import Membership
from ._named import AsyncNamedProducer, NamedProducer
from ._options import (
    ClientOptions,
    ConsumerOptions,
    Data,
    NamedProducerOptions,
    ProducerOptions,
    Time,
    checked,
    dumps,
    optional_milliseconds,
)
from ._peek import AsyncPeek, Peek
from ._process import pass_logs, prepare
from ._producer import AsyncProducer, Producer
from ._waiting import Awaiting, Blocking, Opening, Waits, finish, run_now
from .event_store import AsyncEventStore, AsyncProjection, EventStore, Projection
from .toolkit import AsyncToolkit, Toolkit

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = TypeVar("P", Producer, AsyncProducer)
N = TypeVar("N", NamedProducer, AsyncNamedProducer)


def _connect(url: str | None, options: Mapping[str, Any]) -> _native.Call[_native.Client]:
    prepare()
    return _native.connect(dumps(url=url, **checked(options, ClientOptions)))


def _peek_options(
    stream: str, key: Data | None, since: datetime | None, until: datetime | None, follow: bool
) -> str:
    since_ms, until_ms = (
        None if it is None else max(0, math.floor(it.timestamp() * 1000)) for it in (since, until)
    )
    encoded = None if key is None else to_base64(key)
    return dumps(stream=stream, key=encoded, since_ms=since_ms, until_ms=until_ms, follow=follow)


class _Client(Waits):
    def __init__(self, native: _native.Client) -> None:
        if not isinstance(native, _native.Client):
            raise TypeError(f"make a client with `{type(self).__name__}.from_env()` or `.connect(url)`")
        self._native = native
        # Its consumers, projections and services that have not ended.
        self._running: set[Any] = set()

    def _stop_consumers(self) -> bool:
        """Returns whether the caller can wait for them."""
        running = list(self._running)
        for each in running:
            each.stop()
        return not any(
            isinstance(it, Membership | Projection | AsyncProjection) and it._is_calling() for it in running
        )

    async def _named_producer(self, kind: type[N], stream: str, name: str, given: Mapping[str, Any]) -> N:
        options = checked(given, NamedProducerOptions)
        own = {it: options.pop(it, None) for it in ("whole_input", "compare_keys_only")}
        starting = self._native.named_producer(
            dumps(producer={"stream": stream, **options}, name=name, **own)
        )
        return kind(await self._finish(starting), stream, name)

    async def _producer(self, kind: type[P], stream: str, given: Mapping[str, Any]) -> P:
        options = checked(given, ProducerOptions)
        if on_data_loss := options.pop("on_data_loss", None):
            check(on_data_loss, blocking=True)
        native = await self._finish(self._native.producer(dumps(stream=stream, **options)))
        return kind(native, stream, on_data_loss)


class Client(_Client, Blocking):
    """A connection to one cluster and its Redis. Threads may share it, so a process needs only one.

    Leaving a `with` block closes it. It cannot be used across a `fork`: make a new one in the child.
    """

    @classmethod
    def from_env(cls, **options: Unpack[ClientOptions]) -> Client:
        """Connects with `RSC_URL`, `RSC_TOKEN`, `RSC_REDIS` and the like. Options override the variables."""
        return cls(_connect(None, options).wait())

    @classmethod
    def connect(cls, url: str, **options: Unpack[ClientOptions]) -> Client:
        """Connects to the coordinators at `url`, which may be several separated by commas."""
        return cls(_connect(url, options).wait())

    @property
    def admin(self) -> Admin:
        """The calls that manage streams and groups."""
        return Admin(self._native)

    def producer(self, stream: str, **options: Unpack[ProducerOptions]) -> Producer:
        """Starts a producer. From then on, sending needs only Redis."""
        return run_now(self._producer(Producer, stream, options))

    def named_producer(
        self, stream: str, name: str, **options: Unpack[NamedProducerOptions]
    ) -> NamedProducer:
        """Starts a run of the producer `name`, and stops any earlier one."""
        return run_now(self._named_producer(NamedProducer, stream, name, options))

    def consumer(self, stream: str, group: str, **options: Unpack[ConsumerOptions]) -> Consumer:
        """Prepares to read `stream` as a member of `group`."""
        return Consumer(self._native, self._running, stream, group, options)

    def peek(
        self,
        stream: str,
        *,
        key: Data | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        follow: bool = False,
    ) -> Peek:
        """Reads a stream without a group, from the oldest record that is kept, and changes nothing."""
        return Peek(self._native, _peek_options(stream, key, since, until, follow))

    def toolkit(
        self, namespace: str, *, timeout: Time | None = None, min_replicas: int | None = None
    ) -> Toolkit:
        """Events, requests, maps and caches. Programs with one `namespace` share them by name."""
        native = self._native.toolkit(namespace, optional_milliseconds("timeout", timeout), min_replicas)
        return Toolkit(native, self._running)

    def event_store(self, category: str, *, timeout: Time | None = None) -> EventStore:
        """Opens a category that `admin.create_category` has made."""
        opening = self._native.event_store(category, optional_milliseconds("timeout", timeout))
        return EventStore(opening.wait(), self._running)

    def close(self) -> None:
        """Closes consumers and projections, then flushes producers and events. Raises what those would.

        From within a handler, it can only stop the consumers.
        """
        if not self._stop_consumers():
            return
        with ExitStack() as stack:
            stack.callback(pass_logs)
            stack.callback(lambda: self._native.close().wait())
            for running in list(self._running):
                stack.callback(running.close)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_Client, Awaiting):
    """A `Client` for asyncio. It has the same names, and whatever may wait is awaited."""

    @classmethod
    def _opening(cls, url: str | None, options: Mapping[str, Any]) -> Opening[AsyncClient]:
        async def connect() -> AsyncClient:
            return cls(await finish(_connect(url, options)))

        return Opening(connect)

    @classmethod
    def from_env(cls, **options: Unpack[ClientOptions]) -> Opening[AsyncClient]:
        """Connects with `RSC_URL`, `RSC_TOKEN`, `RSC_REDIS` and the like. Options override the variables."""
        return cls._opening(None, options)

    @classmethod
    def connect(cls, url: str, **options: Unpack[ClientOptions]) -> Opening[AsyncClient]:
        """Connects to the coordinators at `url`, which may be several separated by commas."""
        return cls._opening(url, options)

    @property
    def admin(self) -> AsyncAdmin:
        """The calls that manage streams and groups."""
        return AsyncAdmin(self._native)

    def producer(self, stream: str, **options: Unpack[ProducerOptions]) -> Opening[AsyncProducer]:
        """Starts a producer. From then on, sending needs only Redis."""
        return Opening(lambda: self._producer(AsyncProducer, stream, options))

    def named_producer(
        self, stream: str, name: str, **options: Unpack[NamedProducerOptions]
    ) -> Opening[AsyncNamedProducer]:
        """Starts a run of the producer `name`, and stops any earlier one."""
        return Opening(lambda: self._named_producer(AsyncNamedProducer, stream, name, options))

    def consumer(self, stream: str, group: str, **options: Unpack[ConsumerOptions]) -> AsyncConsumer:
        """Prepares to read `stream` as a member of `group`."""
        return AsyncConsumer(self._native, self._running, stream, group, options)

    def peek(
        self,
        stream: str,
        *,
        key: Data | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        follow: bool = False,
    ) -> AsyncPeek:
        """Reads a stream without a group, from the oldest record that is kept, and changes nothing."""
        return AsyncPeek(self._native, _peek_options(stream, key, since, until, follow))

    def toolkit(
        self, namespace: str, *, timeout: Time | None = None, min_replicas: int | None = None
    ) -> AsyncToolkit:
        """Events, requests, maps and caches. Programs with one `namespace` share them by name."""
        native = self._native.toolkit(namespace, optional_milliseconds("timeout", timeout), min_replicas)
        return AsyncToolkit(native, self._running)

    def event_store(self, category: str, *, timeout: Time | None = None) -> Opening[AsyncEventStore]:
        """Opens a category that `admin.create_category` has made."""

        async def open() -> AsyncEventStore:
            opening = self._native.event_store(category, optional_milliseconds("timeout", timeout))
            return AsyncEventStore(await finish(opening), self._running)

        return Opening(open)

    async def close(self) -> None:
        """Closes consumers and projections, then flushes producers and events. Raises what those would.

        From within a handler, it can only stop the consumers.
        """
        if not self._stop_consumers():
            return
        async with AsyncExitStack() as stack:
            stack.callback(pass_logs)
            stack.push_async_callback(lambda: finish(self._native.close()))
            for running in list(self._running):
                stack.push_async_callback(running.close)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
