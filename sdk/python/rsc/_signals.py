"""Makes Ctrl-C and SIGTERM leave a group gracefully, where the program has no handlers of its own.

The first signal stops the consumers that the main thread is running, and their calls return. Any other acts
as usual, but for SIGTERM while consumers run in the background: it raises `SystemExit`, so that they close.
"""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_previous: dict[int, Any] = {}
_guards: set["Guard"] = set()


class Guard:
    """Handles the signals until it is released. Outside the main thread it does nothing."""

    def __init__(self, stop: Callable[[], object] | None) -> None:
        """`stop` is for a consumer in the foreground."""
        self.stop = stop
        self.was_signalled = False
        if threading.current_thread() is threading.main_thread():
            _guards.add(self)
            for number in (signal.SIGINT, signal.SIGTERM):
                if _is_default(signal.getsignal(number)):
                    _previous[number] = signal.signal(number, _handle)

    def release(self) -> None:
        _guards.discard(self)
        if not _guards and threading.current_thread() is threading.main_thread():
            _restore()


def _is_asyncios(handler: object) -> bool:
    """`asyncio.run` sets one that cancels its task the first time, and then raises KeyboardInterrupt."""
    return getattr(getattr(handler, "func", None), "__module__", None) == "asyncio.runners"


def _is_default(handler: object) -> bool:
    return _is_asyncios(handler) or handler in (signal.SIG_DFL, signal.default_int_handler)


def _restore() -> None:
    while _previous:
        number, handler = _previous.popitem()
        if signal.getsignal(number) is _handle:
            signal.signal(number, handler)


def _handle(number: int, frame: FrameType | None) -> None:
    fresh = [guard for guard in list(_guards) if not guard.was_signalled]
    for guard in fresh:
        guard.was_signalled = True
    if stops := [guard.stop for guard in fresh if guard.stop]:
        for stop in stops:
            stop()
    elif _guards and not fresh and _is_asyncios(_previous.get(number)):
        # It may not have seen the first signal, and would take this one for that.
        raise KeyboardInterrupt
    elif callable(previous := _previous.get(number)):
        previous(number, frame)
    elif fresh:
        raise SystemExit(128 + number)
    else:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _after_fork() -> None:
    _guards.clear()
    _restore()


os.register_at_fork(after_in_child=_after_fork)
