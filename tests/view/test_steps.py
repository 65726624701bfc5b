"""Each step of a dataset view, on every format and on top of other steps."""

import errno
import json
import os

import numpy as np
import pyarrow as pa
import pytest

from harness import writers
from harness.mounts import contents
from support import assert_damage, epochs, fails_with, formats, names, noise, views
from support.views import assert_columns, assert_dataset, mount_views, place, row_files, rows

JOIN = 'join = { table = "metadata/part.parquet", on = "sample_uid" }'


@pytest.mark.parametrize("case", formats.CASES.values(), ids=formats.CASES)
def test_a_split_and_a_mix_have_the_series_own_samples_in_every_format(dataset, case):
    case.store(dataset.folder)
    name = case.series or f"shard{case.suffix}"
    definitions = f"""
        datasets.half = {{ from = "{name}", split = [0.25, 0.75] }}
        datasets.mixed = {{ mix = {{ half = 3, "{name}" = 1 }}, size = 40 }}
    """
    mount = mount_views(dataset, definitions)
    series = mount / "datasets" / name
    shards = epochs.info(series)["shards"]
    origins = [(own["name"].encode(), n) for own in shards for n in range(own["samples"])]
    samples = views.samples_in(series / "by-index")
    placed = zip(samples, origins, strict=True)
    half = [one for one, origin in placed if 0.25 <= place(one.get("__key__"), *origin) < 0.75]
    assert_dataset(mount / "datasets/half", half)
    mixed = []
    for _, source, amount in sorted([("half", half, 30), (name, samples, 10)]):
        passes, rest = divmod(amount, len(source))
        mixed += source * passes + [source[n * len(source) // rest] for n in range(rest)]
    assert_dataset(mount / "datasets/mixed", mixed)


def test_a_mix_of_tars_and_tables_keeps_each_samples_files(delivery):
    definitions = '[datasets.both]\nmix = { "shards/shard.tar" = 1, "metadata/part.parquet" = 1 }'
    view = mount_views(delivery, definitions) / "datasets/both"
    expected = [
        *map(row_files, rows(delivery.folder)),
        *views.tar_samples(delivery.folder).values(),
    ]
    assert_dataset(view, expected)
    assert not {"by-key", "columns"} & set(names(view))


def test_all_steps_apply_in_their_order_whatever_the_files(delivery):
    passing = views.joined(delivery.folder, "language = 'en'")
    listed = [*passing[::-3], passing[0]]
    (delivery.home / "keys.txt").write_bytes(b"\n".join(one["__key__"] for one in listed))
    definitions = f"""
        [datasets.all]
        columns = ["jpg", "video.mp4", "number"]
        pointers.video.mp4 = {{ path = "pack", offset = "byte_offset", length = "byte_length" }}
        split = [0, 0.8]
        keys = "keys.txt"
        where = "language = 'en'"
        {JOIN}
        from = "shards/shard.tar"

        [datasets.again]
        from = "all"
        where = "number < 120"
    """
    expected = [
        {name: one[name] for name in ["__key__", "sample.jpg"]}
        | {"row.json": {"number": (number := one["row.json"]["number"])}}
        | {"video.mp4": views.video(number)}
        for one in listed
        if place(one["__key__"], None, None) < 0.8
    ]
    mount = mount_views(delivery, definitions)
    assert_dataset(mount / "datasets/all", expected)
    assert_columns(mount / "datasets/all", [one["row.json"] for one in expected])
    again = [one for one in expected if one["row.json"]["number"] < 120]
    assert_dataset(mount / "datasets/again", again)


def test_keeping_only_members_leaves_no_row(delivery):
    definitions = f'[datasets.v]\nfrom = "shards/shard.tar"\n{JOIN}\ncolumns = ["JPG"]'
    mount = mount_views(delivery, definitions)
    kept = ["__key__", "sample.jpg"]
    expected = [{name: one[name] for name in kept} for one in views.joined(delivery.folder)]
    assert_dataset(mount / "datasets/v", expected)


def test_a_member_that_the_first_sample_lacks_can_be_kept(dataset):
    samples = [{"__key__": "a", "txt": "1"}, {"__key__": "b", "txt": "2", "png": b"3"}]
    writers.write_shard(dataset / "t.tar", samples)
    mount = mount_views(dataset, 'datasets.v = { from = "t.tar", columns = ["png"] }')
    found = [names(mount / f"datasets/v/by-index/{index}") for index in range(2)]
    assert found == [["__key__"], ["__key__", "sample.png"]]


def test_a_column_is_told_from_one_whose_name_extends_its_own(dataset):
    writers.write_table(dataset / "t.parquet", {"a": ["x"], "a.b": ["y"], "blob": [b"z"]})
    mount = mount_views(dataset, 'datasets.v = { from = "t.parquet", columns = ["a", "blob"] }')
    assert_dataset(
        mount / "datasets/v", [{"row.json": {"a": "x"}, "a.txt": b"x", "blob.bin": b"z"}]
    )


@pytest.mark.parametrize("left", ["docs.parquet", "docs.jsonl"])
def test_two_tables_are_joined_into_one_row(dataset, left):
    documents = [
        {"id": n, "text": f"text {n}", "note": "own" if n % 2 else None} for n in range(30)
    ]
    scores = [{"doc": n, "score": n / 4, "note": "other", "by": "m"} for n in range(29, 4, -1)]
    if left == "docs.jsonl":
        (dataset / left).write_text("".join(json.dumps(one) + "\r\n" for one in documents))
    else:
        writers.write_table(dataset / left, pa.Table.from_pylist(documents).to_pydict())
    writers.write_table(dataset / "scores.parquet", pa.Table.from_pylist(scores).to_pydict())
    condition = "score > 6 or (id < 8 and by = 'm')" if left == "docs.parquet" else "doc not in (9)"
    definitions = f"""
        [datasets.v]
        from = "{left}"
        join = {{ table = "scores.parquet", on = "doc" }}
        where = "{condition}"
    """
    view = mount_views(dataset, definitions, "--key-column", "docs.*=id") / "datasets/v"
    merged = [row | documents[row["doc"]] for row in reversed(scores)]
    if left == "docs.parquet":
        merged = [row for row in merged if row["score"] > 6 or row["id"] < 8]
        assert_dataset(view, list(map(row_files, merged)))
        assert_columns(view, merged)
    else:
        texts = {"note.txt": b"other", "by.txt": b"m"}
        assert_dataset(view, [{"row.json": row} | texts for row in merged if row["doc"] != 9])


def test_tars_are_joined_with_json_lines(delivery):
    labels = [{"uid": views.key(number), "label": number % 7} for number in range(0, 240, 2)]
    (delivery / "labels.jsonl").write_text("\n".join(map(json.dumps, labels)))
    join = 'join = { table = "labels.jsonl", on = "uid" }'
    mount = mount_views(delivery, f'[datasets.v]\nfrom = "shards/shard.tar"\n{join}')
    samples = views.tar_samples(delivery.folder)
    assert_dataset(
        mount / "datasets/v", [samples[row["uid"]] | {"row.json": row} for row in labels]
    )


def test_nested_columns_are_gathered_across_shards_that_declare_them_differently(dataset):
    all_rows = [
        {"id": n, "ids": list(range(n % 4)), "meta": {"tag": f"t{n}", "size": n} if n % 5 else None}
        for n in range(60)
    ]
    first, second = (pa.Table.from_pylist(own) for own in [all_rows[:25], all_rows[25:]])
    second = second.cast(second.schema.set(1, pa.field("ids", pa.large_list(pa.int64()))))
    for name, table in [("t-0.parquet", first), ("t-1.parquet", second)]:
        columns = dict(zip(table.column_names, table.columns, strict=True))
        writers.write_table(dataset / name, columns, row_group_size=10)
    order = [59, 3, 3, 30, 25, 24, 0, 11]
    (dataset.home / "keys").write_text("\n".join(map(str, order)))
    definitions = 'datasets.v = { from = "t.parquet", keys = "keys" }'
    view = mount_views(dataset, definitions, "--key-column", "id") / "datasets/v"
    expected = [all_rows[n] for n in order]
    assert_columns(view, expected)
    assert np.load(view / "columns/ids/values.npy").tolist() == views.flat(
        r["ids"] for r in expected
    )
    tags = (view / "columns/meta/tag/values.jsonl").read_text().split()
    assert list(map(json.loads, tags)) == [row["meta"] and row["meta"]["tag"] for row in expected]


def test_loose_files_are_grouped_by_key_in_name_order(dataset):
    objects = ["a.b/c.jpg", "a.JPG", "a.seg.png", "a-1.jpg", "_b.jpg", "README", ".hidden.jpg"]
    for name in objects:
        writers.write_file(dataset / "images" / name, name.encode())
    view = mount_views(dataset, 'datasets.v.files = "images/**"') / "datasets/v"
    samples = [
        {"__key__": b"images/_b", "sample.jpg": b"_b.jpg"},
        {"__key__": b"images/a-1", "sample.jpg": b"a-1.jpg"},
        {"__key__": b"images/a", "sample.jpg": b"a.JPG", "sample.seg.png": b"a.seg.png"},
        {"__key__": b"images/a.b/c", "sample.jpg": b"a.b/c.jpg"},
    ]
    assert views.samples_in(view / "by-index") == samples
    assert contents(view / "by-key/images%2Fa") == samples[2]
    in_tar = dict(epochs.resharded_samples(view / "resharded/7"))
    assert in_tar["images/a"] == {"JPG": b"a.JPG", "seg.png": b"a.seg.png"}


def test_each_pointer_is_followed_or_fails_alone(dataset):
    pack = writers.write_file(dataset / "packs/a.bin", noise(100)).read_bytes()
    good = {
        "packs/a.bin": (90, 10),
        "./x/../packs/a.bin": (100, 0),
        f"{dataset.url}/packs/a.bin": (1, 2),
    }
    bad = {
        ("packs/a.bin", 91, 10): "points to 10 bytes at 91 of packs/a.bin, which has only 100",
        ("packs/a.bin", -1, 10): "has no whole number in at",
        ("packs/a.bin", None, 10): "has no whole number in at",
        ("packs/b.bin", 0, 1): "points to packs/b.bin, which does not exist",
        ("../other/a.bin", 0, 1): "which is outside the source",
        ("/etc/passwd", 0, 1): "which is outside the source",
        (f"{dataset.url}2/packs/a.bin", 0, 1): "which is outside the source",
    }
    table = [*((path, *own) for path, own in good.items()), (None, None, None), *bad]
    paths, offsets, lengths = map(list, zip(*table, strict=True))
    # pandas saves integers as floats where one is missing.
    columns = {"path": paths, "at": offsets, "size": pa.array(lengths, pa.float64())}
    writers.write_table(dataset / "t.parquet", columns)
    definitions = """
        [datasets.v]
        from = "t.parquet"
        pointers = { part = { path = "path", offset = "at", length = "size" }, all.path = "path" }
    """
    mount = mount_views(dataset, definitions)
    samples = mount / "datasets/v/by-index"
    for index, (offset, length) in enumerate(good.values()):
        assert (samples / f"{index}/part").read_bytes() == pack[offset : offset + length]
        assert (samples / f"{index}/all").read_bytes() == pack
    assert names(samples / "3") == ["row.json"]
    for index, cause in enumerate(bad.values(), 4):
        assert_damage(mount, (samples / f"{index}/part").read_bytes, "view datasets/v", cause)
        assert json.loads((samples / f"{index}/row.json").read_text())["path"] == paths[index]
    streamed = [mount / f"datasets/v/streamed/7/{at}" for at in range(len(table))]
    assert sum(os.path.exists(sample / "row.json") for sample in streamed) == len(table)
    assert sum(os.path.exists(sample / "part") for sample in streamed) == len(good)


def test_an_object_that_a_pointer_has_read_never_changes(dataset):
    writers.write_file(dataset / "a.bin", b"first")
    (dataset / "t.jsonl").write_text('{"path": "a.bin"}\n' * 2)
    definitions = 'datasets.v = { from = "t.jsonl", pointers.data.path = "path" }'
    samples = mount_views(dataset, definitions, "--refresh", "0") / "datasets/v/by-index"
    assert (samples / "0/data").read_bytes() == b"first"
    dataset.put("a.bin", b"second")
    with fails_with(errno.ESTALE):
        (samples / "1/data").read_bytes()


def test_a_wrong_pointer_fails_no_other_file_of_a_record(dataset):
    (dataset / "t.jsonl").write_text('{"path": "missing.bin"}\n')
    definitions = 'datasets.v = { from = "t.jsonl", pointers.data.path = "path" }'
    view = mount_views(dataset, definitions) / "datasets/v"
    for path in ["streamed/7/0/row.json", "resharded/7/shard-000000.jsonl"]:
        assert json.loads((view / path).read_text()) == {"path": "missing.bin"}
    with fails_with(errno.EIO):
        (view / "streamed/7/0/data").read_bytes()


def test_a_resharded_tar_follows_a_replaced_object_after_mounting_again(dataset):
    writers.write_file(dataset / "a.bin", b"first")
    (dataset / "t.jsonl").write_text('{"path": "a.bin"}\n')

    def data():
        definitions = 'datasets.v = { from = "t.jsonl", pointers.data.path = "path" }'
        folder = mount_views(dataset, definitions) / "datasets/v/resharded/7"
        return epochs.resharded_samples(folder)[0][1]["data"]

    assert data() == b"first"
    dataset.put("a.bin", bytes(1000))
    with fails_with(errno.EIO):
        data()
    assert data() == bytes(1000)


def test_a_joined_view_brings_its_pointers(delivery):
    writers.write_table(delivery / "own.parquet", {"sample_uid": [views.key(7)]})
    definitions = """
        [datasets.packed]
        from = "metadata/part.parquet"
        pointers."video.mp4" = { path = "pack", offset = "byte_offset", length = "byte_length" }
        [datasets.v]
        from = "own.parquet"
        join = { table = "packed", on = "sample_uid" }
    """
    view = mount_views(delivery, definitions, "--key-column", "sample_uid") / "datasets/v"
    [row] = rows(delivery.folder, "number = 7")
    assert_dataset(view, [row_files(row) | {"video.mp4": views.video(7)}])


def test_columns_name_the_fields_of_records_beside_tables_and_members(dataset):
    (dataset / "docs.jsonl").write_text('{"id": "a", "text": "t", "other": 1}')
    writers.write_table(dataset / "meta.parquet", {"id": ["a"], "score": [2]})
    writers.write_shard(dataset / "s.tar", [{"__key__": "b", "jpg": b"j", "cls": 1}])
    definitions = """
        [datasets]
        joined.from = "docs.jsonl"
        joined.join = { table = "meta.parquet", on = "id" }
        joined.columns = ["text"]
        mixed = { mix = { docs.jsonl = 1, s.tar = 1 }, columns = ["text", "jpg"] }
    """
    mount, record = (
        mount_views(dataset, definitions, "--key-column", "id"),
        {"row.json": {"text": "t"}},
    )
    assert_dataset(mount / "datasets/joined", [record])
    assert_dataset(mount / "datasets/mixed", [record, {"__key__": b"b", "sample.jpg": b"j"}])


def test_a_column_and_a_member_of_one_name_are_both_in_a_resharded_tar(dataset):
    writers.write_shard(dataset / "s.tar", [{"__key__": "a", "id.txt": "member"}])
    writers.write_table(dataset / "t.parquet", {"id": ["a"]})
    definitions = 'datasets.v = { from = "s.tar", join = { table = "t.parquet", on = "id" } }'
    [(_, files)] = epochs.resharded_samples(
        mount_views(dataset, definitions) / "datasets/v/resharded/7"
    )
    assert (files["id.txt"], files["id.txt~1"]) == (b"member", b"a")
