"""Keyword arguments as the command's options."""

import os
from collections.abc import Mapping, Sequence

Value = str | int | float | os.PathLike[str]
# A list repeats the option, and a mapping does so with `key=value`.
Option = Value | bool | None | Sequence[Value] | Mapping[str, Value | Sequence[Value]]

# These decide what is read, so a worker must not take them from its own environment.
OF_DATA = ["endpoint_url", "index_url", "tree", "format", "series", "views"]
OF_DATA += ["key_column", "sample_key", "token_column", "token_dtype"]


def frozen(options: Mapping[str, Option]) -> dict[str, Option]:
    """The same options for any working folder, with those that variables give."""
    found = dict(options)
    for name in OF_DATA:
        if found.get(name) is None:
            found[name] = os.environ.get(f"SHARDFS_{name.upper()}") or None
    for name in ["views", "cache_dir"]:
        if isinstance(path := found.get(name), str | os.PathLike):
            found[name] = os.path.abspath(path)
    return found


def arguments(options: Mapping[str, Option]) -> list[str]:
    found = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is None or isinstance(value, bool):
            found += [flag] if value else []
        elif isinstance(value, Mapping):
            found += [f"{flag}={key}={one}" for key, own in value.items() for one in _texts(own)]
        else:
            found += [f"{flag}={one}" for one in _texts(value)]
    return found


def _texts(value: Value | Sequence[Value]) -> list[str]:
    values = [value] if isinstance(value, str) or not isinstance(value, Sequence) else value
    return [os.fspath(one) if isinstance(one, os.PathLike) else str(one) for one in values]
