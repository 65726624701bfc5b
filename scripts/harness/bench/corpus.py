"""Datasets that are written when a scenario first needs them, and kept between runs."""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Corpus:
    # The file or folder in the bucket that it fills.
    key: str
    # Takes the bucket's folder.
    write: Callable[[Path], None]
    # Those that it is made from.
    sources: Sequence["Corpus"] = ()
    # Raise it when the data changes.
    version: int = 1

    def prepare(self, bucket: Path) -> str:
        """Writes it unless it is up to date. Returns its stamp, which covers its sources."""
        versions = [str(self.version), *(source.prepare(bucket) for source in self.sources)]
        wanted, stamp = " ".join(versions), bucket.parent / "stamps" / self.key
        target = bucket / self.key
        if not (target.exists() and stamp.exists() and stamp.read_text() == wanted):
            print(f"Writing {self.key}", file=sys.stderr)
            stamp.unlink(missing_ok=True)
            if target.is_dir():
                shutil.rmtree(target)
            target.unlink(missing_ok=True)
            self.write(bucket)
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.write_text(wanted)
        return wanted


def corpus(
    key: str, *sources: Corpus, version: int = 1
) -> Callable[[Callable[[Path], None]], Corpus]:
    """Makes a corpus of the function that writes it."""
    return lambda write: Corpus(key, write, sources, version)


def shard_name(number: int, suffix: str) -> str:
    return f"train-{number:05}{suffix}"


def multiply(originals: Sequence[Path], folder: Path, count: int) -> None:
    """Fills `folder` up to `count` shards with hard links, which to a client are all different."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        original = originals[number % len(originals)]
        link = folder / shard_name(number, original.suffix)
        if link != original:
            link.hardlink_to(original)


def stored_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
