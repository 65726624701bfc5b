"""Options and errors in Python's own words."""

import errno
import pickle
import re

import pytest

import shardfs
from harness import mounts, writers
from shardfs._options import Options


def test_the_typed_options_are_those_of_the_command(tmp_path):
    described = mounts.shardfs(tmp_path, "cat", "--help").stdout.decode()
    variables = re.findall(r"\[env:\s+SHARDFS_(\w+)", described)
    assert sorted(map(str.lower, variables)) == sorted(Options.__annotations__)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("memory_limit", "1M", 'cannot be "1M": the least is 32M'),
        ("fill", "always", 'cannot be "always", but is one of auto, never'),
        ("nested", "yes", "is either true or false"),
        ("region", True, "needs a value"),
        ("region", ["a", "b"], "takes a single value"),
        ("cache_dri", "a", "is no option; the nearest is cache_dir"),
    ],
)
def test_a_wrong_option_is_named_as_a_keyword(tmp_path, name, value, cause):
    with pytest.raises(shardfs.UsageError) as wrong:
        shardfs.open(tmp_path, **{name: value})
    error = pickle.loads(pickle.dumps(wrong.value))
    assert (error.errno, error.filename, error.strerror) == (errno.EINVAL, name, cause)
    assert isinstance(error, ValueError)


@pytest.mark.parametrize(
    ("seed", "window", "wrong"), [(-1, None, "seed"), (0.5, None, "seed"), (7, "1 gig", "window")]
)
def test_a_wrong_order_is_named_before_anything_is_read(dataset, source, seed, window, wrong):
    writers.write_table(dataset / "t.parquet", {"n": [1]})
    with pytest.raises(shardfs.UsageError) as refused:
        shardfs.open(source()).dataset("t.parquet").epoch(seed, window=window)
    assert refused.value.filename == wrong
