"""Spreads the files of a shuffled epoch over a Ray cluster, whose nodes need no mount.

python ray_data.py SOURCE DATASET COLUMN
"""

import sys

import ray
from pyarrow.fs import FSSpecHandler, PyFileSystem

from shardfs.filesystem import ShardFileSystem


def main() -> None:
    source, name, column = sys.argv[1:]
    fs = ShardFileSystem(source)
    names = fs.ls(f"datasets/{name}/resharded/7", detail=False)
    paths = [path for path in names if path.endswith(".jsonl")]
    rows = ray.data.read_json(paths, filesystem=PyFileSystem(FSSpecHandler(fs)))
    print(f"The sum is {rows.sum(column)}.")


if __name__ == "__main__":
    main()
