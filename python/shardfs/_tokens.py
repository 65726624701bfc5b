"""The tokens of a series, a table or a view, as NumPy arrays."""

import json
import operator
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardfs import _native
from shardfs._handles import Derived, Handle, Pinned, Root
from shardfs._orders import Orders

if TYPE_CHECKING:
    from shardfs._epoch import Epoch

BYTES_AT_ONCE = 256 << 10


class Tokens:
    """One flat array of tokens, which is read by slices."""

    def __init__(self, root: Root, name: str) -> None:
        self._root = root
        self._tokens = Pinned(root, _find, name)
        self._flat = Derived(partial(_flat, self._tokens))
        self.info: dict[str, Any] = json.loads(self._tokens.get().info)
        self.dtype = np.dtype(self.info["dtype"]).newbyteorder("<")

    def __len__(self) -> int:
        return int(self.info["tokens"])

    def __getitem__(self, part: slice) -> NDArray[Any]:
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("tokens are read by a slice with no step, as in tokens[0:2048]")
        start, stop, _ = part.indices(len(self))
        size = max(stop - start, 0) * self.dtype.itemsize
        return np.frombuffer(self._flat.get().read(start, size), self.dtype)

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

        orders = Orders(self.info["fingerprint"], seed, window, length)
        # A wrong length fails here, and not in a worker.
        self._tokens.get().sequences(orders.shuffle(0), max(operator.index(length), 0), [])
        count = len(self) // length
        if len(self) and not count:
            raise ValueError(f"there are {len(self)} tokens, too few for a sequence of {length}")
        read = partial(_read_sequences, self._tokens, self.dtype, length)
        return Epoch(self._root, orders, read, count, rank, world_size)


def _find(root: _native.Entry, name: str) -> _native.Tokens:
    return root.tokens(name)


def _flat(tokens: Handle[_native.Tokens]) -> _native.TokenReader:
    return tokens.get().flat()


def _read_sequences(
    tokens: Handle[_native.Tokens],
    dtype: np.dtype[Any],
    length: int,
    shuffle: _native.Shuffle,
    runs: list[range],
) -> Iterator[NDArray[Any]]:
    plan = [(run.start, run.stop) for run in runs]
    reader = Derived(lambda: tokens.get().sequences(shuffle, length, plan))
    size = length * dtype.itemsize
    at_once = max(BYTES_AT_ONCE // size, 1)
    for positions in runs:
        for start in positions[::at_once]:
            count = min(at_once, positions.stop - start)
            content = reader.get().read(start, count * size)
            yield from np.frombuffer(content, dtype).reshape(count, length)
