import errno
import io
import os
import tarfile

import numpy as np
import pytest

from harness import writers
from harness.writers import image_samples, write_file, write_shard, write_sidecar
from support import assert_damage, contents, decoded_audio, fails_with, ffmpeg, names, noise, run


def members(shard):
    with tarfile.open(shard) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def write_tar(path, entries, dialect=tarfile.PAX_FORMAT):
    """An entry is a name and bytes, or a name, a type and a link's target."""
    with tarfile.open(path, "w", format=dialect, errors="surrogateescape") as archive:
        for name, *rest in entries:
            info, content = tarfile.TarInfo(name), b""
            if len(rest) == 1:
                [content] = rest
                info.size = len(content)
            else:
                info.type, info.linkname = rest
            archive.addfile(info, io.BytesIO(content))
    return path


def extracted(shard, folder):
    folder.mkdir()
    run("tar", "-xif", shard, "-C", folder)
    return contents(folder)


@pytest.mark.core
@pytest.mark.parametrize("has_sidecar", [False, True])
def test_cat_of_a_member_equals_tarfile(dataset, has_sidecar):
    shard = write_shard(dataset / "shards/shard-000000.tar", image_samples(1, 300, 40_000))
    write_file(dataset / "shards/notes.txt", b"not a shard")
    if has_sidecar:
        write_sidecar(shard)
    mount = dataset.mount()
    folder = mount / "samples/shards/shard-000000.tar"
    assert names(folder.parent) == [shard.name]
    assert run("cat", folder / "000217.jpg") == members(shard)["000217.jpg"]
    assert contents(folder) == members(shard)
    assert mount.stats()["warnings"] == 0


@pytest.mark.core
def test_ffmpeg_decodes_a_clip_and_seeks_in_a_video(dataset):
    video = dataset.home / "video.mp4"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=d=20:s=320x240", "-c:v", "mpeg4", "-q:v", "2", video)
    tone = writers.tone(440, 1)
    sample = {"__key__": "clip", "wav": writers.wav(tone), "mp4": video.read_bytes()}
    write_shard(dataset / "a.tar", [*image_samples(1, 3, 999), sample])
    folder = dataset.mount() / "samples/a.tar"

    def frame_at(path, seconds):
        return ffmpeg("-ss", seconds, "-i", path, "-frames:v", "1", "-f", "rawvideo", "-")

    assert np.array_equal(decoded_audio(folder / "clip.wav"), tone)
    assert frame_at(folder / "clip.mp4", "17") == frame_at(video, "17") != frame_at(video, "0")


@pytest.mark.core
@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_shard_shows_what_gnu_tar_extracts(dataset, dialect):
    inner = write_tar(dataset.home / "inner.tar", [("decoy", noise(6_000_000))]).read_bytes()
    entries = [
        ("./dotted.txt", b"dotted"),
        ("/rooted.txt", b"rooted"),
        ("d" * 90 + "/" + "n" * 90, b"long"),
        ("caf\udce9 new\nline.txt", b"not UTF-8"),
        ("twice", b"first"),
        ("hard", tarfile.LNKTYPE, "twice"),
        ("twice", b"second"),
        ("empty", b""),
        ("hollow", tarfile.DIRTYPE, ""),
        ("a/soft", tarfile.SYMTYPE, "../twice"),
        ("inner.tar", inner),
        ("last", b"after the inner archive"),
    ]
    if dialect != tarfile.USTAR_FORMAT:
        entries.append(("l" * 200 + "/" + "m" * 200, b"longer"))
    first = write_tar(dataset.home / "first.tar", entries, dialect)
    second = write_tar(dataset.home / "second.tar", [("appended", b"read through")], dialect)
    shard = write_file(dataset / "a.TAR", first.read_bytes() + second.read_bytes())
    folder = dataset.mount() / "samples/a.TAR"
    assert contents(folder) == extracted(shard, dataset.home / "extracted")
    assert (folder / "a/soft").read_bytes() == b"second"
    assert dataset.run("cat", "samples/a.TAR/a/soft").stdout == b"second"


@pytest.mark.parametrize("form", ["gnu", "0.0", "0.1", "1.0"])
def test_a_sparse_member_has_its_holes(dataset, form):
    original = dataset.home / "sparse"
    with original.open("wb") as file:
        for run_number in range(30):
            file.seek(100_000 * run_number + 50_000)
            file.write(noise(5000, run_number))
        file.truncate(4_000_000)
    options = ["--format=gnu"] if form == "gnu" else ["--format=pax", f"--sparse-version={form}"]
    run("tar", "-cSf", dataset / "a.tar", *options, "-C", dataset.home, "sparse")
    assert (dataset / "a.tar").stat().st_size < 1_000_000
    assert contents(dataset.mount() / "samples/a.tar") == {"sparse": original.read_bytes()}


def test_members_that_lead_out_of_the_shard_are_left_out(dataset):
    entries = [
        ("../up", b"x"),
        ("absolute", tarfile.SYMTYPE, "/etc/hostname"),
        ("here", tarfile.SYMTYPE, "."),
        ("by way of another", tarfile.SYMTYPE, "here/.."),
        ("pipe", tarfile.FIFOTYPE, ""),
        ("kept", b"kept"),
    ]
    write_tar(dataset / "a.tar", entries)
    mount = dataset.mount()
    assert contents(mount / "samples/a.tar") == {"here": ".", "kept": b"kept"}
    assert mount.stats()["warnings"] == 4


@pytest.mark.core
def test_a_damaged_shard_fails_alone(dataset):
    good = write_shard(dataset / "good.tar", image_samples(1, 10, 10_000))
    with tarfile.open(good) as archive:
        cut = archive.getmember("000007.jpg").offset_data + 1234
    write_file(dataset / "cut.tar", good.read_bytes()[:cut])
    write_file(dataset / "noise.tar", noise(5000))
    write_file(dataset / "empty.tar", b"")
    mount = dataset.mount()
    samples = mount / "samples"
    cause = "ends inside member 000007.jpg (needs 10,000 bytes, has 1,234); upload it again"

    assert_damage(mount, lambda: os.listdir(samples / "cut.tar"), "/cut.tar", cause)
    assert_damage(mount, (samples / "cut.tar/000007.jpg").read_bytes, "/cut.tar", cause)
    assert_damage(mount, lambda: os.listdir(samples / "noise.tar"), "/noise.tar", "is not a tar")
    assert_damage(mount, lambda: os.listdir(samples / "empty.tar"), "/empty.tar", "cut short")
    assert (samples / "cut.tar/000006.jpg").read_bytes() == members(good)["000006.jpg"]
    assert contents(samples / "good.tar") == members(good)


def listed(shard):
    with tarfile.open(shard) as archive:
        return archive.getmembers()


SIDECAR_FORMS = {
    "tabs": lambda m: f"{m.name}\t{m.offset_data}\t{m.size}\n",
    "commas and CRLF": lambda m: f"{m.name},{m.offset_data},{m.size}\r\n",
    "quoted": lambda m: f'"{m.name}";"{m.offset_data}";"{m.size}"\n',
    "aligned": lambda m: f"{m.name:<30} {m.offset_data:>12} {m.size:>8}\n",
    "first headers": lambda m: f"{m.name} {m.offset} {m.size}\n",
    "last headers": lambda m: f"{m.name} {m.offset_data - 512} {m.size}\n",
}


@pytest.mark.parametrize("form", SIDECAR_FORMS)
def test_a_sidecar_spares_the_scan_however_it_was_saved(dataset, server, form):
    samples = [{"__key__": f"a b, {n}", "bin": noise(200_000, n), "txt": ""} for n in range(20)]
    shard = write_shard(dataset / "a.tar", samples)
    text = "\ufeffname offset size\n" + "".join(map(SIDECAR_FORMS[form], listed(shard))) + "\n"
    write_file(dataset / "a.tar.idx", text.encode())
    mount = dataset.mount()
    assert names(mount / "samples/a.tar") == sorted(members(shard))
    assert sum(get.bytes for get in server.take_gets()) < 50_000
    assert contents(mount / "samples/a.tar") == members(shard)
    assert mount.stats()["warnings"] == 0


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


def write_lines(path, lines):
    write_file(path, "".join(" ".join(map(str, line)) + "\n" for line in lines).encode())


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
