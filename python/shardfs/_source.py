"""A source that is read without a mount."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardfs._dataset import Dataset
from shardfs._handles import Root
from shardfs._options import Options
from shardfs._tokens import Tokens

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Source:
    """Has the paths that a mount would have. `shardfs.open` makes one."""

    def __init__(self, root: Root) -> None:
        self._root = root

    def dataset(self, name: str, files: Sequence[str] | None = None) -> Dataset:
        """The series, table or view `datasets/<name>`. With `files`, samples have only those."""
        return Dataset(self._root, name, files)

    def tokens(self, name: str) -> Tokens:
        """The series, table or view `tokens/<name>`."""
        return Tokens(self._root, name)

    def listdir(self, path: str = "") -> list[str]:
        return self._root.get().find(path).names()

    def read(self, path: str) -> bytes:
        file = self._root.get().find(path)
        return file.read_at(0, file.size)


def open(source: str | os.PathLike[str], **options: "Unpack[Options]") -> Source:
    """Opens a URL or a local folder. Options have the command's names, as in `cache_size="20G"`."""
    root = Root(source, options)
    # Wrong options and credentials fail here, and not in a worker.
    root.get()
    return Source(root)
