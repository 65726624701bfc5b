"""The demo: a few uses of one mount, each with what it cost."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from harness import SHARDFS, writers
from harness.mounts import Mount, is_mounted, mounted
from harness.servers import BUCKET, LIKE_S3, CountingServer, counting_server

SHARDS = 4
CLIPS_PER_SHARD = 200
TOKENS_PER_SHARD = 8_000_000
VIEWS = """[datasets.high]
from = "clips/shard.tar"
join = { table = "notes.parquet", on = "clip" }
where = "hertz > 800"
"""


def hertz(index: int) -> float:
    return float(220 * 2 ** (index % 24 / 12))


def clip(index: int) -> bytes:
    return writers.wav(writers.tone(hertz(index), seconds=2))


def make_dataset(root: Path) -> int:
    """Returns its size."""
    random = np.random.default_rng(0)
    for shard in range(SHARDS):
        indexes = range(shard * CLIPS_PER_SHARD, (shard + 1) * CLIPS_PER_SHARD)
        samples = (
            {"__key__": f"{index:06}", "wav": clip(index), "json": {"semitone": index % 24}}
            for index in indexes
        )
        writers.write_sidecar(writers.write_shard(root / f"clips/shard-{shard:06}.tar", samples))
        tokens = random.integers(0, 50257, TOKENS_PER_SHARD, np.uint16)
        writers.write_llmc(root / f"text/train_{shard:06}.bin", tokens)
    clips = range(SHARDS * CLIPS_PER_SHARD)
    notes = {"clip": [f"{index:06}" for index in clips], "hertz": [round(hertz(n)) for n in clips]}
    writers.write_table(root / "notes.parquet", notes)
    rows = range(2 * CLIPS_PER_SHARD)
    columns = {
        "audio": [{"bytes": clip(row), "path": "clip.wav"} for row in rows],
        "score": random.random(len(rows), np.float32),
    }
    options = writers.as_hugging_face_stores_media(rows_per_page=4)
    writers.write_table(root / "speech/train-00000-of-00001.parquet", columns, **options)
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


def tour(mount: Mount, server: CountingServer, dataset_size: int) -> None:
    def show(title: str, *commands: str) -> None:
        print(f"\n# {title}")
        for command in commands:
            print(f"$ {command}", flush=True)
            subprocess.run(command, shell=True, cwd=mount.path, check=True, timeout=60)
        gets = server.take_gets()
        fetched = sum(get.bytes for get in gets)
        print(f"  -> {len(gets)} GETs, {fetched / 1e6:.2f} MB of {dataset_size / 1e6:.0f} MB")

    def decode(path: str) -> str:
        return f"ffmpeg -nostdin -v error -i {path} -f s16le - | wc -c"

    def python(code: str) -> str:
        return f"python -c 'import numpy as np; {code}'"

    table = "speech/train-00000-of-00001.parquet"
    show("A training node mounts the prefix and looks around", "ls . samples/clips tokens/text")
    show(
        "cat and ffmpeg read one sample of a tar shard",
        "cat samples/clips/shard-000002.tar/000481.json; echo",
        decode("samples/clips/shard-000002.tar/000481.wav"),
    )
    show("ffmpeg reads one cell of a Parquet table", decode(f"samples/{table}/42/audio.wav"))
    show(
        "NumPy reads one column",
        python(f'print(np.load("columns/{table}/score/values.npy").mean())'),
    )
    show(
        f"A dataloader maps {SHARDS} shards as one array and reads across a boundary",
        python(
            't = np.load("tokens/text/train.bin/tokens.npy", mmap_mode="r"); '
            f"print(len(t), t[{TOKENS_PER_SHARD - 4}:{TOKENS_PER_SHARD + 4}])"
        ),
    )
    show(
        "A view joins the clips with a table, and keeps the high notes",
        "cat ../views.toml",
        "ls datasets/high/by-index | wc -l",
        "cat datasets/high/shuffled/7/0/row.json",
        decode("datasets/high/shuffled/7/0/sample.wav"),
    )


def keep_until_unmounted(mount: Mount, server: CountingServer) -> None:
    """Hands the clean-up to a child, and lets this process end."""
    print(f"\nIt stays mounted, served from {server.url}. Try:")
    print(f"  ffplay {mount / 'samples/clips/shard-000000.tar/000007.wav'}")
    print(f"  {SHARDFS} stats {mount.path}")
    print(f"  {SHARDFS} unmount {mount.path}    # also stops the server and removes the data")
    sys.stdout.flush()
    if os.fork():
        os._exit(0)
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    while is_mounted(mount.path):
        time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the dataset mounted")
    keep = parser.parse_args().keep
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardfs-demo-")))
        size = make_dataset(home / "bucket/corpus")
        server = cleanup.enter_context(counting_server(home / "bucket"))
        server.configure(**LIKE_S3)
        views = writers.write_file(home / "views.toml", VIEWS.encode())
        source = f"s3://{BUCKET}/corpus"
        options = ["--endpoint-url", server.url, "--views", str(views)]
        print(f"$ shardfs mount {source} {home / 'data'} {' '.join(options)}")
        mount = cleanup.enter_context(mounted(source, home / "data", home, *options))
        tour(mount, server, size)
        if keep:
            keep_until_unmounted(mount, server)
        else:
            mount.unmount()


if __name__ == "__main__":
    main()
