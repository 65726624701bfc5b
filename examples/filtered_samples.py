"""Picks samples by a query over their metadata, fetches them all at once, and reads them by key.

python examples/filtered_samples.py /mnt/data/files/scores.parquet /mnt/data/datasets/shard.tar
"""

import subprocess
import sys
from pathlib import Path

import duckdb


def select(database: duckdb.DuckDBPyConnection, table: Path, least_score: float) -> list[str]:
    query = "select key from read_parquet(?) where score > ? order by key"
    return [key for (key,) in database.execute(query, [str(table), least_score]).fetchall()]


def warm(series: Path, keys: list[str], shardfs: str = "shardfs") -> list[Path]:
    folders = [series / "by-key" / key.replace("%", "%25").replace("/", "%2F") for key in keys]
    subprocess.run([shardfs, "warm", "-"], input=b"\n".join(map(bytes, folders)), check=True)
    return folders


if __name__ == "__main__":
    for folder in warm(Path(sys.argv[2]), select(duckdb.connect(), Path(sys.argv[1]), 0.9)):
        print(folder.name, len((folder / "sample.jpg").read_bytes()))
