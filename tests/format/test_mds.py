"""MDS, from the shards in support/mds/ that mosaicml-streaming wrote."""

import io
import json
import pickle
import shutil
import struct
from decimal import Decimal

import numpy as np
import pytest

from harness.mounts import contents
from support import assert_damage, ffmpeg, names
from support.formats import CASES, MDS


def copy_corpus(folder, change=list):
    """Returns the index's shards, after `change`."""
    shutil.copytree(MDS / "corpus", folder, dirs_exist_ok=True)
    shards = change(json.loads((folder / "index.json").read_text())["shards"])
    (folder / "index.json").write_text(json.dumps({"shards": shards, "version": 2}))
    return shards


def stored_cells(folder):
    """The bytes of each column in the first sample of a folder's only shard."""
    [shard] = json.loads((folder / "index.json").read_text())["shards"]
    content = (folder / shard["raw_data"]["basename"]).read_bytes()
    start, end = struct.unpack_from("<II", content, 4)
    sample = io.BytesIO(content[start:end])
    # The sizes that the index does not fix come first.
    sizes = [size or int.from_bytes(sample.read(4), "little") for size in shard["column_sizes"]]
    return dict(zip(shard["column_names"], map(sample.read, sizes), strict=True))


def first_id(series):
    return (series / "by-index/0/id.txt").read_text()


def test_every_encoding_is_what_the_library_reads(dataset):
    shutil.copytree(MDS / "encodings", dataset.folder, dirs_exist_ok=True)
    read = json.loads((MDS / "encodings.json").read_text())
    row = dataset.mount() / "samples/shard.00000.mds/0"
    files = contents(row)

    arrays = {
        "any array": "int16",
        "fixed array": "float16",
        "typed array": "uint32",
        "grey": "uint8",
        "pil": "uint8",
    }
    for column, dtype in arrays.items():
        np.testing.assert_array_equal(
            np.load(row / f"{column}.npy"), np.array(read[column], dtype), strict=True
        )
    for name in ["png.png", "frames.0.png", "frames.1.png"]:
        pixels = ffmpeg("-i", row / name, "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
        assert list(pixels) == np.ravel(read["png"]).tolist()
    cells = stored_cells(MDS / "encodings")
    assert files["jpeg.jpg"] == cells["jpeg"]
    # An array of JPEGs starts with their number and their sizes.
    assert struct.pack("<II", 1, len(files["jpegs.0.jpg"])) + files["jpegs.0.jpg"] == cells["jpegs"]
    assert (files["bytes.bin"], files["empty.txt"]) == (b"\x00\x01", b"")
    assert files["str%2Fé.txt"].decode() == read["str/é"]
    assert json.loads(files["json.json"]) == read["json"]
    assert pickle.loads(files["pickle.pkl"]) == read["pickle"]
    assert len(files) == 16

    same = [
        "any array",
        "empty",
        "float16",
        "int",
        "int8",
        "json",
        "long",
        "str/é",
        "typed array",
        "uint64",
    ]
    assert json.loads(files["row.json"], parse_float=Decimal) == {
        name: read[name] for name in same
    } | {
        "decimal": Decimal(read["decimal"]),
        "fixed array": [[0.5], ["Infinity"]],
        "float64": "NaN",
        "text float": "-Infinity",
    }


def test_the_index_gives_the_members_and_their_order(dataset):
    copy_corpus(dataset / "reversed", lambda shards: shards[::-1])
    copy_corpus(dataset / "fewer", lambda shards: shards[:1])
    mount = dataset.mount()
    assert first_id(mount / "datasets/reversed/shard.mds") == "key100"
    assert len(names(mount / "datasets/fewer/shard.mds/by-index")) == 100


def test_a_merged_index_joins_folders(dataset):
    shards = []
    for folder in ["1", "0"]:
        for shard in copy_corpus(
            dataset / folder, lambda shards, folder=folder: [shards[int(folder)]]
        ):
            for form in ["raw_data", "zip_data"]:
                shard[form]["basename"] = f"{folder}/{shard[form]['basename']}"
            shards.append(shard)
    (dataset / "index.json").write_text(json.dumps({"shards": shards, "version": 2}))
    series = dataset.mount() / "datasets/shard.mds"
    assert (first_id(series), len(names(series / "by-index"))) == ("key100", 130)


@pytest.mark.parametrize("other", [None, '{"chunks": [], "config": {}}'])
def test_without_its_own_index_shards_join_by_name(dataset, other):
    CASES["mds"].store(dataset.folder)
    (dataset / "index.json").write_text(other) if other else (dataset / "index.json").unlink()
    assert len(names(dataset.mount() / "datasets/shard.mds/by-index")) == 130


def test_an_index_that_disagrees_renumbers_nothing(dataset):
    copy_corpus(dataset / "missing")
    (dataset / "missing/shard.00000.mds.zstd").unlink()
    copy_corpus(dataset / "miscounted", lambda shards: [shards[0] | {"samples": 99}, shards[1]])
    copy_corpus(dataset / "cut")
    (dataset / "cut/index.json").write_bytes((MDS / "corpus/index.json").read_bytes()[:-20])
    mount = dataset.mount()
    for folder, name, cause in [
        ("missing", "index.json", "lists shard.00000.mds.zstd, which is missing"),
        ("miscounted", "shard.00000.mds.zstd", "other samples"),
        ("cut", "index.json", "is no MDS index"),
    ]:
        series = mount / f"datasets/{folder}/shard.mds"
        assert_damage(mount, lambda series=series: first_id(series), name, cause)


@pytest.mark.parametrize("case", ["mds", "mds zstd"])
def test_verify_holds_a_shard_to_the_hashes_in_its_index(dataset, case):
    def checks():
        report = json.loads(dataset.run("verify", "--json").stdout)
        return {check["check"]: (check["status"], check["found"]) for check in report["checks"]}

    CASES[case].store(dataset.folder)
    assert [checks()[name] for name in ["files", "digests"]] == [("passed", 0)] * 2
    whole = (dataset / CASES[case].shard(1)).read_bytes()
    dataset.put(CASES[case].shard(1), whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:])
    assert checks()["digests"] == ("failed", 5)
