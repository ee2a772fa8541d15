"""Keyword options, and their way to the native module. One that is absent or None has its default."""

import json
import math
import os
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

from ._errors import ConfigError, DataLossError
from ._native import Lease

Time: TypeAlias = timedelta | float
"""A `timedelta`, or a number of seconds."""
Data: TypeAlias = bytes | bytearray | str
"""Bytes, or text that is sent as UTF-8."""
_Path: TypeAlias = str | os.PathLike[str]
_Callback: TypeAlias = Callable[[Lease], Awaitable[object] | object]


class ClientOptions(TypedDict, total=False):
    """The options of a client."""

    token: str | None
    """A bearer token. Calls fail once it has expired."""
    username: str | None
    """With `password`, signs in, and does so again whenever the token has expired."""
    password: str | None
    ca_file: _Path | None
    """PEM certificates to trust for `https://` coordinators, in place of the system's."""
    redis: str | None
    """The URLs of the coordinator's Redis, separated by commas."""
    redis_ca: _Path | None
    """PEM certificates to trust for `rediss://`."""
    redis_password_file: _Path | None
    """A file with Redis's password, which is read for each new connection."""
    timeout: Time | None
    """The deadline of each call to the coordinators: 15 s."""
    seeds_only: bool | None
    """Uses only the URLs given, never the addresses that the nodes advertise."""


class _Sending(TypedDict, total=False):
    timeout: Time | None
    """How long one record may take, with all retries: 2 minutes."""
    batch_records: int | None
    """The most records in one batch: 500. A batch never waits to fill."""
    batch_bytes: int | None
    """The most bytes in one batch: 512 KiB."""
    buffer_records: int | None
    """The most records without an outcome: 32,768. Beyond that, sending waits."""
    buffer_bytes: int | None
    """The most bytes in those: 32 MiB."""


class ProducerOptions(_Sending, total=False):
    """The options of a producer."""

    stop_on_failure: bool | None
    """Starts no record after one has failed, so that no key has a hole in its records."""
    on_data_loss: Callable[[DataLossError], object] | None
    """Runs when a shard turns out to have lost writes, on a thread of its own. That is also logged."""


class NamedProducerOptions(_Sending, total=False):
    """The options of a named producer."""

    whole_input: bool | None
    """Says that every run sends its input from the start, so that one that begins later is an error."""
    compare_keys_only: bool | None
    """Compares only numbers and keys with earlier runs, for records whose fields differ each time."""


class ConsumerOptions(TypedDict, total=False):
    """The options of a consumer. In an `AsyncConsumer`, a callback may be a coroutine function."""

    member_id: str | None
    """Unless set, it is `POD_IP` or the host name, the process id and a random part."""
    static_member: bool | None
    """Keeps the member's shards for it while it restarts, until its lease ends. Needs `member_id`."""
    concurrency: int | None
    """Joins as this many members, and so takes as many shares of the shards."""
    parallelism: int | None
    """The most records of one shard in progress at once, each with another key: 1, or 1,024 in iteration."""
    threads: int | None
    """The most threads that call a blocking handler: as `parallelism`. With 1, it is the caller's own."""
    batch_size: int | None
    """The most records in one read, and in one call of a batch handler: 500."""
    retry_backoff: tuple[Time, Time] | None
    """The first and the longest pause before a failed record comes again: 100 ms and 10 s."""
    max_attempts: int | None
    """Makes a record a dead letter once it has failed this often. Unless set, it is retried without end."""
    outputs: list[str] | tuple[str, ...] | None
    """Makes it a stage, whose handler can `emit` records to these streams, exactly once."""
    processing_timeout: Time | None
    """How long a handler or a callback may take before the shards go to other members: 5 minutes."""
    shutdown_timeout: Time | None
    """The longest that leaving the group takes: 25 s."""
    on_assigned: _Callback | None
    """Runs before a grant's first record. If it raises, the shard is granted anew."""
    on_revoked: _Callback | None
    """Runs after a grant's last commit, and before any other member gets the shard."""
    on_lost: _Callback | None
    """Runs when a grant has ended without a handover. Another member may already own the shard."""
    on_data_loss: Callable[[DataLossError], Awaitable[object] | object] | None
    """Runs when Redis turns out to have lost records. That is also logged."""


class StreamSettings(TypedDict, total=False):
    """The settings of a stream, as `rscctl stream create` has them."""

    format: Literal["plain", "packed"] | None
    keep: int | None
    max_len: int | None
    retention: Time | None
    overflow: str | None
    min_replicas: int | None
    min_replicas_auto: bool | None
    autoscale: str | None
    target_rate: int | None


class GroupSettings(TypedDict, total=False):
    """The settings of a group, as `rscctl group create` has them."""

    order: Literal["shard", "key"] | None
    member_lease: Time | None
    rebalance_timeout: Time | None


_TIMES = {
    "timeout",
    "processing_timeout",
    "shutdown_timeout",
    "retention",
    "member_lease",
    "rebalance_timeout",
}


def milliseconds(name: str, time: Time) -> int:
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    if not isinstance(seconds, int | float):
        raise TypeError(f"{name} must be a timedelta or a number of seconds, not {type(time).__name__}")
    if not 0 <= seconds < 2**53 / 1000:
        raise ConfigError(f"{name} is {seconds} s; it must be finite and not negative")
    return math.ceil(round(seconds * 1000, 6))


def optional_milliseconds(name: str, time: Time | None) -> int | None:
    return None if time is None else milliseconds(name, time)


def checked(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """The options that are set, with times in milliseconds, as the native module names them."""
    result: dict[str, Any] = {}
    for name, value in options.items():
        if name not in known.__annotations__:
            raise TypeError(f"there is no option {name!r}; there are {', '.join(known.__annotations__)}")
        if value is None:
            continue
        if name in _TIMES:
            result[f"{name}_ms"] = milliseconds(name, value)
        elif name == "retry_backoff":
            if not isinstance(value, tuple | list) or len(value) != 2:
                raise TypeError("retry_backoff must be a pair: the first pause and the longest")
            result[f"{name}_ms"] = [milliseconds(name, time) for time in value]
        elif name.startswith("on_") and not callable(value):
            raise TypeError(f"{name} must be a function")
        else:
            result[name] = value
    return result


def _path(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"an option cannot be a {type(value).__name__}")


def dumps(**options: object) -> str:
    return json.dumps(options, default=_path)
