"""What commit 2698e23 stored of data that it read wrongly must not bring the wrong results back."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import corrected, fails_with, members, names
from support.released import serving, take_over, write_cache
from support.views import latest_error

FOLDER = Path(__file__).parent / "v2-wrong"
LOAD_STATES = """
import json, sys, shardfs
source, outcomes = shardfs.open(sys.argv[1]), {}
for name, state in json.load(open(sys.argv[2])).items():
    try:
        (epoch := source.dataset(name).epoch(7)).load_state_dict(state)
        outcomes[name] = len(list(epoch))
    except ValueError as error:
        outcomes[name] = str(error)
print(json.dumps(outcomes))
"""


@pytest.fixture
def stored(tmp_path):
    source = members(FOLDER / "source.tar.xz")
    with serving(tmp_path, source, [], corrected.VIEWS, corrected.KEY_FILES) as dataset:
        yield dataset


def column(mount, dataset, name):
    return np.load(mount / f"datasets/{dataset}/columns/{name}/values.npy").tolist()


def keys(mount, dataset):
    return sorted(names(mount / f"datasets/{dataset}/by-key"))


@pytest.mark.parametrize("part", ["cache", "indexes"])
def test_a_cache_and_indexes_give_the_right_results(stored, part):
    if part == "cache":
        write_cache(stored.home, members(FOLDER / "cache.tar.xz"))
    else:
        stored.put_all(members(FOLDER / "indexes.tar.xz"))
    mount = stored.mount()
    assert column(mount, "times.parquet", "at") == corrected.TIMES
    assert column(mount, "users", "userId") == [7, 8]
    assert column(mount, "frames.parquet", "v") == corrected.FRAMES.tolist()
    assert np.load(mount / "samples/frames.parquet/1/v.npy").shape == (3, 4)
    kept = {"late": [0, 1], "others": [0, 2], "summer": [0, 1], "known": [0, 1]}
    assert {view: column(mount, view, "n") for view in kept} == kept
    assert keys(mount, "pets.zip") == sorted(corrected.PETS)
    assert keys(mount, "animals") == sorted(f"pets%2F{name}" for name in corrected.PETS)
    for view, cause in {"mistyped": "the key 00000l", "unmatched": "matches nothing"}.items():
        assert cause in latest_error(mount, mount / f"datasets/{view}/info.json")


def test_an_upgraded_mount_serves_nothing_that_was_wrong(stored):
    write_cache(stored.home, members(FOLDER / "cache.tar.xz"))
    mount = stored.mount()
    take_over(mount, members(FOLDER / "journal.tar.xz"))
    for path in ["times.parquet/1/row.json", "frames.parquet/1/v.npy"]:
        with fails_with(errno.ESTALE):
            (mount / "samples" / path).read_bytes()
    assert column(mount, "others", "n") == [0, 2]
    assert keys(mount, "pets.zip") == sorted(corrected.PETS)
    assert len(keys(mount, "animals")) == len(corrected.PETS)


def test_only_the_states_of_wrong_samples_are_refused(stored):
    command = [sys.executable, "-c", LOAD_STATES, stored.url, FOLDER / "states.json"]
    outcomes = json.loads(subprocess.check_output(command, env=stored.environment(), timeout=100))
    assert outcomes.pop("users") == 2
    assert len(outcomes) == 6
    for name, outcome in outcomes.items():
        assert "has corrected which samples" in str(outcome), name
