"""A source that is read without a mount."""

import os
from collections.abc import Sequence

from shardfs._dataset import Dataset
from shardfs._location import Root, pinned
from shardfs._options import Option
from shardfs._tokens import Tokens


class Source:
    """Has the paths that a mount would have. `shardfs.open` makes one."""

    def __init__(self, root: Root) -> None:
        self._root = root

    def dataset(self, name: str, files: Sequence[str] | None = None) -> Dataset:
        """The series, table or view `datasets/<name>`. With `files`, samples have only those."""
        return Dataset(*pinned(self._root, "datasets", name), files)

    def tokens(self, name: str) -> Tokens:
        """The series, table or view `tokens/<name>`."""
        return Tokens(*pinned(self._root, "tokens", name))

    def listdir(self, path: str = "") -> list[str]:
        return self._root.entry().find(path).names()

    def read(self, path: str) -> bytes:
        return (self._root / path).read()


def open(source: str | os.PathLike[str], **options: Option) -> Source:
    """Opens a URL or a local folder. Options have the command's names, as in `cache_size="20G"`."""
    root = Root(source, options)
    # Wrong options and credentials fail here, and not in a worker.
    root.entry()
    return Source(root)
