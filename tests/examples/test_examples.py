import json
import sys

import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc

from harness import PROJECT, writers
from support import run

EXAMPLES = PROJECT / "examples"
# In a process of its own, since Lance does not survive the forks of other tests.
ORC_TO_LANCE = """
import sys, lance, pyarrow.orc
lance.write_dataset(pyarrow.orc.read_table(sys.argv[1]), sys.argv[2], max_rows_per_file=20_000)
"""


def test_token_batches(dataset):
    writers.write_llmc(dataset / "t.bin", np.arange(1025, dtype=np.uint16))
    printed = run(sys.executable, EXAMPLES / "token_batches.py", dataset.mount() / "tokens/t.bin")
    assert printed == b"(12, 1024) [0 1 2 3] [1 2 3 4]\n"


def test_audio_rows(dataset):
    audio = [{"bytes": writers.wav(writers.tone(440, seconds)), "path": None} for seconds in [1, 2]]
    writers.write_table(dataset / "t.parquet", {"audio": audio, "text": ["one", "two"]})
    printed = run(sys.executable, EXAMPLES / "audio_rows.py", dataset.mount() / "samples/t.parquet")
    assert sorted(printed.splitlines()) == [b"0 32000 one", b"1 64000 two"]


def test_link_for_nanogpt(dataset):
    writers.write_table(dataset / "train-0.parquet", {"input_ids": [[1, 2], [3]]})
    writers.write_table(dataset / "test-0.parquet", {"input_ids": [[4]]})
    tokens, data = dataset.mount() / "tokens", dataset.home / "data"
    run(EXAMPLES / "link_for_nanogpt.sh", tokens / "train.parquet", tokens / "test.parquet", data)
    assert np.memmap(data / "train.bin", np.uint16, "r").tolist() == [1, 2, 3]
    assert np.memmap(data / "val.bin", np.uint16, "r").tolist() == [4]


def test_other_formats(dataset):
    scores = np.random.default_rng(0).random(50_000).tolist()
    columns = {"score": scores, "text": [f"row {score} 猫" for score in scores]}
    table = pa.table(columns)
    pyarrow.orc.write_table(table, dataset / "t.orc")
    run(sys.executable, "-c", ORC_TO_LANCE, dataset / "t.orc", dataset / "t.lance")
    pyarrow.csv.write_csv(table, dataset / "t.csv")
    with h5py.File(dataset / "t.h5", "w") as file:
        for name, values in columns.items():
            file.create_dataset(name, data=values, compression="gzip")
    fields = [{"name": "score", "type": "double"}, {"name": "text", "type": "string"}]
    with (dataset / "t.avro").open("wb") as file:
        fastavro.writer(
            file, {"type": "record", "name": "row", "fields": fields}, table.to_pylist()
        )
    printed = run(
        sys.executable, EXAMPLES / "other_formats.py", *(dataset.mount() / "files").iterdir()
    )
    assert [json.loads(line) == columns for line in printed.splitlines()] == [True] * 5
