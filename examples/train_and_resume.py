"""Trains for an epoch with no mount, and resumes from its checkpoint with any number of ranks.

torchrun --nproc-per-node 2 train_and_resume.py SOURCE DATASET CHECKPOINT
"""

import json
import sys
from pathlib import Path

import torch
from torch import distributed
from torchdata.stateful_dataloader import StatefulDataLoader

import shardfs


def labels(samples: list[shardfs.Sample]) -> list[int]:
    """Runs in a worker, which is where images would be decoded."""
    return [json.loads(sample["sample.json"])["label"] for sample in samples]


def main() -> None:
    source, name, checkpoint = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    distributed.init_process_group("gloo")
    epoch = shardfs.open(source).dataset(name).epoch(seed=7)
    loader = StatefulDataLoader(epoch, batch_size=5, num_workers=2, collate_fn=labels)
    # Stands in for a model: how often each label has been trained on.
    seen = torch.zeros(1000)
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=False)
        seen = saved["model"]
        loader.load_state_dict(saved["loader"])
    for batch in loader:
        step = torch.bincount(torch.tensor(batch), minlength=len(seen))
        distributed.all_reduce(step)
        seen += step
        if distributed.get_rank() == 0:
            draft = checkpoint.with_suffix(".draft")
            torch.save({"model": seen, "loader": loader.state_dict()}, draft)
            draft.replace(checkpoint)
            print(f"{seen.sum():.0f} samples", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
