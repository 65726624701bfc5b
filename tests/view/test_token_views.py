"""The steps of a token view, against NumPy."""

import numpy as np
import pytest

from harness import writers
from support import epochs, names, views
from support.views import assert_documents, assert_tokens, flat, mount_views, place

DOCUMENTS = views.random_documents(0, 9000, 12)


def test_raw_shards_are_split_by_their_names_and_their_documents_numbers(dataset):
    shards = {"train_0.bin": DOCUMENTS[:5000], "train_1.bin": DOCUMENTS[5000:]}
    for name, documents in shards.items():
        views.write_megatron(dataset / name, documents)
    definitions = """
        tokens.first = { from = "train.bin", split = [0, 0.7] }
        tokens.rest = { from = "train.bin", split = [0.7, 1] }
        tokens.within = { from = "first", split = [0.6, 0.9] }
    """
    mount = mount_views(dataset, definitions)
    placed = [
        (place(None, name.encode(), n), one)
        for name, own in shards.items()
        for n, one in enumerate(own)
    ]
    for name, (start, end) in {"first": (0, 0.7), "rest": (0.7, 1), "within": (0.6, 0.7)}.items():
        expected = [one for own, one in placed if start <= own < end]
        assert_documents(mount / "tokens" / name, expected, np.uint16)


def test_documents_of_tables_are_chosen_by_their_rows(dataset):
    columns = {"id": [f"d{n}" for n in range(9000)], "score": np.arange(9000) % 10}
    views.write_token_table(dataset / "t.parquet", DOCUMENTS, columns=columns, row_group_size=700)
    order = [8999, 2, 2, 4100, *range(100, 200)]
    (dataset.home / "keys.txt").write_text("\n".join(f"d{n}" for n in order))
    definitions = """
        [tokens]
        good = { from = "t.parquet", where = "score >= 7", split = [0, 0.5], split_on = "id" }
        listed = { from = "t.parquet", keys = "keys.txt", separator = 0 }
    """
    mount = mount_views(dataset, definitions, "--key-column", "id")
    is_good = [n % 10 >= 7 and place(b"d%d" % n, None, None) < 0.5 for n in range(9000)]
    good = [one for one, is_kept in zip(DOCUMENTS, is_good, strict=True) if is_kept]
    assert_documents(mount / "tokens/good", good, np.int32)
    assert_documents(mount / "tokens/listed", [[*DOCUMENTS[n], 0] for n in order], np.int32)


@pytest.mark.parametrize(("separator", "dtype"), [(65_535, np.uint16), (65_536, np.uint32)])
def test_the_type_widens_for_a_separator_that_does_not_fit(dataset, separator, dtype):
    views.write_megatron(dataset / "t.bin", DOCUMENTS)
    mount = mount_views(dataset, f'tokens.v = {{ from = "t.bin", separator = {separator} }}')
    assert_documents(mount / "tokens/v", [[*one, separator] for one in DOCUMENTS], dtype)
    assert ("tokens.uint16.bin" in names(mount / "tokens/v")) == (dtype == np.uint16)


@pytest.mark.parametrize(
    "dtypes", [("uint8", "uint16"), ("uint16", "int32"), ("int16", "uint32"), ("int8", "int64")]
)
def test_a_mix_has_numpys_common_type(dataset, dtypes):
    random, sources = np.random.default_rng(0), []
    for name, dtype in zip("ab", dtypes, strict=True):
        limits = np.iinfo(dtype)
        sources.append(random.integers(limits.min, limits.max, 20_001, dtype))
        np.save(dataset / f"{name}.npy", sources[-1])
    view = mount_views(dataset, "tokens.v.mix = { a.npy = 1, b.npy = 1 }") / "tokens/v"
    assert_tokens(view, np.concatenate(sources), np.result_type(*dtypes))
    assert "offsets.npy" not in names(view)


def test_a_mix_with_a_size_repeats_a_source_and_takes_runs_of_another(dataset):
    views.write_token_table(dataset / "a.parquet", DOCUMENTS[:300], np.uint16, row_group_size=50)
    np.save(dataset / "b.npy", np.arange(1_000_000, dtype=np.int32))
    len_a = len(flat(DOCUMENTS[:300]))
    shares = f"a.parquet = {3 * len_a}, b.npy = 65536"
    definitions = f"tokens.v = {{ mix = {{ {shares} }}, size = {3 * len_a + 65536} }}"
    view = mount_views(dataset, definitions) / "tokens/v"
    runs = [np.arange(start, start + 16_384) for start in range(0, 1_000_000, 250_000)]
    assert_tokens(view, np.concatenate([flat(DOCUMENTS[:300]) * 3, *runs]), np.int32)
    assert [own["repeats"] for own in epochs.info(view)["sources"]] == [3, 0.065536]


def test_a_mix_takes_whole_row_groups_and_fetches_no_others(dataset):
    random, groups, rows = np.random.default_rng(0), 1024, 4
    documents = random.integers(0, 2**31, (groups * rows, 2000)).tolist()
    plain = {"use_dictionary": False, "compression": "none", "row_group_size": rows}
    path = views.write_token_table(dataset / "a.parquet", documents, **plain)
    assert dataset.run("index").returncode == 0
    size = len(flat(documents)) // 8
    view = mount_views(dataset, f"tokens.v = {{ mix.a.parquet = 1, size = {size} }}") / "tokens/v"
    # 64 runs of two row groups.
    expected = flat(
        documents[start : start + 2 * rows] for start in range(0, len(documents), 16 * rows)
    )
    assert epochs.info(view)["documents"] == len(expected)
    dataset.server.take_requests()
    assert views.documents_of(view) == expected
    fetched = sum(get.bytes for get in dataset.server.take_gets() if get.key.endswith(".parquet"))
    # A run of 64 kB is widened to blocks of 4 KiB.
    assert fetched <= path.stat().st_size / 8 * (64 + 8) / 64


def test_a_mix_can_be_split_and_mixed_again(dataset):
    views.write_megatron(dataset / "a.bin", DOCUMENTS[:2000])
    views.write_token_table(dataset / "b.parquet", DOCUMENTS[2000:4000], row_group_size=100)
    writers.write_file(dataset / "README", b"")
    definitions = """
        tokens.both = { mix = { a.bin = 1, b.parquet = 3 } }
        tokens.held = { mix = { a.bin = 1, b.parquet = 3 }, split = [0.5, 1], separator = 7 }
        tokens.again = { mix = { both = 1, held = 1 } }
    """
    mount = mount_views(dataset, definitions)
    both, held, again = (
        views.documents_of(mount / "tokens" / own) for own in ["both", "held", "again"]
    )

    def is_held(first_token):
        shard, number = divmod(first_token, 2000)
        return place(None, [b"a.bin", b"b.parquet"][shard], number) >= 0.5

    assert [one for one in held if one != [7]] == [
        [*one, 7] for one in both if one and is_held(one[0])
    ]
    assert again[-len(held) :] == held
    assert all(one in both for one in again[: -len(held)])
    assert_documents(mount / "tokens/again", again, np.int32)


def test_a_corrected_index_gives_the_next_mount_its_documents(dataset):
    views.write_megatron(dataset / "t.bin", [[1, 2], [3]])
    definitions = 'tokens.v = { from = "t.bin", separator = 0 }\ntokens.again.mix.v = 1'
    assert views.documents_of(mount_views(dataset, definitions) / "tokens/again") == [
        [1, 2, 0],
        [3, 0],
    ]
    dataset.put("t.idx", views.megatron_index([[1], [2], [3]], np.uint16))
    found = views.documents_of(mount_views(dataset, definitions) / "tokens/again")
    assert found == [[1, 0], [2, 0], [3, 0]]


def test_bytes_fit_uint16_in_a_mix_with_a_table_whose_tokens_do(dataset):
    np.save(dataset / "a.npy", np.arange(200, dtype=np.uint8))
    views.write_token_table(dataset / "b.parquet", [[50_000] * 200])
    view = mount_views(dataset, "tokens.v.mix = { a.npy = 1, b.parquet = 1 }") / "tokens/v"
    assert "tokens.uint16.bin" in names(view)
    assert_tokens(view, [*range(200), *[50_000] * 200], np.int32)
