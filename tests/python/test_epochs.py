"""Epochs through the package: the mount's order, equal shares, and resuming."""

import json
import os
import pickle
import random
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import shardfs
from harness import writers
from shardfs._shares import Part
from support.package import COUNT, numbers, write_images


def test_one_rank_has_the_order_of_the_mount(dataset, source):
    expected = write_images(dataset, 50_000)
    epoch = shardfs.open(source()).dataset("s.tar").epoch(7, window="4M")
    folder = dataset.mount() / "datasets/s.tar/streamed/7-4M"
    order = [int((folder / f"{position}/__key__").read_text()) for position in range(COUNT)]
    assert list(epoch) == [expected[index] for index in order]
    assert numbers(epoch) == numbers(pickle.loads(pickle.dumps(epoch))) == order


@pytest.mark.parametrize(("cache", "is_warned"), [("40M", True), ("60M", False)])
def test_ranks_divide_a_cache_that_cannot_hold_the_epoch(dataset, source, cache, is_warned):
    write_images(dataset, 200_000)
    epoch = (
        f"shardfs.open({source()!r}, cache_size={cache!r}).dataset('s.tar').epoch(7, window='8M')"
    )
    command = [sys.executable, "-c", f"import shardfs; print(len(list({epoch})))"]
    for ranks in [1, 8]:
        settings = os.environ | {"LOCAL_WORLD_SIZE": str(ranks)}
        done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=50)
        assert done.stdout == f"{COUNT}\n"
        assert ("share for each of 8 workers" in done.stderr) == (is_warned and ranks == 8)


def test_tokens_have_the_order_of_the_mount(dataset, source, monkeypatch):
    writers.write_llmc(dataset / "t.bin", np.arange(300_000, dtype=np.uint32))
    tokens, halves = shardfs.open(source()).tokens("t.bin"), []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        halves.append(np.stack(list(tokens.epoch(seed=7, length=129))))
    expected = np.load(dataset.mount() / "tokens/t.bin/streamed/7/129/tokens.npy")
    assert (len(expected), halves[0].dtype) == (2325, np.uint32)
    assert np.array_equal(halves, expected[:-1].reshape(2, -1, 129))


@pytest.mark.parametrize("later_ranks", [1, 2, 4, 5])
def test_one_ranks_state_resumes_any_number_of_ranks(dataset, source, later_ranks):
    write_images(dataset)
    samples, seen = shardfs.open(source()).dataset("s.tar"), []
    for rank in range(4):
        epoch = samples.epoch(7, rank=rank, world_size=4)
        seen += numbers(islice(epoch, 15))
    state = json.loads(json.dumps(epoch.state_dict()))
    for rank in range(later_ranks):
        epoch = samples.epoch(7, rank=rank, world_size=later_ranks)
        epoch.load_state_dict(state)
        rest = numbers(epoch)
        assert len(rest) == 140 // later_ranks
        seen += rest
    assert sorted(seen) == list(range(COUNT))
    assert len(list(epoch)) == len(epoch) == COUNT // later_ranks
    with pytest.raises(ValueError, match="streamed/8"):
        samples.epoch(8).load_state_dict(state)


@pytest.mark.parametrize("seed", range(200))
def test_no_position_repeats_through_any_changes_of_ranks(seed):
    choose = random.Random(seed).randint
    count, ranks, workers, seen = choose(0, 300), choose(1, 7), choose(1, 4), []
    parts = [Part.of_worker(count, ranks, worker, workers) for worker in range(workers)]
    assert sum(part.share for part in parts) == count // ranks
    for is_last in [False, False, True]:
        for part in parts:
            unread = [[n for run in part.unread_of(rank) for n in run] for rank in range(ranks)]
            [left] = set(map(len, unread))
            steps = left if is_last else choose(0, left)
            seen += [position for own in unread for position in own[:steps]]
            part.taken += steps
        if not is_last:
            ranks = choose(1, 7)
            parts = [part.among(ranks) for part in parts]
    assert len(set(seen) & set(range(count))) == len(seen) > count - ranks * workers
