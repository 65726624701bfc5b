"""A path of a source, which each process opens for itself."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from shardfs._native import Entry, open_root


class Location:
    """Survives a fork and pickling, which the threads behind an `Entry` do not."""

    def __init__(self, find: Callable[[], Entry]) -> None:
        self._find = find
        self._entry: Entry | None = None

    @classmethod
    def root(cls, source: str, arguments: list[str]) -> "Location":
        return cls(partial(_open_root, source, arguments))

    def __truediv__(self, path: str) -> "Location":
        return Location(partial(self._find_below, path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, (self._find,)

    def _find_below(self, path: str) -> Entry:
        return self.entry().find(path)

    def entry(self) -> Entry:
        if self._entry is None or self._entry.is_inherited:
            self._entry = self._find()
        return self._entry

    def read(self) -> bytes:
        entry = self.entry()
        return entry.read_at(0, entry.size)


def _open_root(source: str, arguments: list[str]) -> Entry:
    """Unlike the native function, this one pickles by its name."""
    return open_root(source, arguments)


def pinned(root: Location, tree: str, name: str) -> tuple[Location, dict[str, Any]]:
    """A series or a view by a name that means the same in every process, and its `info.json`."""
    path = f"{tree}/{name.strip('/')}"
    info = json.loads((root / f"{path}/info.json").read())
    version = f"v{info['table']['version']}" if "table" in info else info["fingerprint"]
    bare = path.removesuffix(f"@{version}").removesuffix(f"@{info['fingerprint']}")
    return root / f"{bare}@{version}", info
