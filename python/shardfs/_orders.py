"""The block shuffles of one dataset, one for each epoch."""

from dataclasses import dataclass, field

from shardfs._location import Location


@dataclass
class Orders:
    folder: Location
    fingerprint: str
    seed: int
    window: str | None
    # For tokens: the length of a sequence, and the name of the file.
    sequences: tuple[int, str] | None = None
    # Kept, since it holds what has been prefetched.
    _latest: dict[int, Location] = field(default_factory=dict)

    def name(self, epoch: int) -> str:
        """Saved states have it."""
        return f"{self.fingerprint}/{self._path(epoch)}"

    def location(self, epoch: int) -> Location:
        if epoch not in self._latest:
            file = f"/{self.sequences[1]}" if self.sequences else ""
            self._latest = {epoch: self.folder / f"{self._path(epoch)}{file}"}
        return self._latest[epoch]

    def _path(self, epoch: int) -> str:
        seed = (int(self.seed) + epoch) % 2**64 if epoch else self.seed
        window = f"-{self.window}" if self.window else ""
        length = f"/{self.sequences[0]}" if self.sequences else ""
        return f"streamed/{seed}{window}{length}"
