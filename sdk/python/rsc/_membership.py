"""What the blocking consumer and the asyncio one share: their options, their one start, and their stop."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from . import _handlers, _native
from ._errors import ClosedError, ConfigError, data_loss
from ._native import Call, Event
from ._options import ConsumerOptions, checked, dumps
from ._signals import Guard


class Membership:
    def __init__(
        self, client: _native.Client, running: set[Any], stream: str, group: str, options: Mapping[str, Any]
    ) -> None:
        self.stream = stream
        """The stream that it reads."""
        self.group = group
        """Its group."""
        self._client = client
        self._running = running
        self._options = checked(options, ConsumerOptions)
        names = [name for name in self._options if name.startswith("on_")]
        self._callbacks: dict[str, Callable[[Any], Any]] = {name: self._options.pop(name) for name in names}
        self._threads: int | None = self._options.pop("threads", None)
        if self._threads is not None and not (isinstance(self._threads, int) and self._threads >= 1):
            raise ConfigError(f"threads is {self._threads!r}; it must be at least 1")
        self._failures = _handlers.Failures(f"group `{group}` of stream `{stream}`")
        self._native: _native.Consumer | None = None
        self._guard: Guard | None = None
        self._process: int | None = None
        self._was_started = False
        self._is_stopping = False
        self._error: BaseException | None = None

    def stop(self) -> None:
        """Begins to finish the records in progress, commit them and leave the group. It does not wait.

        Any thread may call it, also a handler or a signal handler.
        """
        self._is_stopping = True
        if self._native:
            self._native.stop()

    def _join(
        self, *, foreground: bool, events: tuple[str, ...] = (), **defaults: object
    ) -> Call[_native.Consumer]:
        if self._was_started:
            raise ClosedError("a consumer runs only once; make another with `client.consumer`")
        self._was_started = True
        wanted = [
            it for it in ("assigned", "revoked", "lost") if f"on_{it}" in self._callbacks or it in events
        ]
        options = defaults | self._options
        call = self._client.consumer(dumps(stream=self.stream, group=self.group, events=wanted, **options))
        self._guard = Guard(self.stop if foreground else None)
        return call

    def _joined(self, native: _native.Consumer) -> _native.Consumer:
        self._native, self._process = native, os.getpid()
        self._running.add(self)
        if self._is_stopping:
            native.stop()
        return native

    def _is_calling(self) -> bool:
        """Whether the caller is its own handler or callback, which must not wait for its end."""
        raise NotImplementedError

    def _is_ours(self) -> bool:
        """Whether it has joined, and not in the parent of a fork."""
        return self._process == os.getpid()

    def _left(self) -> None:
        """Nothing serves the native consumer from here on."""
        if self._native:
            self._native.give_back()
            self._native.abandon()
        self._running.discard(self)
        if self._guard:
            self._guard.release()

    def _abandon(self) -> None:
        """Leaves the group without waiting for the handlers."""
        self.stop()
        if self._native:
            self._native.abandon()

    def _has_ended_error(self) -> ClosedError:
        return ClosedError(f"the consumer has ended, and has left group `{self.group}`")

    def _fail(self, error: BaseException) -> None:
        """Stops because of an exception that is no handler's failure, and keeps it for whoever waits."""
        self._error = self._error or (error.error() if isinstance(error, _handlers.NeverRan) else error)
        self.stop()

    def _raise(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def _call_back(self, event: Event) -> Any:
        callback = self._callbacks.get(event.callback)
        argument = event.lease if event.report is None else data_loss(event.lease.shard, event.report)
        return callback(argument) if callback else None
