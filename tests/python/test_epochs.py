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


LAUNCHERS = {
    "torchrun": "RANK=1 WORLD_SIZE=2",
    "Lightning": "LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2",
    "srun": "SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2 ENVIRONMENT=BATCH",
    "torchrun under srun": "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 RANK=1 WORLD_SIZE=2",
}


@pytest.fixture
def samples(dataset, source):
    write_images(dataset)
    return shardfs.open(source()).dataset("s.tar")


def set_variables(monkeypatch, variables):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_rank_is_found_when_iteration_starts(samples, monkeypatch, launcher):
    epoch = samples.epoch(7)
    whole = numbers(epoch)
    set_variables(monkeypatch, LAUNCHERS[launcher])
    assert (numbers(epoch), len(epoch)) == (whole[COUNT // 2 :], COUNT // 2)


@pytest.mark.parametrize("sign", ["ENVIRONMENT=BATCH", "SLURM_JOB_NAME=interactive"])
def test_a_batch_script_or_a_jobs_shell_is_one_rank(samples, monkeypatch, sign):
    set_variables(monkeypatch, f"SLURM_PROCID=0 SLURM_NTASKS=8 {sign}")
    assert len(numbers(samples.epoch(7))) == COUNT


def test_ranks_that_are_half_known_or_too_many_are_an_error(samples, monkeypatch):
    for half in [{"rank": 0}, {"world_size": 2}]:
        with pytest.raises(ValueError, match="both rank= and world_size="):
            samples.epoch(7, **half)
    with pytest.raises(ValueError, match="too few for 201 ranks"):
        list(samples.epoch(7, rank=0, world_size=COUNT + 1))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="nothing says which rank"):
        list(samples.epoch(7))


def test_a_look_at_the_first_sample_keeps_a_loaded_state(samples):
    epoch, resumed = samples.epoch(7), samples.epoch(7)
    whole = numbers(epoch)
    list(islice(epoch, 30))
    resumed.load_state_dict(epoch.state_dict())
    next(iter(resumed))
    for _ in islice(items := iter(resumed), 9):
        next(iter(resumed))
    assert (numbers([next(items)]), resumed.state_dict()["taken"]) == ([whole[39]], 40)
    assert numbers(resumed) == whole[30:]
    assert numbers(resumed) == whole


def test_a_state_has_its_epoch_until_a_later_one_is_set(samples):
    epoch, resumed = samples.epoch(7), samples.epoch(7)
    epoch.set_epoch(2)
    assert numbers(islice(epoch, 30)) == numbers(samples.epoch(9))[:30]
    for number, expected in {
        2: numbers(samples.epoch(9))[30:],
        3: numbers(samples.epoch(10)),
    }.items():
        resumed.load_state_dict(epoch.state_dict())
        assert resumed.state_dict() == epoch.state_dict()
        resumed.set_epoch(number)
        assert numbers(resumed) == expected


@pytest.mark.parametrize("seed", range(50))
def test_only_the_last_of_whole_batches_is_short(seed):
    choose = random.Random(seed).randint
    count, size, workers = choose(0, 100), choose(1, 9), choose(1, 4)
    runs = [Part.in_whole_batches(count, size, nth, workers).runs[0] for nth in range(workers)]
    in_turn = [run[start : start + size] for start in range(0, count, size) for run in runs]
    batches = list(filter(None, in_turn))
    assert sorted(position for batch in batches for position in batch) == list(range(count))
    assert all(len(batch) == size for batch in batches[:-1])
