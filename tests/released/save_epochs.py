"""Prints saved states of epochs, each with what was left to read. Runs on a release's package.

save_epochs.py SOURCE DATASET VIEW TOKENS
"""

import json
import sys
from itertools import islice

from torchdata.stateful_dataloader import StatefulDataLoader

import shardfs


def saved(make, describe, world_size=1):
    rest = []
    for rank in range(world_size):
        epoch = make(rank=rank, world_size=world_size)
        items = iter(epoch)
        next(items)
        state = epoch.state_dict()
        rest.append(list(map(describe, items)))
    return {"state": state, "rest": rest}


def key(sample):
    return sample["__key__"].decode()


def saved_with_workers(samples):
    loader = StatefulDataLoader(samples.epoch(7), batch_size=2, num_workers=2, collate_fn=list)
    batches = iter(loader)
    list(islice(batches, 2))
    state = json.loads(json.dumps(loader.state_dict()))
    return {"state": state, "rest": [list(map(key, batch)) for batch in batches]}


if __name__ == "__main__":
    url, *names = sys.argv[1:]
    source = shardfs.open(url)
    samples, view, tokens = (
        source.dataset(names[0]),
        source.dataset(names[1]),
        source.tokens(names[2]),
    )
    states = {
        "names": names,
        "samples": saved(lambda **ranks: samples.epoch(7, window="4M", **ranks), key, 2),
        "view": saved(lambda **ranks: view.epoch(7, **ranks), lambda row: row["id.txt"].decode()),
        "tokens": saved(lambda **ranks: tokens.epoch(7, 5, **ranks), lambda one: one.tolist(), 3),
        "workers": saved_with_workers(samples),
    }
    print(json.dumps(states, indent=1))
