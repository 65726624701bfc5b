"""The samples that every format's conformance case stores."""

import numpy as np

IMAGE_SIZE = 20_000
SHARDS = [range(100), range(100, 130)]


def sample(number, is_repetitive=False):
    """A repetitive image keeps a compressed shard small enough for the repository."""
    noise = np.random.default_rng(number).bytes(20 if is_repetitive else IMAGE_SIZE)
    image = b"\xff\xd8\xff\xe0" + (noise * (IMAGE_SIZE // len(noise)))[4:]
    return {"id": f"key{number:03}", "image": image, "label": number}
