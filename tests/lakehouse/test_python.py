"""Tables through the Python package, whose workers keep their parent's version."""

import errno
import json
import shutil

import pytest

import shardfs
from support.lakehouse import Delta, Iceberg, rows
from support.workers import in_worker


def numbers(samples):
    return sorted(json.loads(sample["row.json"])["n"] for sample in samples)


@pytest.fixture(params=[Delta, Iceberg])
def table(request, dataset, source):
    source()
    table = request.param(dataset / "t")
    table.write(rows(range(5)))
    return table


def test_a_worker_keeps_the_version_of_a_table_and_of_its_view(table, dataset):
    (views := dataset.home / "views.toml").write_text("datasets.v = {from = 't', where = 'n > 2'}")
    data = shardfs.open(dataset.folder, views=views)
    whole, view = data.dataset("t"), data.dataset("v")
    table.write(rows(range(5, 9)))
    assert numbers(in_worker(whole)) == [0, 1, 2, 3, 4]
    assert numbers(in_worker(view)) == [3, 4]


def test_a_worker_never_reads_a_table_that_was_written_again(dataset, source):
    source()
    Delta(dataset / "t").write(rows(range(5)))
    samples = shardfs.open(dataset.folder).dataset("t")
    shutil.rmtree(dataset / "t")
    Delta(dataset / "t").write(rows(range(10, 15)))
    with pytest.raises(OSError, match=r"\.parquet") as stale:
        in_worker(samples)
    assert stale.value.errno == errno.ESTALE


def test_a_dropped_column_stays_dropped(dataset, source):
    source()
    table = Iceberg(dataset / "t")
    table.write(rows(range(5)))
    dropped = table.table.schema().fields[-1].name
    with table.table.update_schema() as update:
        update.delete_column(dropped)
    samples = shardfs.open(dataset.folder).dataset("t")
    for found in [list(samples), in_worker(samples)]:
        assert not [name for name in found[0] if name.startswith(dropped)]
        assert dropped not in json.loads(found[0]["row.json"])


def test_a_table_with_no_snapshot_opens(dataset, source):
    source()
    Iceberg(dataset / "t").create(rows(range(9)).schema)
    samples = shardfs.open(dataset.folder).dataset("t")
    assert (len(samples), list(samples.epoch(7)), in_worker(samples.epoch(7))) == (0, [], [])
