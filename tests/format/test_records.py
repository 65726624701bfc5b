"""What is particular to TFRecord and ArrayRecord."""

import gzip
import json

import numpy as np
import pytest
import tfrecord
from tfrecord.tools.tfrecord2idx import create_index

from harness.mounts import contents
from support import assert_damage, names, noise
from support.corpus import sample
from support.formats import npy, write_array_record, write_tfrecord

SAMPLES = [sample(number) | {"image": noise(100 * number)} for number in range(1, 9)]


def ids(shard):
    return [(shard / row / "id").read_text() for row in names(shard)]


def test_the_features_of_an_example_are_cells(dataset):
    writer = tfrecord.TFRecordWriter(str(dataset / "t.tfrecord-00000-of-00001"))
    features = {
        "a/b": ([b"%PDF-1", b""], "byte"),
        "ints": ([-1, 2**62], "int"),
        "none": ([], "int"),
        "x": ([0.5, np.inf], "float"),
    }
    writer.write(features)
    writer.write({"frames": (b"x", "byte")}, {"steps": ([[1], [2]], "int")})
    writer.write({})
    writer.close()
    records = [bytes(record) for record in tfrecord.tfrecord_iterator(writer.file.name)]
    shard = dataset.mount() / "datasets/t.tfrecord/by-index"
    assert contents(shard / "0") == {
        "record.bin": records[0],
        "a%2Fb.0.pdf": b"%PDF-1",
        "a%2Fb.1.bin": b"",
        "ints.npy": npy([-1, 2**62]),
        "none.npy": npy(np.array([], np.int64)),
        "x.npy": npy(np.array([0.5, np.inf], np.float32)),
        "row.json": b'{"ints":[-1,%d],"none":[],"x":[0.5,"Infinity"]}\n' % 2**62,
    }
    assert [(shard / f"{row}/record.bin").read_bytes() for row in range(3)] == records
    assert names(shard / "1") == ["frames.bin", "record.bin", "row.json"]
    assert (shard / "1/frames.0.bin").read_bytes() == b"x"
    assert names(shard / "2") == ["record.bin"]


def test_a_row_has_the_fields_of_its_folders(dataset):
    (dataset / "split=val/label=x").mkdir(parents=True)
    write_tfrecord(dataset / "split=val/label=x/t.tfrecord", SAMPLES)
    row = dataset.mount() / "samples/split=val/label=x/t.tfrecord/0/row.json"
    assert row.read_text() == '{"label":[1],"split":"val"}\n'


def test_gzip_is_told_by_content(dataset):
    write_tfrecord(path := dataset / "t.tfrecord", SAMPLES)
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert ids(dataset.mount() / "samples/t.tfrecord") == [one["id"] for one in SAMPLES]


def test_a_record_that_fails_its_checksum_fails_alone(dataset):
    write_tfrecord(path := dataset / "t.tfrecord", SAMPLES)
    path.write_bytes(path.read_bytes().replace(b"key003", b"key033"))
    mount = dataset.mount()
    assert_damage(mount, (mount / "samples/t.tfrecord/2/id").read_bytes, "t.tfrecord", "checksum")
    assert (mount / "samples/t.tfrecord/3/id").read_text() == "key004"


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.encode(),
        lambda text: (
            ("start,length\n" + text.replace(" ", ",")).replace("\n", "\r\n").encode("utf-8-sig")
        ),
        lambda text: text.replace(" ", "\t").rstrip().encode("utf-16"),
    ],
)
def test_a_sidecar_spares_the_scan(dataset, server, form):
    write_tfrecord(dataset / "t.tfrecord", [sample(number) for number in range(100)])
    create_index(str(dataset / "t.tfrecord"), str(sidecar := dataset / "t.idx"))
    sidecar.write_bytes(form(sidecar.read_text()))
    assert (dataset.mount() / "samples/t.tfrecord/70/id").read_text() == "key070"
    assert [get.bytes < 30_000 for get in server.take_gets()] == [True, True]


@pytest.mark.parametrize("listed", [SAMPLES[:-1], SAMPLES[::-1]], ids=["shorter", "as long"])
def test_a_stale_sidecar_gives_way_to_a_scan(dataset, listed):
    write_tfrecord(dataset / "t.tfrecord", listed, has_sidecar=True)
    write_tfrecord(dataset / "t.tfrecord", SAMPLES)
    mount = dataset.mount()
    assert ids(mount / "samples/t.tfrecord") == [one["id"] for one in SAMPLES]
    [warning] = mount.stats()["last_warnings"]
    assert warning["path"].endswith("t.tfrecord.idx")
    assert b"its sidecar" in dataset.run("verify").stdout


@pytest.mark.parametrize(
    "options", ["", "group_size:1", "group_size:7,uncompressed,pad_to_block_boundary:true"]
)
def test_array_records_of_any_size(dataset, options):
    sizes = [0, 1, 65_400, 0, 300_000, *np.random.default_rng(0).integers(9000, size=200)]
    records = [noise(size, seed) for seed, size in enumerate(sizes)]
    write_array_record(dataset / "t.array_record", records, options)
    write_array_record(dataset / "empty.array_record", [], options)
    mount = dataset.mount()
    shard = mount / "samples/t.array_record"
    assert [(shard / row / "record.bin").read_bytes() for row in names(shard)] == records
    assert json.loads((mount / "datasets/empty.array_record/info.json").read_text())["samples"] == 0


def test_transposed_chunks_are_refused(dataset):
    write_array_record(dataset / "t.array_record", [b"\x08\x01"] * 3, "transpose:true")
    mount = dataset.mount()
    assert_damage(
        mount,
        (mount / "samples/t.array_record/0/record.bin").read_bytes,
        "t.array_record",
        "transposed",
    )
