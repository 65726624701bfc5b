"""Divides the positions of an epoch among workers and ranks.

The positions go to the workers first, and each worker's part is then divided evenly among the
ranks. Ranks advance in step, so one rank's progress tells what all of them have read.
"""

from dataclasses import dataclass, replace


@dataclass
class Part:
    """What the workers of one number, one on each rank, read between them."""

    runs: list[range]
    ranks: int
    # By each rank.
    taken: int = 0

    @classmethod
    def of_worker(cls, count: int, ranks: int, worker: int, workers: int) -> "Part":
        start, stop = (ranks * (count // ranks * nth // workers) for nth in (worker, worker + 1))
        # Fewer ranks may later have use for what is left over.
        return cls([range(start, count if worker + 1 == workers else stop)], ranks)

    @classmethod
    def in_whole_batches(cls, count: int, batch: int, worker: int, workers: int) -> "Part":
        """For one reader of all workers. Only the batch that it takes last may be short."""
        batches = -(-count // batch)
        sizes = [len(range(nth, batches, workers)) * batch for nth in range(workers)]
        sizes[(batches - 1) % workers] -= batches * batch - count
        return cls([range(sum(sizes[:worker]), sum(sizes[: worker + 1]))], 1)

    @property
    def share(self) -> int:
        return sum(map(len, self.runs)) // self.ranks

    def unread_of(self, rank: int) -> list[range]:
        return self._slice(rank * self.share + self.taken, (rank + 1) * self.share)

    def among(self, ranks: int) -> "Part":
        """The same unread positions, for another number of ranks."""
        if ranks == self.ranks:
            return replace(self)
        unread = [run for rank in range(self.ranks) for run in self.unread_of(rank)]
        left_over = self._slice(self.ranks * self.share, sum(map(len, self.runs)))
        return Part(unread + left_over, ranks)

    def _slice(self, start: int, stop: int) -> list[range]:
        """Of the runs, taken as one list."""
        pieces = []
        for run in self.runs:
            pieces.append(run[max(start, 0) : max(stop, 0)])
            start, stop = start - len(run), stop - len(run)
        return [piece for piece in pieces if piece]
