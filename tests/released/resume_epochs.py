"""Prints what is left to read after one of the states that save_epochs.py has saved.

resume_epochs.py SOURCE STATES KIND
"""

import json
import sys
from functools import partial
from pathlib import Path

import shardfs


def rest(make, describe, state):
    ranks = state["world_size"]
    epochs = [make(rank=rank, world_size=ranks) for rank in range(ranks)]
    for epoch in epochs:
        epoch.load_state_dict(state)
    return [list(map(describe, epoch)) for epoch in epochs]


def key(sample):
    return sample["__key__"].decode()


def rest_with_workers(samples, state):
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(samples.epoch(7), batch_size=2, num_workers=2, collate_fn=list)
    loader.load_state_dict(state)
    return [list(map(key, batch)) for batch in loader]


if __name__ == "__main__":
    url, path, kind = sys.argv[1:]
    source, saved = shardfs.open(url), json.loads(Path(path).read_text())
    (samples, view, tokens), state = saved["names"], saved[kind]["state"]
    match kind:
        case "samples":
            found = rest(partial(source.dataset(samples).epoch, 7, window="4M"), key, state)
        case "view":
            found = rest(
                partial(source.dataset(view).epoch, 7), lambda row: row["id.txt"].decode(), state
            )
        case "tokens":
            found = rest(
                partial(source.tokens(tokens).epoch, 7, 5), lambda one: one.tolist(), state
            )
        case "workers":
            found = rest_with_workers(source.dataset(samples), state)
    print(json.dumps(found))
