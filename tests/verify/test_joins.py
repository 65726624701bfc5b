"""`verify` on deliveries whose tables and media disagree."""

import hashlib
import json
import tarfile

import pyarrow as pa
import pytest

from harness.writers import image_samples, write_file, write_shard, write_table
from support.descriptors import field, joined_tars
from support.reports import findings, statuses, verify
from support.views import write_views

SAMPLES = list(image_samples(0, 6, 100))
SHARD, TABLE = "shards/shard-0.tar", "metadata/part-0.parquet"
JOINED = """
    [datasets.v]
    from = "shards/shard.tar"
    join = { table = "metadata/part.parquet", on = "sample_uid" }
    where = "sample_uid <> '000004'"
"""
POINTED = """
    [datasets.v]
    from = "metadata/part.parquet"
    pointers.image = { path = "path", offset = "offset", length = "length" }
    columns = ["image"]
"""


@pytest.fixture
def rows(dataset):
    """The rows that agree with the shard, for a test to spoil."""
    with tarfile.open(write_shard(dataset / SHARD, SAMPLES)) as archive:
        images = [member for member in archive if member.name.endswith(".jpg")]
    return [
        {
            "sample_uid": one["__key__"],
            "path": SHARD,
            "offset": member.offset_data,
            "length": member.size,
        }
        | {
            "sha256": hashlib.sha256(one["jpg"]).hexdigest(),
            "image_md5": hashlib.md5(one["jpg"]).hexdigest(),
        }
        | {"url_md5": hashlib.md5(b"elsewhere").hexdigest()}
        for one, member in zip(SAMPLES, images, strict=True)
    ]


def report_on(dataset, rows, definitions=None, *options):
    write_table(dataset / TABLE, pa.Table.from_pylist(rows).to_pydict())
    if definitions:
        return verify(dataset, "--views", write_views(dataset, definitions), *options)
    digests = [
        field(f"examples/{name}", "tables", column=name)
        for name in ["sha256", "image_md5", "url_md5"]
    ]
    write_file(dataset / "croissant.json", json.dumps(joined_tars(*digests)).encode())
    return verify(dataset, *options)


def test_a_delivery_that_agrees_passes(dataset, rows):
    report = report_on(dataset, rows)
    assert {"views", "joins", "digests"} <= set(statuses(report, "passed"))
    assert report["checks"]["digests"]["checked"] == 2 * len(rows)
    report = verify(dataset, "--views", write_views(dataset, POINTED))
    assert report["checks"]["pointers"]["status"] == "passed"
    assert report["warnings"] == []


@pytest.mark.parametrize("definitions", [JOINED, None], ids=["view", "croissant"])
def test_rows_without_media_and_media_without_rows(dataset, rows, definitions):
    rows[4]["sample_uid"], rows[5]["sample_uid"] = "000099", None
    places, causes = findings(report_on(dataset, rows, definitions), "joins")
    assert places == [
        (SHARD, 4, None),
        (SHARD, 5, None),
        (TABLE, 4, "sample_uid"),
        (TABLE, 5, "sample_uid"),
    ]
    assert "the sample 000004 has no row" in causes
    assert "the row of '000099' has no media" in causes


def test_all_mismatches_are_counted_and_the_check_can_be_skipped(dataset, rows):
    rows += [rows[0] | {"sample_uid": f"x{number}"} for number in range(500)]
    assert report_on(dataset, rows, JOINED)["checks"]["joins"]["found"] == 500
    assert statuses(report_on(dataset, rows, JOINED, "--skip", "joins"), "failed") == []


def test_two_rows_with_one_key(dataset, rows):
    report = report_on(dataset, [*rows, rows[2]], JOINED)
    assert statuses(report, "failed") == ["views", "joins"]
    [found] = report["checks"]["joins"]["findings"]
    assert (found["object"], found["row"]) == (TABLE, 6)
    assert "repeats the key 000002" in found["cause"]


def test_wrong_pointers(dataset, rows):
    write_file(dataset / "loose.bin", bytes(10))
    rows[0]["path"] = "shards/shard-9.tar"
    rows[1]["offset"] = (dataset / SHARD).stat().st_size - 1
    rows[2]["offset"] -= 512
    rows[3]["length"] -= 1
    rows[4] |= {"path": "loose.bin", "offset": 3, "length": 7}
    places, causes = findings(report_on(dataset, rows, POINTED), "pointers")
    assert places == [(TABLE, row, "path") for row in range(4)]
    expected = ["which does not exist", "which has only", *["which are not exactly a member"] * 2]
    assert all(own in line for own, line in zip(expected, causes.splitlines(), strict=True))


def test_digest_columns_that_do_not_hold(dataset, rows):
    rows[1]["sha256"], rows[3]["image_md5"] = rows[2]["sha256"], rows[2]["image_md5"]
    rows[5]["sha256"] = "todo"
    report = report_on(dataset, rows)
    places, causes = findings(report, "digests")
    assert places == [(TABLE, 1, "sha256"), (TABLE, 3, "image_md5")]
    assert f"sample.jpg has {hashlib.sha256(SAMPLES[1]['jpg']).hexdigest()}" in causes
    assert report["checks"]["digests"]["unchecked"] == 1


def test_a_view_with_a_mistake(dataset, rows):
    places, causes = findings(report_on(dataset, rows, JOINED.replace("<>", "<<>")), "views")
    assert places == [("datasets/v", None, None)]
    assert "views.toml:5: where is not SQL" in causes


def test_a_gap_in_plainly_numbered_shards_is_a_warning(dataset):
    names = [f"gap/shard-{number:03}" for number in [0, 1, 4, 5]]
    names += ["dates/log-20240131", "dates/log-20240201", "whole/part-1", "whole/part-2"]
    for number, name in enumerate(names):
        write_shard(dataset / f"{name}.tar", image_samples(0, 1, 10, number))
    report = verify(dataset)
    assert statuses(report, "failed") == []
    cause = "its shards skip 2 of their numbers, the first being 2"
    assert [(own["object"], own["cause"]) for own in report["warnings"]] == [
        ("gap/shard.tar", cause)
    ]
    assert f"warnings\n  gap/shard.tar: {cause}" in dataset.run("verify").stdout.decode()
