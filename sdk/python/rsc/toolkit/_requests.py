"""Requests and their responders."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import _handlers, _native
from .._jobs import work_off, work_off_async
from .._json import decode, to_value
from .._native import Call
from .._options import Time, optional_milliseconds
from .._process import start_thread
from .._waiting import Awaiting, Blocking, Opening, Waits, finish, operation


@dataclass(frozen=True)
class Gathered:
    """What every responder said."""

    answers: list[Any]
    failures: list[str]
    silent: int
    """How many had said nothing at the timeout."""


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
