"""Values as the toolkit stores them. None stands for an absent one."""

from typing import Any

from .._errors import ConfigError
from .._json import decode, to_value


def optional(json: str | None, model: Any) -> Any:
    return None if json is None else decode(json, model)


def stored(value: object) -> str:
    if value is None:
        raise ConfigError("None stands for an absent value, so it cannot be stored")
    return to_value(value)


def stored_or_absent(value: object) -> str | None:
    return None if value is None else to_value(value)
