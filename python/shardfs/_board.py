"""What an epoch and its copies in a `DataLoader`'s workers tell each other."""

import ctypes
import os
from importlib.util import find_spec
from multiprocessing import RawValue
from multiprocessing.context import get_spawning_popen
from typing import Any
from weakref import WeakSet

HAS_TORCH = find_spec("torch") is not None

if HAS_TORCH:
    from torch.utils.data import get_worker_info


def current_worker() -> tuple[int, int] | None:
    """In a `DataLoader`'s worker, its number and the number of workers."""
    worker = get_worker_info() if HAS_TORCH else None
    return (worker and (worker.id, worker.num_workers)) or None


class Notes(ctypes.Structure):
    _fields_ = (("epoch", ctypes.c_uint64), ("is_read_by_workers", ctypes.c_bool))


class Board:
    """Shared memory, so that it reaches workers that are running. Any other process has its own."""

    def __init__(self, epoch: int = 0) -> None:
        self._notes: Any = RawValue(Notes, epoch)
        self._owner = os.getpid()
        _boards.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:
            return Board, (self.notes.epoch,)
        return _shared_board, (self.notes, self._owner)

    @property
    def notes(self) -> Any:
        if self._owner != os.getpid() and not current_worker():
            self._notes, self._owner = RawValue(Notes, self._notes.epoch), os.getpid()
        return self._notes


def _shared_board(notes: Any, owner: int) -> Board:
    board = Board()
    board._notes, board._owner = notes, owner
    return board


def _own_all_boards() -> None:
    """A rank that was forked must not hand its parent's board to its workers."""
    for board in list(_boards):
        _ = board.notes


_boards: WeakSet[Board] = WeakSet()
os.register_at_fork(before=_own_all_boards)
