"""JSON, to and from dataclasses and Pydantic models. Errors never quote a payload, as they reach logs."""

import dataclasses
import functools
import json
import re
from typing import Any

from ._errors import ConfigError, PayloadError

_LONG_NUMBER = re.compile(r"\d{19}")


@functools.lru_cache(maxsize=256)
def validator(model: Any) -> Any:
    """What validates JSON into `model`."""
    try:
        import pydantic
    except ImportError:
        raise ConfigError("validating into a model needs Pydantic; run `pip install pydantic`") from None
    return pydantic.TypeAdapter(model)


def decode(payload: bytes | str, model: Any = None) -> Any:
    if model is None:
        try:
            return json.loads(payload)
        except json.JSONDecodeError as error:
            cause = f"the payload is not JSON: {error}"
        except (ValueError, RecursionError):
            cause = "the payload is not JSON: it is not UTF-8, or too deep or too large a value"
    else:
        validate = validator(model).validate_json
        from pydantic import ValidationError

        try:
            return validate(payload)
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, it['loc'])) or 'all'}: {it['type']}" for it in error.errors()]
            cause = f"the payload is no {getattr(model, '__name__', model)}: {'; '.join(faults)}"
    # Outside the `except`, so that the exception does not keep one that holds the payload.
    raise PayloadError(cause)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    try:
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value, by_alias=True)
    except (ImportError, ValueError):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON") from None


_ENCODER = json.JSONEncoder(default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def to_json(value: object) -> str:
    """A value as JSON, for a payload. It may hold dataclasses and Pydantic models."""
    return _ENCODER.encode(value)


def _check_integer(digits: str) -> None:
    if not -(2**63) <= int(digits) < 2**64:
        raise ConfigError("an integer beyond 64 bits would be rounded; store it as text")


def to_value(value: object) -> str:
    """The same for the toolkit, which parses what it stores."""
    text = to_json(value)
    if _LONG_NUMBER.search(text):
        json.loads(text, parse_int=_check_integer)
    return text
