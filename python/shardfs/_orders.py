"""The block shuffles of one dataset, one for each epoch."""

import errno
from dataclasses import dataclass

from shardfs._errors import UsageError
from shardfs._native import Shuffle

SEEDS = 2**64


@dataclass
class Orders:
    fingerprint: str
    seed: int
    window: str | None
    # Set for tokens.
    length: int | None = None

    def __post_init__(self) -> None:
        """A wrong seed or window fails here, and not in a worker."""
        if not (str(self.seed).isdecimal() and int(self.seed) < SEEDS):
            raise UsageError(errno.EINVAL, "is a whole number from 0 to 2**64 - 1", "seed")
        self.shuffle(0)

    def name(self, epoch: int) -> str:
        """Saved states have it."""
        window = f"-{self.window}" if self.window else ""
        length = f"/{self.length}" if self.length else ""
        return f"{self.fingerprint}/streamed/{self._seed(epoch)}{window}{length}"

    def shuffle(self, epoch: int) -> Shuffle:
        return Shuffle(int(self._seed(epoch)), str(self.window) if self.window else None)

    def _seed(self, epoch: int) -> int:
        return (int(self.seed) + epoch) % SEEDS if epoch else self.seed
