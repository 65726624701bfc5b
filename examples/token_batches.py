"""Random training batches from a mounted token series, the way nanoGPT draws them.

python examples/token_batches.py /mnt/data/tokens/fineweb/train.parquet
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def batch(
    series: Path, random: np.random.Generator, size: int = 12, context: int = 1024
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Inputs, and the targets that follow them by one token."""
    tokens = np.load(series / "tokens.npy", mmap_mode="r")
    starts = random.integers(0, len(tokens) - context, size)
    windows = np.stack([tokens[start : start + context + 1] for start in starts]).astype(np.int64)
    return windows[:, :-1], windows[:, 1:]


if __name__ == "__main__":
    inputs, targets = batch(Path(sys.argv[1]), np.random.default_rng(0))
    print(inputs.shape, inputs[0, :4], targets[0, :4])
