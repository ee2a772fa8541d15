"""How one definition of a method serves both the blocking client and the asyncio one.

An `operation` is written as a coroutine that waits with `self._finish`. In a `Blocking` class that never
suspends, so the coroutine is run to its end in one step.
"""

import asyncio
import functools
import itertools
import os
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from ._native import Bell, Call

T = TypeVar("T")
P = ParamSpec("P")


class _Sleepers:
    """The tasks of one event loop that wait for the native module."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = Bell()
        self.tokens = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self._on_ring)

    def _on_ring(self) -> None:
        for token in self.bell.take():
            self.wake(token)

    def wake(self, token: int) -> None:
        future = self.futures.get(token)
        if future is not None and not future.done():
            future.set_result(None)


# Each is kept alive by its loop's reader, and so goes when the loop closes.
_SLEEPERS: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Sleepers] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_SLEEPERS.clear)


async def poll_until(poll: Callable[[Bell, int], T | EllipsisType], timeout: float | None = None) -> T:
    """Calls `poll` until it returns something other than `...`, and sleeps until its token rings.

    After `timeout` it raises `TimeoutError`. Even with 0, the event loop has had a turn by then.
    """
    loop = asyncio.get_running_loop()
    sleepers = _SLEEPERS.get(loop)
    if sleepers is None:
        sleepers = _SLEEPERS[loop] = _Sleepers(loop)
    token, deadline = next(sleepers.tokens), None if timeout is None else loop.time() + timeout
    is_late = False
    while isinstance(result := poll(sleepers.bell, token), EllipsisType):
        if is_late:
            raise TimeoutError
        sleepers.futures[token] = future = loop.create_future()
        timer = None if deadline is None else loop.call_at(deadline, sleepers.wake, token)
        try:
            await future
        finally:
            del sleepers.futures[token]
            if timer:
                timer.cancel()
        is_late = deadline is not None and loop.time() >= deadline
    return result


async def finish(call: Call[T]) -> T:
    """Awaits a call. If the task is cancelled, so is the call."""
    try:
        return await poll_until(call.poll)
    finally:
        call.cancel()


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as returned:
        result: T = returned.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call tried to suspend")


class Waits:
    """The base of a class whose operations are inherited by a blocking class and an asyncio one."""

    async def _finish(self, call: Call[T]) -> T:
        raise NotImplementedError


class Awaiting(Waits):
    """Its operations are coroutine functions."""

    async def _finish(self, call: Call[T]) -> T:
        return await finish(call)


class Blocking(Waits):
    """Its operations are plain methods."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in dir(cls):
            if (method := getattr(cls, name, None)) in _OPERATIONS:
                setattr(cls, name, _blocking(method))

    async def _finish(self, call: Call[T]) -> T:
        return call.wait()


def _blocking(method: Any) -> Any:
    @functools.wraps(method)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        return run_now(method(*args, **kwargs))

    return blocking


_OPERATIONS: list[object] = []

if TYPE_CHECKING:

    class operation(Generic[P, T]):
        def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None: ...
        @overload
        def __get__(self, of: Blocking, owner: type) -> Callable[P, T]: ...
        @overload
        def __get__(self, of: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
        def __get__(self, of: object, owner: type) -> Any: ...

else:

    def operation(method):
        _OPERATIONS.append(method)
        return method


class _Closes(Protocol):
    async def __aexit__(self, *exception: object) -> None: ...


C = TypeVar("C", bound=_Closes)


class Opening(Generic[C]):
    """Something that is about to be opened. Await it, or use it in `async with`, which also closes it."""

    def __init__(self, open: Callable[[], Awaitable[C]]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, C]:
        return self._open().__await__()

    async def __aenter__(self) -> C:
        self._opened = await self._open()
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.__aexit__(*exception)
