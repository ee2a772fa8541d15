"""Tests for your handlers: messages built by hand, and a real throwaway cluster.

With pytest, the fixtures `rsc_cluster` and `rsc_client` need no import.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, overload

from . import _handlers, _native
from ._client import AsyncClient, Client
from ._errors import ConfigError, UnavailableError
from ._limits import CLUSTER_STOP
from ._native import Message
from ._options import Data
from ._waiting import Opening

__all__ = ["Cluster", "Outcome", "Output", "message", "run", "run_async"]


def message(
    payload: Data,
    *,
    key: Data | None = None,
    fields: Mapping[Any, Data] | None = None,
    stream: str = "test",
    shard: int = 0,
    id: str | None = None,
    attempt: int = 1,
    fencing_token: int = 1,
    revoked: bool = False,
    outputs: Iterable[str] = (),
) -> Message:
    """Builds a message. Unless given, its id is above that of every one before.

    `outputs` are the streams that a handler may emit to.
    """
    return _native.build_message(
        key, payload, fields, (stream, shard, id), (attempt, fencing_token, revoked), list(outputs)
    )


@dataclass(frozen=True)
class Output:
    """A record that a stage would store."""

    stream: str
    key: bytes | None
    payload: bytes
    fields: Mapping[str, bytes] = field(default_factory=dict)
    """Without `payload`."""


@dataclass(frozen=True)
class Outcome:
    """What a consumer would do with a message."""

    kind: Literal["acknowledged", "retry", "retry_after", "dead_letter"]
    error: str | None = None
    """The exception of a retry, or the reason for a dead letter."""
    delay: timedelta | None = None
    outputs: list[Output] = field(default_factory=list)


class _Attempt:
    def __init__(self, given: Message | list[Message]) -> None:
        self._is_batch = isinstance(given, list)
        self._trials = [_native.Trial(it) for it in (given if isinstance(given, list) else [given])]
        messages = [trial.message for trial in self._trials]
        self.item: Any = messages if self._is_batch else messages[0]

    def outcome(self, error: Exception | None) -> Outcome | list[Outcome]:
        if isinstance(error, AssertionError):
            raise error
        outcomes = []
        for trial in self._trials:
            kind, text, seconds, emitted = trial.finish(None if error is None else _handlers.describe(error))
            outputs = [Output(stream, key, fields.pop("payload"), fields) for stream, key, fields in emitted]
            outcomes.append(
                Outcome(kind, text, None if seconds is None else timedelta(seconds=seconds), outputs)
            )
        return outcomes if self._is_batch else outcomes[0]


@overload
def run(handler: Callable[[Message], object], given: Message) -> Outcome: ...
@overload
def run(handler: Callable[[list[Message]], object], given: list[Message]) -> list[Outcome]: ...
def run(handler: Callable[[Any], object], given: Message | list[Message]) -> Outcome | list[Outcome]:
    """Calls a handler once, with a message or a batch, as a consumer would. A failed `assert` is raised."""
    _handlers.check(handler, blocking=True)
    attempt = _Attempt(given)
    try:
        _handlers.check_result(handler(attempt.item))
    except _handlers.NeverRan as never:
        raise never.error() from None
    except Exception as error:
        return attempt.outcome(error)
    return attempt.outcome(None)


@overload
async def run_async(handler: Callable[[Message], Awaitable[object]], given: Message) -> Outcome: ...
@overload
async def run_async(
    handler: Callable[[list[Message]], Awaitable[object]], given: list[Message]
) -> list[Outcome]: ...
async def run_async(
    handler: Callable[[Any], Awaitable[object]], given: Message | list[Message]
) -> Outcome | list[Outcome]:
    """The same for a coroutine function."""
    _handlers.check(handler, blocking=False)
    attempt = _Attempt(given)
    try:
        await _handlers.call(handler, attempt.item)
    except _handlers.NeverRan as never:
        raise never.error() from None
    except Exception as error:
        return attempt.outcome(error)
    return attempt.outcome(None)


class Cluster:
    """Three coordinators and a Redis, from `rscctl dev`. Nothing of them outlives `close`.

    It needs `redis-server`, and `rscctl` on the path or in the variable `RSCCTL`.
    """

    def __init__(self) -> None:
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
        program = os.environ.get("RSCCTL") or shutil.which("rscctl", path=path)
        if program is None:
            raise ConfigError(
                "`rscctl` was not found; install the wheel `rsc-tools`, or set RSCCTL to its path"
            )
        with tempfile.TemporaryFile("w+") as errors:
            self._process = subprocess.Popen(
                [program, "dev", "--json"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
            assert self._process.stdout
            try:
                if not (printed := self._process.stdout.readline()):
                    errors.seek(0)
                    raise UnavailableError(f"`rscctl dev` did not start: {errors.read().strip()}")
                self.env: dict[str, str] = json.loads(printed)
                """`RSC_URL`, `RSC_TOKEN` and `RSC_REDIS`."""
            except BaseException:
                self.close()
                raise

    def client(self) -> Client:
        """A new client, signed in as the administrator."""
        return Client.connect(self.env["RSC_URL"], token=self.env["RSC_TOKEN"], redis=self.env["RSC_REDIS"])

    def async_client(self) -> Opening[AsyncClient]:
        """The same for asyncio."""
        return AsyncClient.connect(
            self.env["RSC_URL"], token=self.env["RSC_TOKEN"], redis=self.env["RSC_REDIS"]
        )

    def close(self) -> None:
        """Stops the cluster, and deletes its data."""
        with self._process:
            self._process.terminate()
            try:
                self._process.wait(CLUSTER_STOP)
            except subprocess.TimeoutExpired:
                self._process.kill()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
