"""Cells of several dimensions, labels' names, and types that are newer than the decoder."""

import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.writers import write_file, write_table
from support import assert_damage, names, views

FRAMES = np.arange(5 * 2 * 3 * 4, dtype=np.float32).reshape(5, 2, 3, 4)


def write(path, table):
    if path.suffix == ".parquet":
        return pq.write_table(table, path, row_group_size=2)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, 2)


def assert_array(path, expected):
    found = np.load(path, mmap_mode="r")
    assert (found.dtype, found.shape, found.tolist()) == (
        expected.dtype,
        expected.shape,
        expected.tolist(),
    )


def as_tensors(values):
    return pa.FixedShapeTensorArray.from_numpy_ndarray(values)


def by_datasets(values):
    features = datasets.Features({"v": datasets.Array3D(values.shape[1:], "float32")})
    return datasets.Dataset.from_dict({"v": values}, features).data.table["v"]


def rotated(_):
    """Follows Arrow's specification. pyarrow converts a permutation of three axes wrongly."""
    kind = pa.fixed_shape_tensor(pa.float32(), FRAMES.shape[1:], permutation=[1, 2, 0])
    return pa.ExtensionArray.from_storage(kind, as_tensors(FRAMES).storage)


# The values, and their column.
KINDS = {
    "fixed_shape_tensor": (FRAMES, as_tensors),
    "transposed": (FRAMES.transpose(0, 3, 2, 1), as_tensors),
    "rotated": (FRAMES.transpose(0, 2, 3, 1), rotated),
    "Array3D": (FRAMES, by_datasets),
    "nested lists": (FRAMES.astype(np.int64), lambda values: pa.array(values.tolist())),
    "booleans": (FRAMES % 3 == 0, lambda values: pa.array(values.tolist())),
}


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
@pytest.mark.parametrize("kind", KINDS)
def test_cells_and_columns_have_their_shape(dataset, kind, suffix):
    values, column = KINDS[kind]
    for number in range(2):
        write(dataset / f"t-{number}{suffix}", pa.table({"v": column(values), "n": range(5)}))
    mount = views.mount_views(dataset, f'datasets.odd = {{ from = "t{suffix}", where = "n = 3" }}')
    for row in range(5):
        assert_array(mount / f"samples/t-0{suffix}/{row}/v.npy", values[row])
    assert names(mount / f"datasets/t{suffix}/streamed/1/0") == ["row.json", "v.npy"]
    assert_array(mount / f"columns/t-0{suffix}/v/values.npy", values)
    assert_array(mount / f"datasets/t{suffix}/columns/v/values.npy", np.concatenate([values] * 2))
    assert_array(mount / "datasets/odd/columns/v/values.npy", values[[3, 3]])
    found = [path.name for path in (mount / f"columns/t-0{suffix}/v").glob("*.npy")]
    assert found == ["values.npy"]


def test_only_what_is_rectangular_gets_a_shape(dataset):
    columns = {
        "ragged": [[[1, 2], [3]], [[4]]],
        "longer": [[[1, 2]], [[3, 4], [5, 6]]],
        "null": [[[1]], None],
        "null number": [[[1]], [[None]]],
        "turned": [[[1, 2]], [[3], [4]]],
    }
    write_table(dataset / "t.parquet", columns)
    mount = dataset.mount()
    rows, folder = mount / "samples/t.parquet", mount / "columns/t.parquet"
    assert names(rows / "0") == [
        "longer.npy",
        "null number.npy",
        "null.npy",
        "row.json",
        "turned.npy",
    ]
    assert names(rows / "1") == ["longer.npy", "ragged.npy", "row.json", "turned.npy"]
    assert_array(rows / "1/longer.npy", np.array([[3, 4], [5, 6]]))
    assert [name for name in columns if "values.npy" in names(folder / name)] == ["turned"]
    assert_damage(mount, (folder / "turned/values.npy").read_bytes, "t.parquet", "another shape")


def test_the_schema_has_the_names_of_labels(dataset):
    label = datasets.ClassLabel(names=["cat", "dog"])
    features = {"label": label, "all": datasets.List(label), "box": {"kind": label}}
    features = datasets.Features(features | {"n": datasets.Value("int64")})
    rows = datasets.Dataset.from_list(
        [{"label": 1, "all": [0], "box": {"kind": 0}, "n": 1}], features
    )
    rows.to_parquet(dataset / "t-0.parquet")
    rows.save_to_disk(dataset / "saved")
    mount = dataset.mount()
    for path in [
        "columns/t-0.parquet",
        "datasets/t.parquet/columns",
        "datasets/saved/data.arrow/columns",
    ]:
        columns = json.loads((mount / path / "schema.json").read_bytes())["columns"]
        found = [column.get("names") for column in [*columns, *columns[2]["fields"]]]
        assert found == [label.names, label.names, None, None, label.names]


@pytest.mark.parametrize(
    "values", [pa.array([1, None], pa.time64("ns")), pa.array([1, 2], pa.timestamp("ns"))]
)
def test_a_logical_type_that_is_unknown_is_served_as_its_physical_type(dataset, values):
    path = write_table(dataset.home / "t.parquet", {"v": values}, store_schema=False)
    # The field of the union becomes number 9, which no type has.
    known = b"\x01v\x6c" + (b"\x7c" if pa.types.is_time(values.type) else b"\x8c")
    assert path.read_bytes().count(known) == 1
    path = write_file(dataset / "t.parquet", path.read_bytes().replace(known, b"\x01v\x6c\x9c"))
    expected = pq.read_table(path)["v"]
    assert expected.type == pa.int64()
    folder = dataset.mount() / "columns/t.parquet/v"
    assert (
        list(map(json.loads, (folder / "values.jsonl").read_text().split())) == expected.to_pylist()
    )
    assert pq.read_table(folder / "values.parquet")["v"] == expected
