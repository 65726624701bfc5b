"""Descriptors that Croissant's own library writes or accepts."""

import hashlib
import json

import mlcroissant as mlc
import pytest

from harness.writers import write_file, write_table
from support.descriptors import descriptor, file_object, file_set, keyed_records

PARQUET = "application/x-parquet"


def written(version, size, digest):
    source = mlc.Source(file_set="tables", extract=mlc.Extract(column="id"))
    field = mlc.Field(id="rows/key", name="key", data_types=mlc.DataType.TEXT, source=source)
    repository = {"content_url": "https://example.invalid/corpus", "sha256": "main"}
    inside = {"contained_in": ["repo"], "encoding_formats": [PARQUET]}
    declared = {"content_url": "data/t.parquet", "content_size": size, "sha256": digest}
    return mlc.Metadata(
        name="corpus",
        conforms_to=f"http://mlcommons.org/croissant/{version}",
        license=["https://spdx.org/licenses/MIT"],
        distribution=[
            mlc.FileObject(id="repo", name="repo", encoding_formats=["git+https"], **repository),
            mlc.FileObject(id="table", name="table", **inside, **declared),
            mlc.FileSet(id="tables", name="tables", includes="data/*.parquet", **inside),
        ],
        record_sets=[mlc.RecordSet(id="rows", name="rows", key=["rows/key"], fields=[field])],
    ).to_json()


def as_in_the_other_tests(version, size, digest):
    same = {
        name: written(version, size, digest)[name] for name in ["@context", "conformsTo", "license"]
    }
    return descriptor(
        file_object("data/t.parquet", contentSize=size, sha256=digest, encodingFormat=PARQUET),
        file_set("tables", "data/*.parquet", encodingFormat=PARQUET),
        recordSet=[keyed_records("tables", "id")],
        **same,
    )


@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize("make", [written, as_in_the_other_tests])
def test_its_files_keys_and_licence_are_read(dataset, make, version):
    table = write_table(dataset / "data/t.parquet", {"id": ["a", "b"]}).read_bytes()
    described = make(version, f"{len(table)} B", hashlib.sha256(table).hexdigest())
    mlc.Dataset(write_file(dataset / "croissant.json", json.dumps(described).encode()))

    report = json.loads(dataset.run("verify", "--json").stdout)
    passed = {check["check"] for check in report["checks"] if check["status"] == "passed"}
    assert passed >= {"files", "sizes", "digests", "keys"}
    assert report["license"] == "https://spdx.org/licenses/MIT"
    assert dataset.run("cat", "datasets/data/t.parquet/by-key/b/id.txt").stdout == b"b"
