"""Objects of the library, which each process opens for itself."""

import errno
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakSet

from shardfs._native import Entry, open_root
from shardfs._options import frozen, keywords

if TYPE_CHECKING:
    from shardfs._native import _Corpus, _OfProcess

Native = TypeVar("Native", bound="_OfProcess")
Corpus = TypeVar("Corpus", bound="_Corpus")


class Handle(Generic[Native]):
    """Survives a fork and pickling, which the threads behind a native object do not."""

    _native: Native | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": None}

    def _open(self) -> Native:
        raise NotImplementedError

    def get(self) -> Native:
        if self._native is None or self._native.is_inherited:
            self._native = self._open()
        return self._native


class Root(Handle[Entry]):
    """Another process opens it with the versions that this one had pinned by then."""

    def __init__(self, source: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
        url = os.fspath(source)
        self._source = url if "://" in url else os.path.abspath(url)
        self._options = keywords(frozen(options))
        self._pins = b""

    @property
    def identity(self) -> str:
        """Equal for roots of one source with the same options."""
        return repr([self._source, sorted(self._options.items())])

    def __getstate__(self) -> dict[str, Any]:
        self.save_pins()
        return super().__getstate__()

    def _open(self) -> Entry:
        entry = open_root(self._source, self._options, self._pins)
        _open_roots.add(self)
        return entry

    def save_pins(self) -> None:
        if self._native and not self._native.is_inherited:
            self._pins = self._native.pins()


class Pinned(Handle[Corpus]):
    """A series or a view that has the same version in every process."""

    def __init__(self, root: Root, find: Callable[[Entry, str], Corpus], name: str) -> None:
        self._root = root
        self._find = find
        self._native = find(root.get(), name)
        self._name = self._native.pinned_name

    def _open(self) -> Corpus:
        try:
            return self._find(self._root.get(), self._name)
        except FileNotFoundError as error:
            cause = "is no longer as it was when it was opened; open it again"
            raise OSError(errno.ESTALE, cause, self._name) from error


class Derived(Handle[Native]):
    """What `derive` makes of other handles. It can be pickled if `derive` can."""

    def __init__(self, derive: Callable[[], Native]) -> None:
        self._derive = derive

    def _open(self) -> Native:
        return self._derive()


def _save_all_pins() -> None:
    """A forked child cannot ask for them, since another thread may have held their lock."""
    for root in list(_open_roots):
        root.save_pins()


_open_roots: WeakSet[Root] = WeakSet()
os.register_at_fork(before=_save_all_pins)
