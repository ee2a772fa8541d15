"""Calling the application's functions."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ._limits import TRACEBACK_INTERVAL

log = logging.getLogger("rsc.consumer")


def describe(error: BaseException) -> str:
    """The text that status and dead letters show."""
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


class Failures:
    """Logs the tracebacks of one handler, few enough that a failing handler does not flood the log."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._logged: dict[type, float] = {}

    def note(self, error: Exception) -> str:
        now = time.monotonic()
        if now >= self._logged.get(type(error), now):
            self._logged[type(error)] = now + TRACEBACK_INTERVAL
            log.warning("the handler of %s raised", self._name, exc_info=error)
        return describe(error)


class NeverRan(BaseException):
    """A handler returned its work undone. A retry would not help, so this is no `Exception`."""

    def error(self) -> TypeError:
        return TypeError(*self.args)


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def check(function: object, *, blocking: bool) -> None:
    """Refuses a function whose call would count as a success without running its body."""
    if not callable(function):
        raise TypeError(f"a handler must be a function, not {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a handler must not be a generator, as calling one runs nothing")
    if blocking and is_async(function):
        raise TypeError("a blocking client cannot await a coroutine function; use `AsyncClient`")


def check_result(result: object) -> None:
    """The same for what `check` cannot see, such as a lambda that returns a coroutine."""
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
    elif not inspect.isawaitable(result) and not inspect.isasyncgen(result):
        return
    raise NeverRan(f"the handler returned a {type(result).__name__}, which nothing would run")


async def resolve(result: Any) -> Any:
    """Awaits what a handler returned, and what that gives, until no work is left undone."""
    while inspect.isawaitable(result):
        result = await result
    check_result(result)
    return result


async def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function of either kind."""
    return await resolve(function(*arguments))


def as_async(function: Callable[[Any], Any]) -> Callable[[Any], Awaitable[Any]]:
    return function if is_async(function) else lambda item: call(function, item)
