import errno
import tarfile

import numpy as np
import pytest

from harness.mounts import contents
from harness.writers import image_samples, write_file, write_shard, write_sidecar
from support import (
    fails_with,
    listed,
    members,
    names,
    noise,
    write_tar,
)
from support.sidecars import SIDECAR_FORMS, dali, energon, hfutils, nameless_dali, write_lines


@pytest.mark.parametrize(
    ("form", "encoding"),
    [*((form, "utf-8") for form in SIDECAR_FORMS), ("tabs", "utf-16-le"), ("tabs", "utf-16-be")],
)
def test_a_sidecar_spares_the_scan_however_it_was_saved(dataset, server, form, encoding):
    samples = [{"__key__": f"a b, {n}", "bin": noise(200_000, n), "txt": ""} for n in range(20)]
    shard = write_shard(dataset / "a.tar", samples)
    text = "\ufeffname offset size\n" + "".join(map(SIDECAR_FORMS[form], listed(shard))) + "\n"
    write_file(dataset / "a.tar.idx", text.encode(encoding))
    mount = dataset.mount()
    assert names(mount / "samples/a.tar") == sorted(members(shard))
    assert sum(get.bytes for get in server.take_gets()) < 50_000
    assert contents(mount / "samples/a.tar") == members(shard)
    assert mount.stats()["warnings"] == 0


@pytest.mark.parametrize(
    ("head", "row"),
    [
        (",Size,File name,Offset\n", '7,{m.size},"{m.name}",{m.offset_data}\n'),
        (
            "sep=;\nIndex of a.tar;;\n;;\nname;offset;size;\n",
            "{m.name};{m.offset_data}.0;{m.size};\n",
        ),
        ("", "{m.name} {m.offset_data} {m.size}\r"),
    ],
)
def test_a_sidecar_that_has_been_through_a_spreadsheet(dataset, server, head, row):
    shard = write_shard(
        dataset / "a.tar", [{"__key__": f"a, {n}", "bin": noise(99_999)} for n in range(5)]
    )
    write_file(
        dataset / "a.tar.idx", (head + "".join(row.format(m=m) for m in listed(shard))).encode()
    )
    assert names(dataset.mount() / "samples/a.tar") == sorted(members(shard))
    assert sum(get.bytes for get in server.take_gets()) < 50_000


def swap_names(lines):
    lines[4][0], lines[6][0] = lines[6][0], lines[4][0]


WRONG_SIDECARS = {
    "swapped names": swap_names,
    "shifted": lambda lines: [line.__setitem__(1, line[1] + 1024) for line in lines[3:]],
    "a member missing": lambda lines: lines.pop(5),
    "the last missing": lambda lines: lines.pop(),
    "the first missing": lambda lines: lines.pop(0),
    "nonsense": lambda lines: lines.insert(3, ["what", "is", "this"]),
    "empty": lambda lines: lines.clear(),
}


@pytest.mark.parametrize("fault", WRONG_SIDECARS)
def test_a_wrong_sidecar_gives_a_warning_and_the_right_bytes(dataset, fault):
    shard = write_shard(dataset / "a.tar", image_samples(1, 10, 10_000))
    lines = [[member.name, member.offset_data, member.size] for member in listed(shard)]
    WRONG_SIDECARS[fault](lines)
    write_lines(dataset / "a.tar.idx", lines)
    mount = dataset.mount()
    assert contents(mount / "samples/a.tar") == members(shard)
    [warning] = mount.stats()["last_warnings"]
    assert warning["path"].endswith("a.tar.idx")


def test_a_member_whose_size_the_sidecar_got_wrong_is_stale_and_then_right(dataset):
    shard = write_shard(dataset / "a.tar", image_samples(1, 10, 10_000))
    lines = [[member.name, member.offset_data, member.size] for member in listed(shard)]
    lines[8][2] -= 1
    write_lines(dataset / "a.tar.idx", lines)
    path = dataset.mount() / "samples/a.tar/000004.jpg"
    with fails_with(errno.ESTALE):
        path.read_bytes()
    assert path.read_bytes() == members(shard)["000004.jpg"]


def test_a_hard_link_that_a_sidecar_lists_as_empty_has_its_bytes(dataset):
    entries = [("a", b"shared"), ("link", tarfile.LNKTYPE, "a"), ("z", b"z")]
    write_sidecar(write_tar(dataset / "a.tar", entries))
    assert (dataset.mount() / "samples/a.tar/link").read_bytes() == b"shared"


def test_a_sidecar_cannot_hide_a_member_where_a_folder_or_a_long_name_would_fit(dataset):
    entries = [("a/" + "n" * 120, b"1"), ("a/small", b"2"), ("a/x", b"3")]
    entries += [("a/link", tarfile.SYMTYPE, "x"), ("b/y", b"4"), ("b/z", b"5")]
    for omitted in ["small", "link"]:
        shard = write_tar(dataset / f"{omitted}.tar", entries, tarfile.GNU_FORMAT)
        kept = [member for member in listed(shard) if member.name != f"a/{omitted}"]
        write_lines(dataset / f"{omitted}.tar.idx", [[m.name, m.offset_data, m.size] for m in kept])
    samples = dataset.mount() / "samples"
    assert "small" in names(samples / "small.tar/a")
    assert "link" in names(samples / "link.tar/a")


@pytest.mark.parametrize(
    ("name", "write", "spares_scan", "warnings"),
    [
        ("a.idx", dali, True, 0),
        ("a.json", hfutils, True, 0),
        ("a.idx", lambda found: dali(found, shift=1024), False, 1),
        ("a.tar.idx", energon, False, 0),
        ("a.tar.idx", lambda _: np.array([0, 8192, 9216], "<u8").tobytes(), False, 1),
        ("a.json", lambda _: b'{"licence": "CC0"}', False, 0),
    ],
)
def test_other_tools_sidecars(dataset, server, name, write, spares_scan, warnings):
    shard = write_shard(dataset / "a.tar", image_samples(1, 20, 50_000))
    write_file(dataset / name, write(listed(shard)))
    mount = dataset.mount()
    assert names(mount / "samples/a.tar") == sorted(members(shard))
    assert (sum(get.bytes for get in server.take_gets()) < 50_000) == spares_scan
    assert contents(mount / "samples/a.tar") == members(shard)
    assert mount.stats()["warnings"] == warnings


def test_random_archives_and_sidecars_agree_with_tarfile(dataset):
    for seed in range(40):
        random = np.random.default_rng(seed)
        entries = [
            (
                random.choice(["", "a/", "a/b/", "é" * 60 + "/"]) + random.choice(list("wxyz")),
                random.bytes(random.choice([0, 1, 511, 512, 513, 30_000, 700_000])),
            )
            for _ in range(random.integers(1, 30))
        ]
        dialect = random.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
        shard = write_tar(dataset / f"{seed}.tar", entries, dialect)
        if seed % 4:
            offset = random.choice(["offset", "offset_data"])
            lines = [[m.name, getattr(m, offset), m.size] for m in listed(shard)]
            if seed % 4 == 1:
                del lines[random.integers(len(lines))]
            write_lines(dataset / f"{seed}.tar.idx", lines)
    samples = dataset.mount() / "samples"
    for shard in dataset.folder.glob("*.tar"):
        found = contents(samples / shard.name)
        assert {name: found[name] for name in found if found[name] is not None} == members(shard)


@pytest.mark.parametrize("write", [energon, nameless_dali])
def test_offsets_with_no_names_let_the_scan_hop_over_large_members(dataset, server, write):
    shard = write_shard(dataset / "a.tar", image_samples(1, 12, 3_000_000))
    write_file(dataset / "a.tar.idx", write(listed(shard)))
    mount = dataset.mount()
    assert names(mount / "samples/a.tar") == sorted(members(shard))
    assert sum(get.bytes for get in server.take_gets()) < 1_500_000
    assert contents(mount / "samples/a.tar") == members(shard)
    assert mount.stats()["warnings"] == 0
