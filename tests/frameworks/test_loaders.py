"""An epoch's order, length and progress behind PyTorch's and torchdata's loaders."""

import json
from itertools import islice
from pathlib import Path

import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardfs
from support import members
from support.package import COUNT, numbers, write_images
from support.released import serving, upgraded


@pytest.fixture
def samples(dataset, source):
    write_images(dataset)
    return shardfs.open(source()).dataset("s.tar")


def read(batches):
    return [number for batch in batches for number in numbers(batch)]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_set_epoch_reaches_persistent_workers(samples, method):
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": method}
    loader = DataLoader(epoch := samples.epoch(7), 8, collate_fn=list, **options)
    for number in [0, 1, 5]:
        epoch.set_epoch(number)
        assert read(loader) == numbers(samples.epoch(7 + number))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("workers", [0, 3])
def test_a_loaders_length_is_its_number_of_batches(samples, workers, drop_last):
    for size in [7, 33, None]:
        options = {"num_workers": workers, "drop_last": drop_last and bool(size)}
        loader = DataLoader(epoch := samples.epoch(7), size, collate_fn=list, **options)
        assert (len(loader), len(epoch)) == (sum(1 for _ in loader), COUNT)


def test_the_progress_of_plain_workers_is_an_error(samples):
    epoch = samples.epoch(7)
    next(iter(DataLoader(epoch, 8, collate_fn=list)))
    state = epoch.state_dict()
    assert state["taken"] == 8
    loader = DataLoader(epoch, 8, num_workers=1, collate_fn=list)
    next(iter(loader))
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        epoch.state_dict()
    epoch.load_state_dict(state)
    with pytest.raises(ValueError, match="StatefulDataLoader"):
        next(iter(loader))


def stateful(samples, rank, ranks, state=None):
    epoch = samples.epoch(7, rank=rank, world_size=ranks)
    loader = StatefulDataLoader(epoch, 5, num_workers=2, collate_fn=list, snapshot_every_n_steps=4)
    loader.load_state_dict(state or {})
    return loader


@pytest.mark.parametrize(("steps", "ranks"), [(4, 1), (6, 2)])
def test_a_snapshot_resumes_with_no_repeat(samples, steps, ranks):
    loaders = [stateful(samples, rank, 2) for rank in range(2)]
    seen = [one for loader in loaders for one in read(islice(loader, steps))]
    for rank in range(ranks):
        seen += read(stateful(samples, rank, ranks, loaders[0].state_dict()))
    assert sorted(seen) == list(range(COUNT))


def test_a_state_between_snapshots_refuses_other_ranks(samples):
    read(islice(loader := stateful(samples, 0, 2), 6))
    with pytest.raises(ValueError, match="snapshot_every_n_steps"):
        read(stateful(samples, 0, 1, loader.state_dict()))


def test_a_later_epoch_is_whole_after_an_earlier_ones_state(samples):
    loader = StatefulDataLoader(epoch := samples.epoch(7), 7, collate_fn=list)
    read(islice(loader, len(loader)))
    loader.load_state_dict(loader.state_dict())
    epoch.set_epoch(1)
    assert read(loader) == numbers(samples.epoch(8))

    read(islice(loader := stateful(samples, 0, 1), 6))
    loader.load_state_dict(loader.state_dict())
    loader.dataset.set_epoch(1)
    with pytest.raises(ValueError, match="would skip batches"):
        read(loader)


def test_a_chain_of_epochs_has_no_length_with_workers(samples):
    chain = samples.epoch(7) + samples.epoch(8)
    assert len(DataLoader(chain, 8)) == 2 * COUNT // 8
    with pytest.raises(TypeError):
        len(DataLoader(chain, 8, num_workers=2))


def test_the_released_state_of_workers_resumes(tmp_path):
    folder = Path(__file__).parents[1] / "released/v2"
    facts, saved = (json.loads((folder / f"{it}.json").read_text()) for it in ["release", "epochs"])
    source = members(folder / "source.tar.xz")
    with serving(
        tmp_path, source, facts["options"], upgraded(facts["views"]), facts["key files"]
    ) as stored:
        found = stored.run_python("resume_epochs.py", folder / "epochs.json", "workers")
    assert json.loads(found) == saved["workers"]["rest"]
