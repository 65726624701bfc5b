"""What only Delta has: its protocol, its partition values, and its checkpoints."""

import datetime
import decimal
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.writers import write_table
from support import assert_damage, corrected
from support.epochs import info
from support.lakehouse import Delta, assert_table, rows


@pytest.fixture
def table(dataset):
    table = Delta(dataset / "t")
    table.write(rows(range(20)))
    return table


def assert_refused(dataset, cause, path="t/"):
    mount = dataset.mount()
    assert_damage(mount, lambda: info(mount / "datasets/t"), path, cause)


def change_schema(table, change):
    metadata = table.actions("metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    change(schema["fields"])
    return {"metaData": metadata | {"schemaString": json.dumps(schema)}}


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def test_partition_values_have_their_columns_types(dataset):
    when = datetime.datetime(2024, 2, 29, 1, 2, 3, 4)
    values = {
        "small": pa.array([-3, None], pa.int8()),
        "flag": [True, False],
        "day": [when.date(), None],
        "instant": [when.replace(tzinfo=datetime.UTC)] * 2,
        "local": [when, None],
        "price": [decimal.Decimal("1.50"), None],
        "name": ["a=b%20 +", None],
    }
    table = Delta(dataset / "t", list(values))
    table.write(pa.table({"n": [0, 1], **values}))
    assert_table(dataset.mount() / "datasets/t", table.read())


def test_a_table_is_read_from_its_checkpoint_once_its_first_commits_are_gone(table, dataset):
    table.delete(0, 5)
    table.open().create_checkpoint()
    table.write(rows(range(20, 25)))
    (table.folder / f"_delta_log/{0:020}.json").unlink()
    mount = dataset.mount()
    assert_table(mount / "datasets/t", table.read())
    assert not (mount / "datasets/t@v0").exists()


@pytest.mark.parametrize("mode", ["name", "id"])
def test_a_renamed_column_keeps_its_values_and_a_new_one_of_its_name_has_none(dataset, mode):
    table = Delta(dataset / "t", **{"columnMapping.mode": mode})
    table.write(rows(range(20)))

    def rename(fields):
        mapping = {"delta.columnMapping.id": 99, "delta.columnMapping.physicalName": "col-new"}
        fields.append(fields[2] | {"metadata": mapping})
        fields[2]["name"], fields[-2]["type"]["fields"][1]["name"] = "renamed", "deeper"

    table.commit(change_schema(table, rename))
    expected = assert_table(dataset.mount() / "datasets/t", table.read())
    assert (expected["renamed"].null_count, expected["score"].null_count) == (3, 20)


def test_a_widened_column_has_its_new_type(dataset):
    table = Delta(dataset / "t")
    table.write(pa.table({"n": pa.array([1, 2], pa.int32())}))
    table.commit(
        protocol("typeWidening"), change_schema(table, lambda own: own[0].update(type="long"))
    )
    assert_table(dataset.mount() / "datasets/t", pa.table({"n": [1, 2]}))


def test_a_file_without_statistics_is_counted_by_its_footer(table, dataset):
    table.commit({"add": table.actions("add")[0] | {"stats": None}})
    assert_table(dataset.mount() / "datasets/t", rows(range(20)))


def test_a_count_that_its_file_contradicts_is_an_error(table, dataset):
    [added] = table.actions("add")
    table.commit({"add": added | {"stats": '{"numRecords": 19}'}})
    mount = dataset.mount()
    read = (mount / "datasets/t/by-index/0/row.json").read_bytes
    assert_damage(mount, read, added["path"], "has 20 rows where its table's log says 19")


def test_a_damaged_deletion_vector_shows_no_row(dataset):
    table = Delta(dataset / "t", enableDeletionVectors="true")
    for numbers in [range(20), range(20, 40)]:
        table.write(rows(numbers))
    table.mark_deleted({5, 25})
    [path] = table.folder.glob("ab/*.bin")
    path.write_bytes(path.read_bytes()[:-6] + b"\6" + path.read_bytes()[-5:])
    mount = dataset.mount()
    read = (mount / "datasets/t/columns/n/values.npy").read_bytes
    assert_damage(mount, read, path.name, "fails its checksum")


def test_an_unknown_feature_is_refused_by_name(table, dataset):
    table.commit(protocol("timeMachine"))
    assert_refused(dataset, "timeMachine")


def test_a_variant_column_is_refused_by_name(table, dataset):
    retyped = change_schema(table, lambda fields: fields[-1].update(type="variant"))
    table.commit(protocol("variantType"), retyped)
    assert_refused(dataset, "the type variant in column meta")


@pytest.mark.parametrize(
    "path", ["../../x.parquet", "%2E%2E/%2E%2E/x.parquet", "s3://other/x.parquet", "/etc/passwd"]
)
def test_a_path_outside_the_source_is_refused(table, dataset, path):
    table.commit({"add": table.actions("add")[0] | {"path": path}})
    assert_refused(dataset, "which is outside the source")


def test_a_shallow_clone_reads_files_elsewhere_in_the_source(table, dataset):
    path = dataset / "other place.parquet"
    pq.write_table(rows(range(20, 30)), path)
    own = {
        "path": f"{dataset.url}/other%20place.parquet",
        "size": path.stat().st_size,
        "stats": None,
    }
    table.commit({"add": table.actions("add")[0] | own})
    assert_table(dataset.mount() / "datasets/t", rows(range(30)))


def test_columns_are_found_in_any_letter_case(dataset):
    corrected.write_users(dataset / "t")
    expected = pa.table({"n": [0, 1], "userId": [7, 8], "s": [{"firstName": one} for one in "ab"]})
    assert_table(dataset.mount() / "datasets/t", expected)


def test_two_columns_that_differ_only_in_case_are_refused(dataset):
    file = write_table(dataset / "t/a.parquet", {"userid": [1], "USERID": [2]})
    corrected.write_delta_log(file, {"userId": "long"})
    mount = dataset.mount()
    read = (mount / "datasets/t/by-index/0/row.json").read_bytes
    assert_damage(mount, read, "a.parquet", "has both userid and USERID")


def test_int96_times_keep_their_years(dataset):
    file = corrected.write_int96(dataset / "t/a.parquet", {"n": range(3), "at": corrected.TIMES})
    corrected.write_delta_log(file, {"n": "long", "at": "timestamp"})
    times = pa.array(corrected.TIMES, pa.timestamp("us", "UTC"))
    assert_table(dataset.mount() / "datasets/t", pa.table({"n": range(3), "at": times}))
