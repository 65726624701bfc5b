"""A globally shuffled epoch for PyTorch, which resumes anywhere and with any number of ranks.

torchrun --nproc-per-node 2 examples/resumable_epoch.py /mnt/data/datasets/shard.tar state.json
"""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import distributed
from torch.utils.data import DataLoader


@dataclass
class State:
    """All that a checkpoint needs."""

    # With its fingerprint, so that it no longer resolves if the shards change.
    series: str
    seed: int
    consumed: int = 0

    @classmethod
    def start(cls, series: Path, seed: int) -> "State":
        fingerprint = json.loads((series / "info.json").read_bytes())["fingerprint"]
        return cls(f"{series}@{fingerprint}", seed)


class Shuffled:
    """A map-style dataset of the positions of one seed."""

    def __init__(self, state: State) -> None:
        self.folder = f"{state.series}/shuffled/{state.seed}"
        self.count: int = json.loads(Path(state.series, "info.json").read_bytes())["samples"]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> dict[str, Any]:
        sample = Path(self.folder, str(position))
        return {
            "key": (sample / "__key__").read_text(),
            "jpg": (sample / "sample.jpg").read_bytes(),
        }


def batches(state: State, rank: int, ranks: int, size: int) -> Iterator[dict[str, Any]]:
    """Keeps `state` as it will be once every rank has trained on the batch that it was given."""
    dataset = Shuffled(state)
    positions = range(state.consumed + rank, len(dataset), ranks)
    for batch in DataLoader(dataset, size, sampler=positions, num_workers=2):
        state.consumed = min(state.consumed + size * ranks, len(dataset))
        yield batch


if __name__ == "__main__":
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    checkpoint = Path(sys.argv[2])
    if checkpoint.exists():
        state = State(**json.loads(checkpoint.read_bytes()))
    else:
        state = State.start(Path(sys.argv[1]), seed=0)
    if ranks > 1:
        # Every rank must have read the checkpoint before the first one writes it.
        distributed.init_process_group("gloo")
        distributed.barrier()
        distributed.destroy_process_group()
    for batch in batches(state, rank, ranks, size=32):
        print(f"rank {rank}: {' '.join(batch['key'])}\n", end="", flush=True)
        if rank == 0:
            unfinished = checkpoint.with_suffix(".new")
            unfinished.write_text(json.dumps(asdict(state)))
            unfinished.replace(checkpoint)
