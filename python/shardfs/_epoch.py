"""One rank's share of a shuffled epoch, which can be saved and resumed."""

import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from shardfs._location import Location
from shardfs._shares import Part

STATE_VERSION = 1
HAS_TORCH = find_spec("torch") is not None

if HAS_TORCH:
    from torch import distributed
    from torch.utils.data import get_worker_info
# `DataLoader` goes by the base class.
if HAS_TORCH and not TYPE_CHECKING:
    from torch.utils.data import IterableDataset as Base
else:

    class Base:
        pass


Item = TypeVar("Item")


def order_name(seed: int, window: str | None) -> str:
    return f"{seed}-{window}" if window else str(seed)


class Epoch(Base, Generic[Item]):
    """Iterates over this rank's items. In a `DataLoader`, each worker takes a part of them."""

    def __init__(
        self,
        location: Location,
        read: Callable[[Location, range], Iterator[Item]],
        count: int,
        order: str,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self._location, self._read, self._count, self._order = location, read, count, order
        own_rank, own_size = _rank_and_world_size()
        self.rank = own_rank if rank is None else rank
        self.world_size = own_size if world_size is None else world_size
        if not 0 <= self.rank < self.world_size:
            raise ValueError(f"there is no rank {self.rank} among {self.world_size}")
        self._part: Part | None = None
        # The worker and the number of workers that a loaded state is for, until it is used.
        self._resumes: tuple[int, int] | None = None

    def __len__(self) -> int:
        """The items of a whole epoch on this rank."""
        return self._count // self.world_size

    def __iter__(self) -> Iterator[Item]:
        if self._resumes not in (None, _worker()):
            raise ValueError(
                "the state is of another worker, or of another number of workers; "
                "save and load it through a StatefulDataLoader with the same num_workers"
            )
        part = self._part if self._part and self._resumes else self._new_part()
        self._part, self._resumes = part, None
        return self._items(part)

    def _items(self, part: Part) -> Iterator[Item]:
        _, workers = _worker()
        # torchrun sets it to the number of ranks on this node.
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self._location.entry().share_cache_among(ranks * workers)
        for positions in part.unread_of(self.rank):
            for item in self._read(self._location, positions):
                part.taken += 1
                yield item

    def _new_part(self) -> Part:
        return Part.of_worker(self._count, self.world_size, *_worker())

    def state_dict(self) -> dict[str, Any]:
        """The progress, as plain data. It is the same on all ranks, so one copy is enough."""
        part = self._part or self._new_part()
        return {
            "version": STATE_VERSION,
            "order": self._order,
            "worker": list(self._resumes or _worker()),
            "runs": [[run.start, run.stop] for run in part.runs],
            "world_size": part.ranks,
            "taken": part.taken,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next iteration go on from `state`, with this epoch's number of ranks."""
        if state["version"] != STATE_VERSION:
            raise ValueError("the state is from a later release of shardfs")
        if state["order"] != self._order:
            raise ValueError(
                f"the state is of {state['order']}, but this epoch is {self._order}; "
                "the data, the seed, the window and the length must be the same"
            )
        saved = Part([range(*run) for run in state["runs"]], state["world_size"], state["taken"])
        worker, workers = state["worker"]
        self._part, self._resumes = saved.among(self.world_size), (worker, workers)


def _rank_and_world_size() -> tuple[int, int]:
    if HAS_TORCH and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _worker() -> tuple[int, int]:
    worker = get_worker_info() if HAS_TORCH else None
    return (worker.id, worker.num_workers) if worker else (0, 1)
