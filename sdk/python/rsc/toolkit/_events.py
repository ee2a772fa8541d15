"""Topics whose events reach every subscriber."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from .. import _native
from .._json import decode, to_json
from .._waiting import Awaiting, Blocking, Waits, finish, operation
from ._feed import AsyncFeed, Feed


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
