"""A path of a source, which each process opens for itself."""

import errno
import json
import os
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

from shardfs._native import Entry, open_root
from shardfs._options import Option, arguments, frozen


class Location:
    """Survives a fork and pickling, which the threads behind an `Entry` do not."""

    _entry: Entry | None = None

    def __truediv__(self, path: str) -> "Location":
        return Below(self, path)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_entry": None}

    def _find(self) -> Entry:
        raise NotImplementedError

    def entry(self) -> Entry:
        if self._entry is None or self._entry.is_inherited:
            self._entry = self._find()
        return self._entry

    def read(self) -> bytes:
        entry = self.entry()
        return entry.read_at(0, entry.size)


class Root(Location):
    """Another process opens it with the versions that this one had pinned by then."""

    def __init__(self, source: str | os.PathLike[str], options: Mapping[str, Option]) -> None:
        url = os.fspath(source)
        self.source = url if "://" in url else os.path.abspath(url)
        self.arguments = arguments(frozen(options))
        self._pins = b""

    def __getstate__(self) -> dict[str, Any]:
        self.save_pins()
        return super().__getstate__()

    def _find(self) -> Entry:
        entry = open_root(self.source, self.arguments, self._pins)
        _open_roots.add(self)
        return entry

    def save_pins(self) -> None:
        if self._entry and not self._entry.is_inherited:
            self._pins = self._entry.pins()


class Below(Location):
    def __init__(self, parent: Location, path: str) -> None:
        self._parent, self._path = parent, path

    def _find(self) -> Entry:
        return self._parent.entry().find(self._path)


class Pinned(Below):
    """One version of a series or a view, which has been read before."""

    def _find(self) -> Entry:
        try:
            return super()._find()
        except FileNotFoundError as error:
            cause = "is no longer as it was when it was opened; open it again"
            raise OSError(errno.ESTALE, cause, self._path) from error


def pinned(root: Root, tree: str, name: str) -> tuple[Location, dict[str, Any]]:
    """A series or a view that is the same in every process, and its `info.json`."""
    path = f"{tree}/{name.strip('/')}"
    # Reading it pins the version. The suffix keeps another from ever taking its place.
    info = json.loads((root / f"{path}/info.json").read())
    suffixes = (f"@{info['fingerprint']}", f"@v{info.get('table', {}).get('version')}")
    return Pinned(root, path if path.endswith(suffixes) else path + suffixes[0]), info


def _save_all_pins() -> None:
    """A forked child cannot ask for them, since another thread may have held their lock."""
    for root in list(_open_roots):
        root.save_pins()


_open_roots: WeakSet[Root] = WeakSet()
os.register_at_fork(before=_save_all_pins)
