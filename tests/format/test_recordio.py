"""RecordIO as MXNet writes it."""

import json

import numpy as np

from harness.mounts import contents
from support import assert_damage, names, noise
from support.corpus import sample
from support.epochs import info
from support.recordio import MAGIC, packed, write_records
from support.reports import findings, verify

IMAGE = sample(0)["image"]


def test_a_record_that_holds_the_magic_number_is_whole(dataset):
    image = IMAGE[:400] + MAGIC * 2 + IMAGE[400:] + MAGIC
    records = [MAGIC, b"", b"a" + MAGIC, noise(3 << 20) + MAGIC + b"b", packed(image, 1, 2)]
    write_records(dataset / "t.rec", records)
    assert (dataset / "t.rec").read_bytes().count(MAGIC) > len(records) + 1
    mount = dataset.mount()
    for folder in [mount / "samples/t.rec", mount / "datasets/t.rec/by-index"]:
        assert [(folder / row / "record.bin").read_bytes() for row in names(folder)] == records
        assert (folder / "4/image.jpg").read_bytes() == image
    streamed = mount / "datasets/t.rec/streamed/1"
    found = [(streamed / f"{at}/record.bin").read_bytes() for at in range(len(records))]
    assert sorted(found) == sorted(records)


def test_an_image_has_its_labels_and_any_other_record_no_columns(dataset):
    records = [packed(IMAGE, [1.5, 2], 7), packed(b"", [3, 4], 0), b"\n\x02protobuf" * 9]
    write_records(dataset / "t.rec", records)
    rows = dataset.mount() / "samples/t.rec"
    assert json.loads((rows / "0/row.json").read_text()) == {"label": [1.5, 2], "id": 7, "id2": 0}
    assert np.load(rows / "0/label.npy").tolist() == [1.5, 2]
    assert (rows / "0/image.jpg").read_bytes() == IMAGE
    assert names(rows / "1") == ["label.npy", "record.bin", "row.json"]
    assert contents(rows / "2") == {"record.bin": records[2], "row.json": b"{}\n"}


def test_an_index_spares_the_scan_and_the_id_can_be_the_key(dataset, server):
    records = [packed(sample(number)["image"], 0, 500 + number) for number in range(100)]
    write_records(dataset / "t.rec", records, has_sidecar=True)
    series = dataset.mount("--key-column", "id") / "datasets/t.rec"
    assert info(series)["samples"] == 100
    assert (series / "by-index/60/record.bin").read_bytes() == records[60]
    assert sum(get.bytes for get in server.take_gets()) < 3 * len(IMAGE)
    assert (series / "by-key/533/record.bin").read_bytes() == records[33]


def test_an_index_that_lacks_a_record_serves_no_wrong_one(dataset):
    records = [packed(sample(number)["image"], 0, number) for number in range(10)]
    write_records(dataset / "t.rec", records, has_sidecar=True)
    lines = (dataset / "t.idx").read_text().splitlines(keepends=True)
    (dataset / "t.idx").write_text("".join(lines[:5] + lines[6:]))
    mount = dataset.mount()
    wrong = mount / "datasets/t.rec/by-index/4/record.bin"
    assert_damage(mount, wrong.read_bytes, "t.idx", "has a record at offset")
    assert "has row 4 in the wrong place" in findings(verify(dataset), "shards")[1]
