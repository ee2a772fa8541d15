"""The tree of exceptions. The native module's table of errors decides which one a failure is."""

import json


class Error(Exception):
    """The base of every exception of this package."""

    code: str | None = None
    """The HTTP API's code, such as `STREAM_NOT_FOUND`, if the error has one."""


class ConfigError(Error, ValueError):
    """An option, a name, a variable or a value is missing or not valid."""


class PayloadError(Error, ValueError):
    """A payload is not JSON, or does not fit its model."""


class UnavailableError(Error):
    """The coordinators, Redis or a service are down or busy. The same call may succeed later."""


class RefusedError(Error):
    """The coordinator or Redis refused the call. Trying again will not help."""


class AuthError(RefusedError):
    """The token or password is missing, wrong or expired, or its roles do not allow the call."""


class NotFoundError(RefusedError):
    """No such stream, group or other object."""


class AlreadyExistsError(RefusedError):
    """The stream, group or category exists already."""


class ConflictError(RefusedError):
    """An aggregate is not at the expected version, or a named producer's input has changed."""


class SendError(Error):
    """A write did not succeed."""


class NotStoredError(SendError):
    """The record is not stored and never will be. Sending it again cannot duplicate it."""


class OutcomeUnknownError(SendError):
    """The write may be stored. Sending a record again may duplicate it."""


class FlushError(SendError):
    """Records failed, and nobody had asked for their outcomes before a flush or a close."""

    not_stored: int = 0
    """How many are certainly not stored."""
    unknown: int = 0
    """How many may be stored."""


class ConsumerError(Error):
    """A consumer could not finish its work."""


class SupersededError(Error):
    """A newer consumer has joined with this member id, or a newer producer has taken this name."""


class ShutdownTimeoutError(ConsumerError):
    """A consumer stopped at its deadline. What was not committed will be delivered again."""


class NotCommittedError(ConsumerError):
    """A shard was lost before an acknowledgement was committed. The record may come again."""


class DataLossError(Error):
    """Records or events are gone or damaged."""

    shard: int | None = None
    """The shard, for an `on_data_loss` callback."""


class TimedOutError(Error, TimeoutError):
    """No answer came in time."""


class RemoteError(Error):
    """The responder failed."""


class ClosedError(Error):
    """The object is closed, or the delivery is already settled."""


class ForkedError(Error):
    """The object was made before the process forked. Make a new client in the child."""


_KINDS: dict[str, type[Error]] = {
    "Config": ConfigError,
    "Auth": AuthError,
    "NotFound": NotFoundError,
    "AlreadyExists": AlreadyExistsError,
    "Refused": RefusedError,
    "Unavailable": UnavailableError,
    "NotStored": NotStoredError,
    "OutcomeUnknown": OutcomeUnknownError,
    "Flush": FlushError,
    "Superseded": SupersededError,
    "ShutdownTimeout": ShutdownTimeoutError,
    "NotCommitted": NotCommittedError,
    "DataLoss": DataLossError,
    "Conflict": ConflictError,
    "Timeout": TimedOutError,
    "Remote": RemoteError,
    "Closed": ClosedError,
    "Forked": ForkedError,
    "Internal": Error,
}

# Tracebacks show the name to catch.
for _class in [*_KINDS.values(), PayloadError, SendError, ConsumerError]:
    _class.__module__ = "rsc"


def from_native(text: str) -> Error:
    """The exception for an error of the native module."""
    native = json.loads(text)
    error = _KINDS[native["kind"]](native["message"])
    error.code = native["code"]
    if isinstance(error, FlushError):
        error.not_stored, error.unknown = native["not_stored"], native["unknown"]
    return error


def data_loss(shard: int, report: str) -> DataLossError:
    """What an `on_data_loss` callback gets."""
    error = DataLossError(report)
    error.shard = shard
    return error
