"""What an epoch does with damaged shards, wrong sidecars and a store that fails."""

import errno
import json

import pyarrow.parquet as pq
import pytest
import tfrecord

from harness import writers
from harness.mounts import contents
from support import assert_damage, fails_with, noise
from support.blocks import FORMATS, write_series
from support.epochs import in_series, resharded_samples, shard_paths, tar_samples


def spoil(path, at):
    content = bytearray(path.read_bytes())
    content[at : at + 16] = bytes(byte ^ 0xFF for byte in content[at : at + 16])
    path.write_bytes(content)


def stored(dataset, name, counts, size):
    """Returns the case, the samples, the shards and the blocks."""
    case, blocks_of = FORMATS[name]
    samples, shards = write_series(dataset.folder, case, counts, size)
    return case, samples, list(shards), in_series(blocks_of(*shard) for shard in shards.items())


@pytest.mark.parametrize(
    ("name", "damaged"),
    [
        ("zip stored", {25}),
        ("zip deflated", {25}),
        ("tfrecord", {25}),
        ("array_record", {25}),
        ("array_record plain", {24, 25}),
    ],
)
def test_damage_fails_only_its_own_samples_and_their_resharded_files(dataset, name, damaged):
    case, samples, shards, blocks = stored(dataset, name, [20, 20], size=20_000)
    spoil(shards[1], shards[1].read_bytes().index(samples[25]["image"][500:520]))
    mount = dataset.mount()
    series = mount / "datasets" / (case.series or f"shard{case.suffix}")

    for position, index in enumerate(blocks.order("7-200K")):
        path = series / f"streamed/7-200K/{position}" / case.main
        if index in damaged:
            assert_damage(mount, path.read_bytes, shards[1].name, "checksum")
        else:
            assert path.read_bytes() == samples[index]["image"]
    paths = shard_paths(series / "resharded/7-200K")
    for path, window in zip(paths, blocks.windows("7-200K"), strict=True):
        if damaged & set(window):
            assert_damage(mount, path.read_bytes, shards[1].name, "checksum")
        else:
            assert len(tar_samples(path)) == len(window)


def test_a_damaged_column_chunk_leaves_the_other_columns_and_row_groups_readable(dataset):
    _, samples, [shard], blocks = stored(dataset, "parquet", [36], size=20_000)
    spoil(shard, pq.read_metadata(shard).row_group(1).column(1).dictionary_page_offset)
    mount = dataset.mount()
    series = mount / "datasets/shard.parquet"

    for position, index in enumerate(blocks.order("7")):
        folder = series / f"streamed/7/{position}"
        assert json.loads((folder / "row.json").read_bytes())["label"] == index
        if index in range(12, 24):
            assert_damage(mount, (folder / "image.jpg").read_bytes, shard.name, "image")
        else:
            assert (folder / "image.jpg").read_bytes() == samples[index]["image"]
    assert_damage(mount, (series / "resharded/7/shard-000000.tar").read_bytes, shard.name, "image")
    assert len((series / "resharded/7/shard-000000.jsonl").read_bytes().splitlines()) == 36


def test_records_that_are_no_examples_have_tars_but_no_lines(dataset, monkeypatch):
    monkeypatch.setattr(tfrecord.TFRecordWriter, "serialize_tf_example", bytes)
    writer = tfrecord.TFRecordWriter(str(dataset / "t.tfrecord"))
    writer.write(b"\xff no protobuf")
    writer.close()
    mount = dataset.mount()
    folder = mount / "datasets/t.tfrecord/resharded/7"
    assert resharded_samples(folder) == [("000000000", {"record.bin": b"\xff no protobuf"})]
    assert_damage(mount, (folder / "shard-000000.jsonl").read_bytes, "t.tfrecord", "read the .tar")


def test_a_shard_that_is_cut_short_fails_the_epoch_by_name(dataset):
    _, _, shards, _ = stored(dataset, "tar", [5, 5], size=20_000)
    shards[1].write_bytes(shards[1].read_bytes()[:10_000])
    mount = dataset.mount()
    for path in ["streamed/7/0/sample.jpg", "resharded/7/info.json"]:
        read = (mount / "datasets/shard.tar" / path).read_bytes
        assert_damage(mount, read, shards[1].name, "ends inside member")


@pytest.mark.parametrize("view", ["streamed", "resharded"])
def test_a_contradicted_sidecar_fails_the_whole_epoch_until_the_next_mount(dataset, view):
    _, _, shards, blocks = stored(dataset, "tar", [30, 30], size=20_000)
    writers.write_sidecar(shards[0])
    sidecar = writers.write_sidecar(shards[1])
    sidecar.write_text(sidecar.read_text().replace("key00045.", "key99999."))

    def keys(series):
        if view == "resharded":
            return [key for key, _ in resharded_samples(series / "resharded/7-300K")]
        return [contents(series / f"streamed/7-300K/{n}")["__key__"].decode() for n in range(60)]

    mount = dataset.mount()
    series = mount / "datasets/shard.tar"
    assert_damage(mount, lambda: keys(series), sidecar.name, "its series may be misnumbered")
    for path in ["streamed/8/0/sample.jpg", "resharded/8/shard-000000.tar"]:
        assert_damage(mount, (series / path).read_bytes, sidecar.name, "may be misnumbered")
    mount.unmount()
    expected = [f"key{index:05}" for index in blocks.order("7-300K")]
    assert keys(dataset.mount() / "datasets/shard.tar") == expected


@pytest.mark.parametrize("name", ["tar", "parquet", "tfrecord"])
def test_a_refusal_by_the_store_is_not_remembered(dataset, server, name):
    case, samples, _, blocks = stored(dataset, name, [40, 40], size=40_000)
    assert dataset.run("index", "--cache-dir", dataset.home / "indexer").returncode == 0
    series = dataset.mount() / "datasets" / (case.series or f"shard{case.suffix}")
    paths = shard_paths(series / "resharded/7-1M")
    images = [series / f"streamed/7-1M/{position}" / case.main for position in range(80)]

    server.configure(faults=[{"on": "get", "fault": {"status": 403}}])
    for path in [paths[0], *images[:3]]:
        with fails_with(errno.EACCES):
            path.read_bytes()
    server.configure()
    expected = [samples[index]["image"] for index in blocks.order("7-1M")]
    assert [path.read_bytes() for path in images] == expected
    extension = case.main.removeprefix("sample.")
    assert [files[extension] for path in paths for _, files in tar_samples(path)] == expected


def test_a_shard_that_is_replaced_during_an_epoch_gives_no_byte_of_its_new_version(dataset):
    _, _, [shard], _ = stored(dataset, "tar", [40], size=40_000)
    assert dataset.run("index", "--cache-dir", dataset.home / "indexer").returncode == 0
    [path] = shard_paths(dataset.mount() / "datasets/shard.tar/resharded/7")
    assert path.stat().st_size > 0
    dataset.put(shard.name, noise(shard.stat().st_size))
    with fails_with(errno.ESTALE):
        path.read_bytes()
