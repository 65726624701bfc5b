"""Clips and their transcripts from a mounted table, in shuffled order.

python examples/audio_rows.py /mnt/data/samples/speech/train-00000.parquet
"""

import json
import os
import random
import sys
import wave
from pathlib import Path


class AudioRows:
    """A map-style dataset, as PyTorch's DataLoader takes."""

    def __init__(self, table: Path) -> None:
        self.table, self.rows = table, len(os.listdir(table))

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, row: int) -> tuple[bytes, str]:
        # The column's bare name opens the cell whatever its extension is.
        with wave.open(f"{self.table}/{row}/audio") as clip:
            frames = clip.readframes(clip.getnframes())
        return frames, json.loads(Path(f"{self.table}/{row}/row.json").read_bytes())["text"]


if __name__ == "__main__":
    dataset = AudioRows(Path(sys.argv[1]))
    for row in random.sample(range(len(dataset)), len(dataset)):
        frames, text = dataset[row]
        print(row, len(frames), text)
