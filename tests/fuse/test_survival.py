"""What the kernel holds when the serving process dies: inodes, pinned versions and listings."""

import errno
import json
import os
import shutil
import tarfile
import time

import numpy as np
import pytest

from harness import writers
from harness.mounts import contents, wait_until
from harness.writers import image_samples, write_file, write_shard
from support import OUTAGE, descriptors, fails_with, listed, members, names, noise, views, write_tar
from support.formats import CASES
from support.sidecars import write_lines
from support.survival import clear_cache, held, read_afresh, read_in


def files_under(folder, most=40):
    files = sorted(path for path, content in contents(folder).items() if content is not None)
    return [folder / path for path in files[:: len(files) // most + 1]]


def assert_survive(mount, paths, change=lambda: None):
    """Open files keep their bytes through `change` and two restarts."""
    assert paths
    expected = [path.read_bytes() for path in paths]
    with held(paths) as files:
        change()
        for replace in [mount.crash, mount.restart]:
            replace()
            assert list(map(read_afresh, files)) == expected
            assert mount.stats()["last_errors"] == []


@pytest.mark.parametrize("name", CASES)
def test_every_formats_open_files_survive_with_an_empty_cache(dataset, name):
    case = CASES[name]
    case.store(dataset.folder)
    mount = dataset.mount(*(["--key-column", case.key_column] if case.key_column else []))
    series = mount / f"datasets/{case.series or f'shard{case.suffix}'}"
    paths = files_under(mount / "files") + files_under(mount / "samples" / case.shard(1))
    for order in ["by-index", "shuffled/3", "streamed/3-256K"]:
        paths += files_under(series / order / "77")
    paths += [series / "info.json", *files_under(series / "resharded/3-256K", 3)]
    for folder in [mount / "columns", series / "columns"]:
        paths += files_under(folder) if folder.exists() else []
    assert_survive(mount, paths, lambda: clear_cache(mount))


def test_a_replaced_object_keeps_its_version_and_never_gives_the_new_bytes(dataset):
    for name in ["cached", "uncached", "gone/deleted"]:
        write_file(dataset / name, noise(100_000))
    mount = dataset.mount_locally()
    paths = [mount / "files" / name for name in ["cached", "gone/deleted", "uncached"]]
    assert [path.read_bytes() for path in paths[:2]] == [noise(100_000)] * 2
    with held(paths) as (cached, deleted, uncached):
        shutil.rmtree(dataset / "gone")
        for name in ["cached", "uncached"]:
            write_file(dataset / "new", noise(100_000, 1)).replace(dataset / name)
        mount.crash()
        assert read_afresh(cached) == read_afresh(deleted) == noise(100_000)
        with fails_with(errno.ESTALE):
            read_afresh(uncached)
    assert paths[2].read_bytes() == noise(100_000, 1)


def test_cached_files_are_served_after_a_crash_while_the_store_is_down(dataset, server):
    write_shard(dataset / "a/shard-0.tar", image_samples(1, 5, 10_000))
    writers.write_table(dataset / "a/t-0.parquet", {"input_ids": [[1, 2], [3]]})
    mount = dataset.mount()
    paths = ["files/a/shard-0.tar", "samples/a/shard-0.tar/000003.jpg"]
    paths += ["datasets/a/shard.tar/shuffled/1/2/sample.jpg", "tokens/a/t.parquet/tokens.npy"]
    paths = [mount / path for path in paths]
    expected = [path.read_bytes() for path in paths]
    with held(paths) as files:
        server.configure(**OUTAGE)
        mount.crash()
        assert list(map(read_afresh, files)) == expected


def test_a_series_stays_pinned_and_an_unread_one_is_stale_only_if_it_has_changed(dataset):
    def write(name, number):
        return write_shard(
            dataset / f"{name}-{number}.tar", image_samples(number, 4, 1000, 4 * number)
        )

    first, *_ = (write(name, 1) for name in ["read", "changed", "same"])
    mount = dataset.mount_locally("--refresh", "1s")
    folders = [mount / f"datasets/{name}.tar" for name in ["read", "changed", "same"]]
    info, sample = (folders[0] / "info.json").read_bytes(), members(first)["000006.jpg"]
    with held(folder / "by-index" for folder in folders) as (read, changed, same):
        write("read", 0)
        write("changed", 0)
        mount.crash()
        assert read_in(read, "2/sample.jpg") == read_in(same, "2/sample.jpg") == sample
        with fails_with(errno.ESTALE):
            read_in(changed, "2/sample.jpg")
    wait_until(lambda: len(names(folders[1] / "by-index")) == 8)
    pinned = mount / f"datasets/read.tar@{json.loads(info)['fingerprint']}"
    assert (pinned / "info.json").read_bytes() == info


def test_members_that_a_sidecar_has_numbered_survive_its_deletion_and_an_index(dataset):
    # Only a scan sees the folder, so it gives the members other ordinals than the sidecar does.
    entries = [(f"{key}.jpg", noise(900, key)) for key in range(1, 9)]
    shard = write_tar(dataset / "shard-0.tar", [("0", tarfile.DIRTYPE, ""), *entries])
    sidecar = dataset / "shard-0.tar.idx"
    write_lines(sidecar, [[one.name, one.offset_data, one.size] for one in listed(shard)[1:]])
    mount = dataset.mount_locally()
    paths = files_under(mount / "samples") + files_under(mount / "datasets/shard.tar/by-index")

    def change():
        sidecar.unlink()
        assert dataset.run("index", source=dataset.folder).returncode == 0

    assert_survive(mount, paths, change)


def test_a_sidecar_that_was_found_wrong_stays_so(dataset):
    shard = write_shard(dataset / "shard-0.tar", image_samples(1, 40, 2000))
    lines = [[member.name, member.offset_data, member.size] for member in listed(shard)]
    wrong = next(line for line in lines if line[0] == "000020.jpg")
    wrong[0] = "000020.png"
    write_lines(dataset / "shard-0.tar.idx", lines)
    mount = dataset.mount_locally()
    series, folder = mount / "datasets/shard.tar/by-index", mount / "samples/shard-0.tar"
    assert (series / "3/sample.jpg").read_bytes() == members(shard)["000003.jpg"]
    with held([folder]) as [opened]:
        with fails_with(errno.ESTALE):
            read_in(opened, "000020.png")
        mount.crash()
        assert sorted(os.listdir(opened)) == sorted(members(shard))
    with fails_with(errno.EIO):
        (series / "4/sample.jpg").read_bytes()


def test_tokens_keep_the_sidecar_that_they_were_opened_with(dataset):
    documents = views.random_documents(1, 50)
    views.write_megatron(dataset / "t.bin", documents)
    mount = dataset.mount_locally()
    paths = files_under(mount / "tokens") + files_under(mount / "tokens/t.bin/shuffled/1/16")
    other = views.megatron_index(documents[::-1], np.uint16)
    assert_survive(mount, paths, lambda: write_file(dataset / "t.idx", other))


VIEWS = """
[datasets.clean]
from = "shards/shard.tar"
join = { table = "metadata/part.parquet", on = "sample_uid" }
where = "score >= 0.95"
[datasets.packed]
from = "metadata/part.parquet"
pointers."video.mp4" = { path = "pack", offset = "byte_offset", length = "byte_length" }
[datasets.photos]
files = "pictures/*/*"
[datasets.mixed]
mix = { clean = 1, photos = 1 }
[tokens.half]
from = "t.parquet"
split = [0, 0.5]
"""


def test_views_survive_changes_to_their_file_their_sources_and_the_descriptor(dataset):
    views.write_media(dataset.folder)
    views.write_metadata(dataset.folder)
    views.write_token_table(dataset / "t-1.parquet", views.random_documents(1, 200))
    write_file(dataset / "croissant.json", json.dumps(descriptors.joined_tars()).encode())
    for number in range(1, 9):
        write_file(dataset / f"pictures/{number % 2}/{number}.jpg", noise(300, number))
    file = views.write_views(dataset, VIEWS)
    mount = dataset.mount_locally("--views", file)
    shown = names(mount / "datasets")
    assert "examples" in shown
    paths = files_under(mount / "tokens/half")
    for name in ["clean", "packed", "photos", "mixed", "examples"]:
        view = mount / "datasets" / name
        paths += [view / "info.json", *files_under(view / "shuffled/1/3")]

    def change():
        file.write_text('datasets.clean.from = "metadata/part.parquet"')
        (dataset / "croissant.json").unlink()
        write_file(dataset / "pictures/0/0.jpg", b"new")
        write_shard(dataset / "shards/shard-000009.tar", image_samples(9, 3, 100, 900))
        views.write_token_table(dataset / "t-0.parquet", [[7]])

    assert_survive(mount, paths, change)
    assert names(mount / "datasets") == shown
    file.write_text("not TOML")
    mount.crash()
    expected = views.joined(dataset.folder, "score >= 0.95 and number < 900")
    assert views.samples_in(mount / "datasets/clean/by-index") == expected


def test_a_views_name_stays_with_the_version_that_had_it(dataset):
    views.write_metadata(dataset.folder)
    definition = 'datasets.v = {{ from = "metadata/part.parquet", split = {} }}'
    file = views.write_views(dataset, definition.format([0, 0.5]))
    mount = dataset.mount_locally("--views", file, "--refresh", "100ms")
    with held([mount / "datasets/v"]) as [superseded]:
        file.write_text(definition.format([0.5, 1]))
        wait_until(lambda: (mount / "datasets/v").stat().st_ino != os.fstat(superseded).st_ino)
        earlier = read_in(superseded, "info.json")
        current = (mount / "datasets/v/info.json").read_bytes()
        mount.crash()
        time.sleep(0.2)
        assert (mount / "datasets/v/info.json").read_bytes() == current != earlier
        assert read_in(superseded, "info.json") == earlier


def test_a_pointers_target_that_was_replaced_is_stale(dataset):
    views.write_metadata(dataset.folder)
    mount = dataset.mount_locally("--views", views.write_views(dataset, VIEWS))
    with held([mount / "datasets/packed/by-index/5/video.mp4"]) as [video]:
        size = (dataset / "packs/0.pack").stat().st_size
        write_file(dataset / "new", noise(size)).replace(dataset / "packs/0.pack")
        mount.crash()
        with fails_with(errno.ESTALE):
            read_afresh(video)


@pytest.mark.parametrize("change", ["none", "added", "deleted", "all that were read deleted"])
def test_a_listing_in_progress_skips_and_repeats_nothing(dataset, change):
    before = [f"{number:05}" for number in range(0, 10_000, 2)]
    for name in before:
        write_file(dataset / name, b"")
    mount = dataset.mount_locally()
    with os.scandir(mount / "files") as entries:
        seen = [next(entries).name for _ in range(1500)]
        for name in {"deleted": seen[::3], "all that were read deleted": seen}.get(change, []):
            (dataset / name).unlink()
        for number in range(1, 999, 2) if change == "added" else []:
            write_file(dataset / f"{number:05}", b"")
        mount.crash()
        seen += [next(entries).name for _ in range(1500)]
        mount.crash()
        # A new handle must not take the place of the one that is open.
        assert len(names(mount / "files")) == len(names(dataset.folder))
        assert seen + [entry.name for entry in entries] == before


def journal_size(mount):
    folder = f"/proc/{mount.supervisor_pid}/fd"
    own = [f"{folder}/{name}" for name in os.listdir(folder)]
    return sum(os.stat(path).st_size for path in own if "journal" in os.readlink(path))


def test_the_journal_does_not_grow_with_the_objects_seen(dataset):
    count, kept = 30_000, (64 << 20) // (16 << 10)
    for number in range(count):
        write_file(dataset / f"{number // 1000}/{number}", b"")
    mount = dataset.mount_locally("--memory-limit", "64M")
    largest = 0
    for number in range(count):
        (mount / f"files/{number // 1000}/{number}").stat()
        if number % 1000 == 0:
            largest = max(largest, journal_size(mount))
        if number % 10_000 == 5000:
            mount.crash()
    # A record is under 600 bytes, and at most half of the journal is dead records.
    assert kept * 200 < largest < 2 * kept * 600
