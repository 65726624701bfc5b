"""Hands one epoch to the ranks that `mp.spawn` starts, which have no variables to go by."""

import torch
from common import FOLDER, collate, epoch, report
from torch import distributed
from torch.utils.data import DataLoader


def main(rank, samples):
    distributed.init_process_group("gloo", f"file://{FOLDER}/store", rank=rank, world_size=2)
    seen = {}
    for method in ["fork", "spawn"]:
        options = {"num_workers": 1, "multiprocessing_context": method, "collate_fn": collate}
        seen[method] = [
            one for batch in DataLoader(samples, 8, **options) for one in batch["ids"].tolist()
        ]
    report(rank, seen)


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, (epoch(),), nprocs=2)
