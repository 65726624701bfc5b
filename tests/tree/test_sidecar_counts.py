"""`datasets/` numbers samples by sidecars that leave no gap, exactly as a scan would."""

import errno
import gzip
import json
import tarfile

import numpy as np
import pytest
import pyzstd
from tfrecord.tools.tfrecord2idx import create_index

from harness.bench.permutation import sample_at
from harness.mounts import contents
from harness.writers import image_samples, write_file, write_shard, write_sidecar
from support import assert_damage, fails_with, listed, names, noise, run, write_tar
from support.corpus import sample
from support.formats import write_tfrecord
from support.sidecars import SIDECAR_FORMS, dali, energon, hfutils, nameless_dali, write_lines
from support.traffic import BLOCK, in_blocks, total, without_hedges

SERIES = "datasets/shard.tar"
# What is read at each end of a tar to check its sidecar's shape.
ENDS = 2 * in_blocks(12 * 1024)
# More than the 64 entries that are worth checking one by one in a small shard.
MANY = 70


def samples_of(*shards):
    """By WebDataset's rule, for shards whose samples' members are together."""
    found = []
    for shard in shards:
        by_key = {}
        with tarfile.open(shard) as archive:
            for member in archive:
                folder, slash, base = member.name.removeprefix("./").rpartition("/")
                stem, dot, extension = base.partition(".")
                if dot and (member.isfile() or member.islnk()):
                    key = folder + slash + stem
                    files = by_key.setdefault(key, {"__key__": key.encode()})
                    files[f"sample.{extension}"] = archive.extractfile(member).read()
        found += by_key.values()
    return found


def shown(series):
    return [contents(series / "by-index" / name) for name in names(series / "by-index")]


def count(series):
    return json.loads((series / "info.json").read_text())["samples"]


def write_series(dataset, samples=10, size=20_000):
    return [
        write_shard(dataset / f"shard-{n}.tar", image_samples(n, samples, size, n * samples))
        for n in range(3)
    ]


def lines_of(shard):
    return [[member.name, member.offset_data, member.size] for member in listed(shard)]


def gets_of(gets, shard):
    return [get for get in gets if get.key.endswith(shard.name)]


def table(form):
    return lambda found: "".join(map(SIDECAR_FORMS[form], found)).encode()


FORMS = {form: (".tar.idx", table(form)) for form in SIDECAR_FORMS} | {
    "DALI": (".idx", dali),
    "hfutils": (".json", hfutils),
    "unsorted": (".tar.idx", lambda found: table("tabs")(found[::-1])),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_numbers_samples_as_tarfile_does_with_no_scan(dataset, server, form):
    # Keys are out of name order, so that only offsets give the right numbers.
    keys = np.random.default_rng(0).permutation(30).reshape(3, 10)
    shards = [
        write_shard(
            dataset / f"shard-{number}.tar",
            [{"__key__": f"k{key}", "jpg": noise(30_000, key), "cls": f"{key}"} for key in own],
        )
        for number, own in enumerate(keys)
    ]
    suffix, write = FORMS[form]
    sidecars = [write_file(shard.with_suffix(suffix), write(listed(shard))) for shard in shards]
    mount, expected = dataset.mount(), samples_of(*shards)
    assert count(mount / SERIES) == 30
    gets = without_hedges(server.take_gets(), mount)
    # Where offsets are of headers, the last member's headers are read, a block at a time.
    last_header = (form == "first headers") * in_blocks(1536)
    assert len(gets) <= len(shards) * (3 + last_header // BLOCK)
    assert total(gets) <= sum(ENDS + last_header + path.stat().st_size for path in sidecars)
    assert shown(mount / SERIES) == expected
    for position, one in enumerate(expected):
        assert contents(mount / SERIES / "by-key" / one["__key__"].decode()) == one
        shuffled = contents(mount / SERIES / f"shuffled/7/{position}")
        assert shuffled == expected[sample_at(position, 30, 7)]
    assert mount.stats()["warnings"] == 0


def test_the_first_shuffled_samples_cost_a_request_each_and_little_more_than_their_bytes(
    dataset, server
):
    shards = write_series(dataset, samples=800, size=50_000)
    for shard in shards:
        write_sidecar(shard)
    expected = samples_of(*shards)
    # The cache is smaller than the data, but holds all that is read.
    mount, first, look_ahead = dataset.mount("--cache-size", "112M"), 1200, 128
    for position in range(first):
        one = expected[sample_at(position, len(expected), 7)]
        for name in ["sample.jpg", "sample.json"]:
            assert (mount / SERIES / f"shuffled/7/{position}" / name).read_bytes() == one[name]
    gets = without_hedges(server.take_gets(), mount)
    assert total(gets) <= 1.3 * first * 50_000
    assert len(gets) <= 3 * len(shards) + first + look_ahead


@pytest.mark.parametrize("form", ["tabs", "first headers"])
def test_headers_are_checked_from_cached_bytes_with_no_request(dataset, server, form):
    entries = []
    for number in range(20):
        entries += [(f"{number}", tarfile.DIRTYPE, ""), (f"{number}/a.cls", b"1")]
        entries += [(f"{number}/a.jpg", noise(30_000, number))]
    shard = write_tar(dataset / "shard-0.tar", entries)
    write_file(dataset / "shard-0.tar.idx", table(form)(listed(shard)))
    mount, expected = dataset.mount(), samples_of(shard)
    assert count(mount / SERIES) == 20
    assert total(server.take_gets()) < shard.stat().st_size / 10
    assert (mount / "files/shard-0.tar").read_bytes() == shard.read_bytes()
    server.take_requests()
    assert shown(mount / SERIES) == expected
    assert server.take_gets() == []


def test_the_size_and_the_name_of_a_large_member_cost_only_its_headers(dataset, server):
    write_sidecar(write_shard(dataset / "shard-0.tar", image_samples(1, 3, 2_000_000)))
    mount = dataset.mount()
    assert count(mount / SERIES) == 3
    server.take_requests()
    folder = mount / SERIES / "by-index/1"
    assert names(folder) == ["__key__", "sample.jpg", "sample.json"]
    assert (folder / "__key__").read_text() == "000001"
    assert (folder / "sample.jpg").stat().st_size == 2_000_000
    assert total(without_hedges(server.take_gets(), mount)) <= 2 * in_blocks(2048)


def test_another_mount_with_the_same_cache_fetches_nothing_to_count(dataset, server):
    for shard in write_series(dataset):
        write_sidecar(shard)
    assert count(dataset.mount() / SERIES) == 30
    server.take_requests()
    assert (count(dataset.mount() / SERIES), server.take_gets()) == (30, [])


INCOMPLETE = {
    "a sample missing": lambda lines: lines[:8] + lines[10:],
    "a member missing": lambda lines: lines[:9] + lines[10:],
    "every label missing": lambda lines: lines[::2],
    "every other sample missing": lambda lines: [
        line for at, line in enumerate(lines) if at % 4 < 2 or at >= len(lines) - 2
    ],
    "starts late": lambda lines: lines[2:],
    "stops early": lambda lines: lines[:-2],
    "empty": lambda _: [],
}


@pytest.mark.parametrize("fault", INCOMPLETE)
def test_only_the_shard_whose_sidecar_leaves_members_out_is_scanned(dataset, server, fault):
    shards = write_series(dataset, samples=2 * MANY, size=1000)
    for shard in shards:
        write_sidecar(shard)
    write_lines(dataset / "shard-1.tar.idx", INCOMPLETE[fault](lines_of(shards[1])))
    mount = dataset.mount()
    assert count(mount / SERIES) == 6 * MANY
    gets = without_hedges(server.take_gets(), mount)
    assert [total(gets_of(gets, shard)) <= ENDS for shard in shards] == [True, False, True]
    assert shown(mount / SERIES) == samples_of(*shards)
    [warning] = mount.stats()["last_warnings"]
    assert warning["path"].endswith("shard-1.tar.idx")
    assert warning["cause"].endswith("scanning the shard instead")


def in_own_folders(number):
    return [(f"{number}", tarfile.DIRTYPE, ""), (f"{number}/a.jpg", noise(9000, number))]


# Each has an unlisted member where a folder's entry or a long name's header could be.
HIDDEN = {
    "among folders": [
        ("top.jpg", b"1"),
        *(entry for number in range(MANY) for entry in in_own_folders(number)),
        ("hidden.txt", b""),
        ("z/a.jpg", b"2"),
    ],
    "before a name that is not ASCII": [
        ("a.jpg", b"1"),
        ("hidden.txt", b"2"),
        ("é.jpg", b"3"),
        ("z.jpg", b"4"),
    ],
}


@pytest.mark.parametrize("place", HIDDEN)
def test_a_gap_that_headers_could_explain_hides_no_sample(dataset, place):
    shard = write_tar(dataset / "shard-0.tar", HIDDEN[place], tarfile.GNU_FORMAT)
    kept = [line for line in lines_of(shard) if line[0].endswith(".jpg")]
    write_lines(dataset / "shard-0.tar.idx", kept)
    assert shown(dataset.mount() / SERIES) == samples_of(shard)


@pytest.mark.parametrize(
    ("entry", "times"),
    [
        ((tarfile.SYMTYPE, "a.jpg"), 1),
        ((tarfile.LNKTYPE, "a.jpg"), 1),
        ((tarfile.LNKTYPE, "a.jpg"), MANY),
        ((tarfile.DIRTYPE, ""), 1),
        ((tarfile.FIFOTYPE, ""), 1),
        ((b"",), 1),
        ((b"",), MANY),
    ],
)
def test_entries_that_are_listed_as_empty_count_as_in_a_scan(dataset, entry, times):
    entries = [("a.jpg", b"a"), *((f"b{n:02}.jpg", *entry) for n in range(times)), ("c.jpg", b"c")]
    shard = write_tar(dataset / "shard-0.tar", entries)
    write_sidecar(shard)
    assert shown(dataset.mount() / SERIES) == samples_of(shard)


@pytest.mark.parametrize("name", ["README", "000005.jpg"], ids=["of no sample", "of a later file"])
def test_a_wrong_name_that_no_read_would_reach_is_found_first(dataset, name):
    entries = [(f"{number:06}.jpg", noise(999, number)) for number in range(9)]
    lines = lines_of(shard := write_tar(dataset / "shard-0.tar", entries))
    lines[3][0] = name
    write_lines(dataset / "shard-0.tar.idx", lines)
    assert shown(dataset.mount() / SERIES) == samples_of(shard)


@pytest.mark.parametrize("dialect", ["gnu", "posix", "ustar"])
def test_gnu_tar_with_folders_and_long_names_needs_no_scan(dataset, server, dialect):
    for number in range(MANY):
        folder = dataset.home / "tree" / ["plain", "é", "n" * 95][number % 3] / f"{number}"
        write_file(folder / "sample.jpg", noise(30_000, number))
    shard = dataset / "shard-0.tar"
    run("tar", "-C", dataset.home / "tree", f"--format={dialect}", "-cf", shard, ".")
    write_sidecar(shard)
    mount = dataset.mount()
    assert count(mount / SERIES) == MANY
    assert total(server.take_gets()) < shard.stat().st_size / 10
    assert shown(mount / SERIES) == samples_of(shard)
    assert mount.stats()["warnings"] == 0


@pytest.mark.parametrize("write", [energon, nameless_dali, lambda _: b'{"licence": "CC0"}'])
def test_a_sidecar_with_no_names_leaves_the_count_to_a_scan(dataset, write):
    shard = write_shard(dataset / "shard-0.tar", image_samples(1, 10, 999))
    write_file(dataset / "shard-0.tar.idx", write(listed(shard)))
    mount = dataset.mount()
    assert (shown(mount / SERIES), mount.stats()["warnings"]) == (samples_of(shard), 0)


def test_of_compressed_shards_only_a_seekable_one_is_spared_the_scan(dataset, server):
    plain = write_shard(dataset.home / "plain.tar", image_samples(1, 40, 50_000))
    seekable, stream = dataset / "seekable.tar.zst", dataset / "stream.tar.gz"
    with pyzstd.SeekableZstdFile(seekable, "w", max_frame_content_size=100_000) as file:
        file.write(plain.read_bytes())
    write_file(stream, gzip.compress(plain.read_bytes(), 1))
    for stem in ["seekable", "stream"]:
        write_lines(dataset / f"{stem}.tar.idx", lines_of(plain))
    mount = dataset.mount()
    assert count(mount / "datasets/seekable.tar") == 40
    assert total(server.take_gets()) < seekable.stat().st_size / 5
    for stem in ["seekable", "stream"]:
        assert shown(mount / f"datasets/{stem}.tar") == samples_of(plain)
    assert mount.stats()["warnings"] == 0


def test_a_shard_cut_in_its_padding_fails_as_it_does_with_no_sidecar(dataset):
    shard = write_tar(dataset / "shard-0.tar", [("a.jpg", b"a"), ("b.jpg", b"b")])
    write_sidecar(shard)
    write_file(shard, shard.read_bytes()[:1600])
    mount = dataset.mount()
    assert_damage(mount, (mount / SERIES / "info.json").stat, "shard-0.tar", "cut short")


def write_misnumbered(dataset):
    """The middle shard's sidecar covers it, but makes two samples of its fifth."""
    shards = write_series(dataset)
    for shard in shards:
        write_sidecar(shard)
    lines = lines_of(shards[1])
    lines[9][0] = "other.json"
    write_lines(dataset / "shard-1.tar.idx", lines)
    write_sidecar(write_shard(dataset / "healthy.tar", image_samples(9, 3, 999)))
    return shards


def assert_contradicted(mount, action):
    assert_damage(mount, action, "shard-1.tar.idx", "is wrong about other.json")
    assert "mount again" in mount.stats()["last_errors"][0]["cause"]


@pytest.mark.core
@pytest.mark.parametrize(
    "look",
    [
        lambda folder: (folder / "sample.json").read_bytes(),
        lambda folder: (folder / "__key__").read_bytes(),
        lambda folder: (folder / "sample.jpg").stat(),
        names,
    ],
    ids=["member", "key", "absent member", "listing"],
)
def test_a_contradiction_fails_the_series_and_the_next_mount_scans_that_shard(
    dataset, server, look
):
    shards = write_misnumbered(dataset)
    mount = dataset.mount()
    info = json.loads((mount / SERIES / "info.json").read_text())
    assert info["samples"] == 31
    assert_contradicted(mount, lambda: look(mount / SERIES / "by-index/15"))
    # The scan that samples/ falls back to must not renumber the series, under either of its names.
    with fails_with(errno.ESTALE):
        (mount / "samples/shard-1.tar/other.json").read_bytes()
    assert (mount / "samples/shard-1.tar/000014.json").read_text() == '{"label": 14}'
    for series in [SERIES, f"{SERIES}@{info['fingerprint']}"]:
        for path in ["by-index/0", "by-index/29", "shuffled/7/0", "by-key/000003"]:
            assert_contradicted(mount, (mount / series / path / "sample.jpg").read_bytes)
    assert shown(mount / "datasets/healthy.tar") == samples_of(dataset / "healthy.tar")
    mount.unmount()
    assert shown(dataset.mount() / SERIES) == samples_of(*shards)


def test_after_a_contradiction_the_other_shards_are_still_not_scanned(dataset, server):
    shards = write_misnumbered(dataset)
    mount = dataset.mount()
    assert_contradicted(mount, (mount / SERIES / "by-index/15/sample.json").read_bytes)
    mount.unmount()
    server.take_requests()
    assert count(dataset.mount() / SERIES) == 30
    gets = server.take_gets()
    assert gets == gets_of(gets, shards[1]) != []


def test_a_contradiction_that_samples_finds_fails_the_series_too(dataset):
    write_misnumbered(dataset)
    mount = dataset.mount()
    assert count(mount / SERIES) == 31
    with fails_with(errno.ESTALE):
        (mount / "samples/shard-1.tar/other.json").read_bytes()
    assert_contradicted(mount, (mount / SERIES / "by-index/0").stat)


def test_an_outage_is_no_contradiction(dataset, server):
    shards = write_series(dataset)
    for shard in shards:
        write_sidecar(shard)
    mount = dataset.mount("--retry-for", "1s")
    assert count(mount / SERIES) == 30
    server.configure(faults=[{"on": "get", "fault": {"status": 503}}])
    assert_damage(mount, (mount / SERIES / "by-index/15/sample.jpg").stat, "shard-1.tar", "503")
    server.configure()
    assert contents(mount / SERIES / "by-index/25") == samples_of(*shards)[25]


def test_index_stores_what_a_scan_finds_whatever_sidecars_have_counted(dataset):
    shards = write_misnumbered(dataset)
    assert count(dataset.mount() / SERIES) == 31
    assert dataset.run("index").returncode == 0
    mount = dataset.mount("--cache-dir", dataset.home / "other")
    assert shown(mount / SERIES) == samples_of(*shards)


def write_huge(path):
    """A sparse tar of one member of 3 GiB."""
    member = tarfile.TarInfo(f"{path.stem}.bin")
    member.size = 3 << 30
    with write_file(path, member.tobuf()).open("r+b") as file:
        file.truncate(512 + member.size + 1024)
    return path


def test_shards_that_sidecars_count_are_not_held_to_the_limit_on_scans(dataset):
    for number in range(3):
        write_sidecar(write_huge(dataset / f"shard-{number}.tar"))
        write_file(write_huge(dataset / f"bad-{number}.tar").with_suffix(".idx"), b"x 1024 1\n")
    mount = dataset.mount_locally()
    assert (mount / SERIES / "by-index/2/__key__").read_text() == "shard-2"
    assert_damage(mount, (mount / "datasets/bad.tar/info.json").stat, "bad.tar", "shardfs index")


def test_too_many_bytes_of_sidecars_name_the_command_to_run(dataset):
    for number in range(9):
        shard = write_tar(dataset / f"shard-{number}.tar", [("a.jpg", b"a")])
        with shard.with_suffix(".idx").open("wb") as file:
            file.truncate(1 << 30)
    mount = dataset.mount_locally()
    cause = "9.00 GiB of sidecars; run `shardfs index"
    assert_damage(mount, (mount / SERIES / "info.json").stat, "shard.tar", cause)
    assert mount.stats()["get_requests"] == 0


def write_records(dataset):
    """Returns the samples, and the lines of the second shard's sidecar."""
    samples = [sample(number) | {"image": noise(9000 + number, number)} for number in range(40)]
    for number in range(2):
        path = dataset / f"shard-{number}.tfrecord"
        write_tfrecord(path, samples[20 * number :][:20])
        create_index(str(path), str(sidecar := path.with_suffix(".idx")))
    return samples, [list(map(int, line.split())) for line in sidecar.read_text().splitlines()]


def images(series):
    return [(series / "by-index" / n / "image").read_bytes() for n in names(series / "by-index")]


def merged(lines, at):
    """As if the record at `at` and the next were one."""
    return [*lines[:at], [lines[at][0], lines[at][1] + lines[at + 1][1]], *lines[at + 2 :]]


def test_tfrecord_is_counted_by_its_sidecars(dataset, server):
    samples, _ = write_records(dataset)
    mount = dataset.mount("--key-column", "id")
    series = mount / "datasets/shard.tfrecord"
    assert count(series) == 40
    # For each shard: the sidecar, and the headers of the first record and of the last.
    gets = without_hedges(server.take_gets(), mount)
    assert (len(gets), total(gets) <= 2 * (BLOCK + 2 * in_blocks(12))) == (6, True)
    assert (series / "by-index/27/image").read_bytes() == samples[27]["image"]
    assert len(without_hedges(server.take_gets(), mount)) == 1
    assert images(series) == [one["image"] for one in samples]
    assert (series / "by-key/key033/image").read_bytes() == samples[33]["image"]
    assert mount.stats()["warnings"] == 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda lines: lines[:5] + lines[6:],
        lambda lines: lines[:-1],
        lambda lines: merged(lines, 0),
        lambda lines: merged(lines, 18),
    ],
    ids=["a gap", "stops early", "wrong at the start", "wrong at the end"],
)
def test_a_tfrecord_sidecar_that_does_not_fit_gives_way_to_a_scan(dataset, spoil):
    samples, lines = write_records(dataset)
    write_lines(dataset / "shard-1.idx", spoil(lines))
    mount = dataset.mount()
    assert images(mount / "datasets/shard.tfrecord") == [one["image"] for one in samples]
    [warning] = mount.stats()["last_warnings"]
    assert warning["path"].endswith("shard-1.idx")


def test_a_contradicted_tfrecord_sidecar_fails_the_series_until_the_next_mount(dataset):
    samples, lines = write_records(dataset)
    write_lines(dataset / "shard-1.idx", merged(lines, 7))
    mount = dataset.mount()
    series = mount / "datasets/shard.tfrecord"
    assert count(series) == 39
    for index in [27, 0]:
        read = (series / f"by-index/{index}/image").read_bytes
        assert_damage(mount, read, "shard-1.idx", "that the shard has not")
    mount.unmount()
    assert images(dataset.mount() / "datasets/shard.tfrecord") == [one["image"] for one in samples]
