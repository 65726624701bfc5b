"""The samples of a series, a table or a view."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

from shardfs._location import Location
from shardfs._native import name_of_key
from shardfs._orders import Orders

if TYPE_CHECKING:
    from shardfs._epoch import Epoch

# The bytes of each file, by its name.
Sample = dict[str, bytes]
# Enough to spread the cost of a call, and few enough for samples that are whole videos.
SAMPLES_AT_ONCE = 16


class Dataset:
    """A list of samples. An integer finds one by its index, and a string by its key."""

    def __init__(self, folder: Location, info: dict[str, Any], files: Sequence[str] | None) -> None:
        if isinstance(files, str):
            raise TypeError(f"files is a list of names, as in [{files!r}]")
        self.info, self._count = info, int(info["samples"])
        self._folder, self._by_index, self._by_key = folder, folder / "by-index", folder / "by-key"
        self._files = None
        if files is not None:
            if not (names := list(files)):
                raise ValueError("files is empty, so the samples would be too")
            self._files = self._by_index.entry().resolve_files(self._count, names)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, wanted: SupportsIndex | str) -> Sample:
        if not isinstance(wanted, str):
            return _read(self._by_index, self._files, [self._name(wanted)])[0]
        try:
            keys = self._by_key.entry()
        except FileNotFoundError:
            # This fails with its own message if the whole dataset is gone.
            self._folder.entry()
            raise KeyError(f"{wanted}: the dataset has no keys; pass key_column") from None
        [sample] = keys.read_samples([name_of_key(wanted)], self._files)
        if sample is None:
            raise KeyError(wanted)
        return sample

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Sample]:
        """Fetches a batch in parallel. PyTorch's `DataLoader` calls this."""
        return _read(self._by_index, self._files, list(map(self._name, indices)))

    def __iter__(self) -> Iterator[Sample]:
        return _read_range(self._files, self._by_index, range(len(self)))

    def prefetch(self, indices: Iterable[SupportsIndex]) -> None:
        """Starts to fill the cache with these samples, in this order, and returns at once."""
        self._by_index.entry().prefetch_samples(list(map(self._name, indices)), self._files)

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

        orders = Orders(self._folder, self.info["fingerprint"], seed, window)
        # A wrong seed or window fails here, and not in a worker.
        orders.location(0).entry()
        return Epoch(orders, partial(_read_range, self._files), len(self), rank, world_size)

    def _name(self, wanted: SupportsIndex) -> str:
        index = operator.index(wanted)
        if not -self._count <= index < self._count:
            raise IndexError(f"there is no sample {index} among {self._count}")
        return str(index % self._count)


def _read(folder: Location, files: Sequence[str] | None, names: list[str]) -> list[Sample]:
    samples: list[Any] = folder.entry().read_samples(names, files)
    if None in samples:
        raise IndexError("the dataset has fewer samples in this process than where it was opened")
    return samples


def _read_range(files: Sequence[str] | None, folder: Location, numbers: range) -> Iterator[Sample]:
    for start in range(0, len(numbers), SAMPLES_AT_ONCE):
        yield from _read(folder, files, list(map(str, numbers[start : start + SAMPLES_AT_ONCE])))
