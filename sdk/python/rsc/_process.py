"""What concerns the whole process: logs, metrics, forks and the exit."""

import atexit
import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import _native
from ._limits import LOG_LEVEL_INTERVAL

_LOGGERS = ["rsc", "rsc.consumer", "rsc.producer", "rsc.redis", "rsc.toolkit", "rsc.event_store"]
_prepared = threading.Lock()
_passing = threading.RLock()


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """Starts a thread that does not keep the process from exiting."""
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread


def pass_logs() -> None:
    """Hands the native module's log records to `logging`."""
    lowest = min(logging.getLogger(name).getEffectiveLevel() for name in _LOGGERS)
    with _passing:
        for level, name, message in _native.take_logs(max(0, min(lowest, 255))):
            logging.getLogger(name).log(level, "%s", message)


def _keep_passing_logs() -> None:
    while True:
        _native.wait_for_logs(LOG_LEVEL_INTERVAL)
        pass_logs()


def prepare() -> None:
    """Runs before each client connects."""
    pass_logs()
    if not _prepared.acquire(blocking=False):
        return
    start_thread("rsc-logs", _keep_passing_logs)
    if "multiprocessing.util" in sys.modules:
        if sys.modules["multiprocessing"].parent_process():
            _exit_with_child(_exit)
        else:
            # A forkserver's child imports the main module before it knows its parent or keeps finalizers.
            sys.modules["multiprocessing.util"].register_after_fork(_exit, _exit_with_child)


def _exit_with_child(exit: Callable[[], None]) -> None:
    """A child of `multiprocessing` ends without running `atexit`."""
    sys.modules["multiprocessing.util"].Finalize(None, exit, exitpriority=0)


def _exit() -> None:
    _native.exit()
    pass_logs()


def _after_fork() -> None:
    global _prepared, _passing
    _prepared, _passing = threading.Lock(), threading.RLock()
    _native.after_fork()


def metrics() -> list[dict[str, Any]]:
    """The present value of every metric: its `name`, `help`, `labels` and `type`, and its `value`, or for a
    histogram its `count`, `sum` and `buckets`."""
    samples: list[dict[str, Any]] = json.loads(_native.metrics())
    return samples


atexit.register(_exit)
os.register_at_fork(after_in_child=_after_fork)
