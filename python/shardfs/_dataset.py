"""The samples of a series, a table or a view."""

import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

from shardfs import _native
from shardfs._handles import Derived, Handle, Pinned, Root
from shardfs._orders import Orders

if TYPE_CHECKING:
    from shardfs._epoch import Epoch

# The bytes of each file, by its name.
Sample = dict[str, bytes]


class Dataset:
    """A list of samples. An integer finds one by its index, and a string by its key."""

    def __init__(self, root: Root, name: str, files: Sequence[str] | None) -> None:
        if isinstance(files, str):
            raise TypeError(f"files is a list of names, as in [{files!r}]")
        self._root = root
        self._samples: Handle[_native.Dataset] = Pinned(root, _find, name)
        self.info: dict[str, Any] = json.loads(self._samples.get().info)
        self._count = int(self.info["samples"])
        if files is not None:
            if not (names := list(files)):
                raise ValueError("files is empty, so the samples would be too")
            choices = self._samples.get().resolve(names)
            self._samples = Derived(partial(_select, self._samples, choices))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, wanted: SupportsIndex | str) -> Sample:
        index = self._index_of(wanted) if isinstance(wanted, str) else self._checked(wanted)
        return self._samples.get().read([index])[0]

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Sample]:
        """Fetches a batch in parallel. PyTorch's `DataLoader` calls this."""
        return self._samples.get().read(list(map(self._checked, indices)))

    def __iter__(self) -> Iterator[Sample]:
        return _read(self._samples, None, [range(len(self))])

    def prefetch(self, indices: Iterable[SupportsIndex]) -> None:
        """Starts to fill the cache with these samples, in this order, and returns at once."""
        self._samples.get().prefetch(list(map(self._checked, indices)))

    def epoch(
        self,
        seed: int,
        *,
        window: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> "Epoch[Sample]":
        """This rank's share of a block shuffle. `window` is a size such as "256M"."""
        # It imports PyTorch, which takes seconds.
        from shardfs._epoch import Epoch

        orders = Orders(self.info["fingerprint"], seed, window)
        return Epoch(self._root, orders, partial(_read, self._samples), len(self), rank, world_size)

    def _checked(self, wanted: SupportsIndex) -> int:
        index = operator.index(wanted)
        if not -self._count <= index < self._count:
            raise IndexError(f"there is no sample {index} among {self._count}")
        return index % self._count

    def _index_of(self, key: str) -> int:
        samples = self._samples.get()
        if not samples.has_keys:
            raise KeyError(f"{key}: the dataset has no keys; pass key_column")
        if (index := samples.index_of(key)) is None:
            raise KeyError(key)
        return index


def _find(root: _native.Entry, name: str) -> _native.Dataset:
    return root.dataset(name)


def _select(samples: Handle[_native.Dataset], choices: "list[_native.Choice]") -> _native.Dataset:
    return samples.get().select(choices)


def _read(
    samples: Handle[_native.Dataset], shuffle: _native.Shuffle | None, runs: list[range]
) -> Iterator[Sample]:
    plan = [(run.start, run.stop) for run in runs]
    reader = Derived(lambda: samples.get().reader(shuffle, plan))
    for position, stop in plan:
        while position < stop:
            batch = reader.get().read_next(position, stop)
            position += len(batch)
            # No sample is kept here once the caller has it.
            while batch:
                yield batch.pop(0)
