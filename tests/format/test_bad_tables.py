"""Each fault gives EIO with its cause, and spoils nothing else."""

import base64
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

from harness.writers import write_file, write_table
from support import assert_damage, noise


def split_footer(path):
    whole = path.read_bytes()
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    return whole[:start], whole[start:-8]


def with_footer(path, data, footer):
    return write_file(path, data + footer + len(footer).to_bytes(4, "little") + b"PAR1")


def edit_footer(path, old, new):
    data, footer = split_footer(path)
    assert old in footer
    return with_footer(path, data, footer.replace(old, new))


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key, _):
        return base64.b64encode(key)


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_an_encrypted_table(dataset, plaintext_footer):
    settings = encryption.EncryptionConfiguration(
        "footer", column_keys={"column": ["n"]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda _: PlainKeys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    write_table(dataset / "t.parquet", {"n": [1]}, encryption_properties=properties)
    mount = dataset.mount()
    assert_damage(mount, lambda: os.listdir(mount / "columns/t.parquet"), "t.parquet", "encrypted")


def nested(depth):
    array = pa.array([7])
    for _ in range(depth - 1):
        array = pa.StructArray.from_arrays([array], ["a"])
    return {"a": array}


def test_limits_on_nesting_footers_and_pages(dataset):
    write_table(dataset / "deepest.parquet", nested(100), store_schema=False)
    write_table(dataset / "deeper.parquet", nested(101), store_schema=False)
    # Version 1, and a schema of 100,001 nodes that each have one child, but for the last.
    nodes = b"\x48\x01a\x15\x02\x00" * 100_000 + b"\x48\x01a\x00"
    with_footer(dataset / "abyss.parquet", b"PAR1", b"\x15\x02\x19\xfc\xa1\x8d\x06" + nodes + b"\0")
    write_file(dataset / "footer.parquet", b"PAR1" + (1 << 30).to_bytes(4, "little") + b"PAR1")
    path = write_table(dataset / "page.parquet", {"n": np.arange(100)}, use_dictionary=False)
    # The first page's type, and then its size once decompressed.
    path.write_bytes(b"PAR1\x15\x00\x15\xfe\xff\xff\xff\x0f\0" + path.read_bytes()[13:])
    mount = dataset.mount()

    assert np.load(mount / f"columns/deepest.parquet/{'a/' * 100}values.npy").tolist() == [7]
    assert (mount / "samples/deepest.parquet/0/row.json").read_text().count("{") == 100
    for name, cause in {
        "deeper.parquet": "nests over the limit of 100 levels",
        "abyss.parquet": "nests over the limit of 100 levels",
        "footer.parquet": "footer is over the limit of 268,435,456 bytes",
        "page.parquet": "a page of 2,147,483,647 bytes is over the limit",
    }.items():
        assert_damage(mount, (mount / "columns" / name / "n/values.npy").read_bytes, name, cause)


def test_a_failed_page_checksum_spoils_that_column_alone(dataset):
    columns = {"a": np.arange(1000), "b": np.arange(1000)}
    options = {"write_page_checksum": True, "use_dictionary": False, "compression": "none"}
    whole = write_table(dataset / "t.parquet", columns, **options).read_bytes()
    write_file(dataset / "t.parquet", whole[:500] + bytes([whole[500] ^ 1]) + whole[501:])
    mount = dataset.mount()
    folder = mount / "columns/t.parquet"
    for name in ["values.npy", "values.jsonl", "values.arrow"]:
        assert_damage(mount, (folder / "a" / name).read_bytes, "t.parquet", "checksum mismatch")
    assert np.load(folder / "b/values.npy").tolist() == list(range(1000))


def test_statistics_that_understate_the_tokens_narrow_nothing(dataset):
    tokens = pa.array([[1, 70_000]], pa.list_(pa.int32()))
    path = write_table(dataset / "t.parquet", {"tokens": tokens})
    edit_footer(path, np.int32(70_000).tobytes(), np.int32(60_000).tobytes())
    mount = dataset.mount()
    series = mount / "tokens/t.parquet"
    assert_damage(mount, (series / "tokens.uint16.bin").read_bytes, "t.parquet", "beyond uint16")
    assert np.load(series / "tokens.npy").tolist() == [1, 70_000]


def test_a_footer_with_dremios_own_field_is_read(dataset):
    options = {"use_dictionary": False, "write_statistics": False}
    path = write_table(dataset / "t.parquet", {"n": [1, 2]}, **options)
    # After the counts of pages, which are field 13, a list of structs as field 15.
    counts = b"\x1c\x15\x00\x15\x00\x15\x02\x00"
    edit_footer(path, counts + b"\x3c", counts + b"\x29\x1c\x16\x2c\x00\x1c")
    assert pq.read_table(path)["n"].to_pylist() == [1, 2]
    assert np.load(dataset.mount() / "columns/t.parquet/n/values.npy").tolist() == [1, 2]


def test_flipped_bytes_never_end_the_mount_or_change_a_checksummed_value(dataset):
    texts = [noise(200, row).hex() for row in range(1000)]
    options = {"write_page_checksum": True, "data_page_size": 20_000, "write_batch_size": 10}
    whole = write_table(
        dataset.home / "t", {"text": texts}, use_dictionary=False, **options
    ).read_bytes()
    random, footer = np.random.default_rng(0), len(split_footer(dataset.home / "t")[0])
    places = [*range(4, 34), *random.integers(footer, size=20), *range(footer, footer + 110)]
    for place in set(places):
        spoiled = (
            whole[:place] + bytes([whole[place] ^ 1 << random.integers(8)]) + whole[place + 1 :]
        )
        write_file(dataset / f"{place}.parquet", spoiled)
    mount, outcomes = dataset.mount_locally(), set()
    for table in (mount / "samples").iterdir():
        try:
            outcomes.add((table / "500/text.txt").read_text())
        except OSError:
            outcomes.add("refused")
    assert outcomes == {texts[500], "refused"}
    assert mount.stats()["errors"] > 0


def test_a_delta_page_that_claims_a_trillion_values(dataset):
    options = {"use_dictionary": False, "compression": "none"}
    for encoding in ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]:
        columns = {"text": ["some words"] * 3}
        path = write_table(dataset / f"{encoding}.pq", columns, column_encoding=encoding, **options)
        whole = path.read_bytes()
        count = whole.rindex(b"\x80\x01\x04\x03") + 3
        path.write_bytes(whole[:count] + b"\x80" * 5 + b"\x20" + whole[count + 6 :])
    mount = dataset.mount()
    for name in os.listdir(dataset.folder):
        cell = mount / f"samples/{name}/0/text.txt"
        assert_damage(mount, cell.read_bytes, name, "claims more values")


def test_list_pages_whose_writer_counted_values_as_rows(dataset):
    lists = np.arange(400_000).reshape(-1, 2)
    options = {"data_page_version": "2.0", "max_rows_per_page": 20_000, "use_dictionary": False}
    path = write_table(dataset / "t.parquet", {"pair": lists.tolist()}, **options)
    rows, values = b"\x15\xc0\xb8\x02", b"\x15\x80\xf1\x04"
    whole, header = path.read_bytes(), values + b"\x15\x00"
    assert header + rows in whole
    path.write_bytes(whole.replace(header + rows, header + values))
    edit_footer(path, f"version {pa.__version__}".encode(), b"version 11.0.0")
    cell = dataset.mount() / "samples/t.parquet/50000/pair.npy"
    assert np.load(cell).tolist() == lists[50_000].tolist()


def test_times_beyond_the_calendar(dataset):
    days = pa.array([0, 2**31 - 1, 1 - 2**31, 10**9], pa.date32())
    write_table(dataset / "t.parquet", {"day": days})
    lines = (dataset.mount() / "columns/t.parquet/day/values.jsonl").read_text().split()
    assert lines == ['"1970-01-01"', '"Infinity"', '"-Infinity"', "1000000000"]
