"""Random changes, listings, reads and faults, against a dictionary of what the store holds."""

import errno
import os
import random
from contextlib import ExitStack

import pytest

from harness.servers import BUCKET
from support import names, noise

# So few, that files and folders often want one name.
NAMES = ["a", "b", "é +%"]
SIZES = [0, 1, 4096, 70_000, 1_500_000]
FAULTS = [{"status": 500}, {"status": 503}, {"status": 429}, "reset", "cut_body", {"stall_ms": 60}]


def entries(objects, folder):
    """Each name in `folder`, with its object's key or None for a folder."""
    inside = [key.removeprefix(folder) for key in objects if key.startswith(folder)]
    found = {rest.split("/")[0]: None for rest in inside if "/" in rest}
    files = {name + "~1" * (name in found): folder + name for name in inside if "/" not in name}
    return found | files


def assert_range(chance, descriptor, content):
    start, size = chance.randint(0, len(content)), chance.choice([1, 5000, 400_000])
    expected, found = content[start : start + size], os.pread(descriptor, size, start)
    assert expected.startswith(found)
    if found != expected:
        # The kernel hands over the pages that it has, and keeps the error for the next call.
        os.pread(descriptor, size, start + len(found))
        pytest.fail("a read was short with no error to follow")


@pytest.mark.parametrize("seed", range(4))
def test_a_mount_follows_the_model(dataset, server, seed):
    chance, objects, held = random.Random(seed), {"b/b": b"first"}, []
    dataset.put("b/b", b"first")
    mount = dataset.mount("--tree", "files", "--refresh", "0s", "--cache-size", "9M")
    with ExitStack() as open_files:
        for step in range(120):
            key = "/".join(chance.choices(NAMES, k=chance.randint(1, 3)))
            if chance.random() < 0.7:
                objects[key] = noise(chance.choice(SIZES), 1000 * seed + step)
                dataset.put(key, objects[key])
            elif objects.pop(key, None) is not None:
                server.client.delete_object(Bucket=BUCKET, Key=f"{dataset.prefix}/{key}")
            faults = [
                {
                    "on": operation,
                    "fault": chance.choice(FAULTS),
                    "spacing": 3,
                    "skip": chance.randrange(4),
                }
                for operation in ["get", "list"]
            ]
            server.configure(faults=faults, page_size=chance.choice([2, 1000]))

            folder = ""
            while True:
                expected = entries(objects, folder)
                assert names(mount / folder) == sorted(expected)
                name = chance.choice(sorted(expected))
                if expected[name]:
                    break
                folder += f"{name}/"
            file = open_files.enter_context((mount / folder / name).open("rb", 0))
            key = expected[name]
            assert os.fstat(file.fileno()).st_size == len(objects[key])
            assert_range(chance, file.fileno(), objects[key])
            held.append((file, key, objects[key]))

            file, key, content = chance.choice(held)
            try:
                assert_range(chance, file.fileno(), content)
            except OSError as error:
                if error.errno != errno.ESTALE or objects.get(key) is content:
                    raise
