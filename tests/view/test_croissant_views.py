"""The views that a descriptor's record sets become."""

import json

import pytest

from harness import writers
from support import epochs, names, views
from support.descriptors import (
    descriptor,
    field,
    file_object,
    file_set,
    joined_tars,
    keyed_records,
    record_set,
)
from support.views import assert_dataset

TABLES = file_set("tables", "metadata/*.parquet")
SHARDS = [f"shards/shard-{number:06}.tar" for number in range(views.SHARDS)]
UID = field("examples/uid", "tables", column="sample_uid")
FORMS = {
    "the table refers to the media": joined_tars(),
    "the media refer to the table": descriptor(
        TABLES,
        *map(file_object, SHARDS),
        file_set("members", "*.jpg", containedIn=[{"@id": shard} for shard in SHARDS]),
        recordSet=[
            record_set("rows", field("rows/uid", "tables", column="sample_uid")),
            record_set(
                "examples",
                field("examples/name", "members", part="fullpath", references="rows/uid"),
            ),
        ],
    ),
    "one record set has both": descriptor(
        TABLES,
        file_set("shards", "shards/shard-{000000..000002}.tar"),
        recordSet=[
            record_set(
                "examples",
                UID,
                field("examples/image", "shards", part="content"),
                key={"@id": "examples/uid"},
            )
        ],
    ),
}


def describe(dataset, described):
    (dataset / "croissant.json").write_text(json.dumps(described))


@pytest.mark.parametrize("form", FORMS)
def test_a_record_set_that_joins_tars_is_a_view(delivery, form):
    describe(delivery, FORMS[form])
    mount = delivery.mount()
    assert_dataset(mount / "datasets/examples", views.joined(delivery.folder))
    assert names(mount / "datasets") == ["examples", "metadata", "packs", "shards"]


@pytest.mark.parametrize(
    ("part", "regex", "value"),
    [
        ("filename", None, "img_{}.png"),
        ("fullpath", None, "photos/all/img_{}.png"),
        ("filename", r"img_(\d+)\.png", "{}"),
    ],
)
def test_loose_media_are_matched_as_the_descriptor_says(dataset, part, regex, value):
    for number in range(4):
        writers.write_file(dataset / f"photos/all/img_{number}.png", bytes([number]))
    writers.write_table(dataset / "t.parquet", {"file": [value.format(n) for n in [3, 1, 9]]})
    name = field("photos/name", "media", part=part, regex=regex)
    column = field("labels/file", "t.parquet", column="file", references="photos/name")
    sets = [record_set("photos", name), record_set("labels", column)]
    describe(
        dataset,
        descriptor(file_object("t.parquet"), file_set("media", "photos/*.png"), recordSet=sets),
    )
    found = views.samples_in(dataset.mount() / "datasets/labels/by-index")
    pairs = [(one["sample.png"], one["row.json"]["file"]) for one in found]
    assert pairs == [(bytes([number]), value.format(number)) for number in [1, 3]]


def test_a_record_set_that_joins_nothing_is_no_view(delivery):
    describe(delivery, descriptor(TABLES, recordSet=[keyed_records("tables", "sample_uid")]))
    assert names(delivery.mount() / "datasets") == ["metadata", "packs", "shards"]


def test_a_users_view_builds_on_a_record_sets(delivery):
    describe(delivery, joined_tars())
    mount = views.mount_views(
        delivery, 'datasets.few = { from = "examples", where = "number < 9" }'
    )
    assert epochs.info(mount / "datasets/examples")["samples"] == len(views.joined(delivery.folder))
    assert_dataset(mount / "datasets/few", views.joined(delivery.folder, "number < 9"))


def test_a_users_view_cannot_have_a_record_sets_name(delivery):
    describe(delivery, joined_tars())
    path = views.write_views(delivery, 'datasets.examples.from = "shards/shard.tar"')
    outcome = delivery.run("ls", "datasets/examples", "--views", path)
    assert b"has the name of a record set in the descriptor" in outcome.stderr


def test_index_stores_a_record_sets_view_unasked(delivery):
    describe(delivery, joined_tars())
    assert b"views: 1 indexed" in delivery.run("index").stdout
    mount = delivery.mount("--cache-dir", delivery.home / "empty")
    delivery.server.take_requests()
    assert epochs.info(mount / "datasets/examples")["join"]["samples_without_row"] == 2
    assert not [get for get in delivery.server.take_gets() if get.key.endswith(".tar")]
