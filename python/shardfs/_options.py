"""Keyword arguments as the command's options."""

import os
from collections.abc import Mapping, Sequence

Value = str | int | float | os.PathLike[str]
# A list repeats the option, and a mapping does so with `key=value`.
Option = Value | bool | None | Sequence[Value] | Mapping[str, Value]


def arguments(options: Mapping[str, Option]) -> list[str]:
    found = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is None or isinstance(value, bool):
            found += [flag] if value else []
        elif isinstance(value, Mapping):
            found += [f"{flag}={key}={_text(own)}" for key, own in value.items()]
        elif isinstance(value, str) or not isinstance(value, Sequence):
            found.append(f"{flag}={_text(value)}")
        else:
            found += [f"{flag}={_text(own)}" for own in value]
    return found


def _text(value: Value) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
