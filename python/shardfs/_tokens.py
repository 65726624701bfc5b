"""The tokens of a series, a table or a view, as NumPy arrays."""

import errno
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardfs._location import Location
from shardfs._orders import Orders

if TYPE_CHECKING:
    from shardfs._epoch import Epoch

BYTES_AT_ONCE = 256 << 10


class Tokens:
    """One flat array of tokens, which is read by slices."""

    def __init__(self, folder: Location, info: dict[str, Any]) -> None:
        if info["dtype"] is None:
            cause = 'its files do not say their type; pass it, as in token_dtype="uint16"'
            raise OSError(errno.EINVAL, cause, info["shards"][0]["name"])
        self.info, self.dtype = info, np.dtype(info["dtype"]).newbyteorder("<")
        self._folder, self._name = folder, f"tokens.{info['dtype']}.bin"
        self._whole = folder / self._name

    def __len__(self) -> int:
        return int(self.info["tokens"])

    def __getitem__(self, part: slice) -> NDArray[Any]:
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("tokens are read by a slice with no step, as in tokens[0:2048]")
        start, stop, _ = part.indices(len(self))
        return _read(self._whole, self.dtype, start, max(stop - start, 0))

    def epoch(
        self,
        seed: int,
        length: int,
        *,
        window: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> "Epoch[NDArray[Any]]":
        """This rank's share of a block shuffle of sequences, each of `length` tokens."""
        # It imports PyTorch, which takes seconds.
        from shardfs._epoch import Epoch

        orders = Orders(self._folder, self.info["fingerprint"], seed, window, (length, self._name))
        count = orders.location(0).entry().size // (length * self.dtype.itemsize)
        if len(self) and not count:
            raise ValueError(f"there are {len(self)} tokens, too few for a sequence of {length}")
        return Epoch(orders, partial(_read_sequences, self.dtype, length), count, rank, world_size)


def _read(file: Location, dtype: np.dtype[Any], start: int, count: int) -> NDArray[Any]:
    content = file.entry().read_at(start * dtype.itemsize, count * dtype.itemsize)
    # PyTorch takes only arrays that can be written.
    return np.frombuffer(content, dtype).copy()


def _read_sequences(
    dtype: np.dtype[Any], length: int, file: Location, positions: range
) -> Iterator[NDArray[Any]]:
    at_once = max(BYTES_AT_ONCE // (length * dtype.itemsize), 1)
    for start in positions[::at_once]:
        count = min(at_once, positions.stop - start)
        yield from _read(file, dtype, start * length, count * length).reshape(count, length)
