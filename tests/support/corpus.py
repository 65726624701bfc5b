"""The samples that every format's conformance case stores."""

from functools import cache

import numpy as np

IMAGE_SIZE = 20_000
SHARDS = [range(100), range(100, 130)]


@cache
def _image(number, is_repetitive):
    noise = np.random.default_rng(number).bytes(20 if is_repetitive else IMAGE_SIZE)
    return b"\xff\xd8\xff\xe0" + (noise * (IMAGE_SIZE // len(noise)))[4:]


def sample(number, is_repetitive=False):
    """A repetitive image keeps a compressed shard small enough for the repository."""
    return {"id": f"key{number:03}", "image": _image(number, is_repetitive), "label": number}
