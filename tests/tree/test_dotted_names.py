"""Names with several dots, in zips and in loose files: one sample, or several?"""

import pytest
import webdataset

from harness.writers import write_file
from support import assert_damage, names, views, write_tar
from support.corrected import write_zip
from support.epochs import info

PETS = [f"{kind}.{number}" for kind in ["bird", "cat", "dog"] for number in range(30)]
FRAMES = ["1.0.jpg", "1.1.jpg", "2.0.jpg", "2.1.jpg"]


@pytest.fixture(params=["zip", "files"])
def mount_names(request, dataset):
    """Mounts files that hold their own names, and gives the mount and the dataset's folder."""

    def mount(files, *options):
        write_zip(dataset / "a.zip", [f"all/{name}" for name in files])
        for name in files:
            write_file(dataset / f"all/{name}", f"all/{name}".encode())
        mounted = views.mount_views(dataset, 'datasets.files.files = "all/*"', *options)
        return mounted, mounted / "datasets" / request.param.replace("zip", "a.zip")

    return mount


def samples(folder):
    """The files of each key."""
    found = (folder / "by-index" / index for index in names(folder / "by-index"))
    return {(one / "__key__").read_text(): names(one)[1:] for one in found}


def test_numbered_names_are_a_sample_each(mount_names):
    _, folder = mount_names([f"{name}.jpg" for name in PETS] + ["cat.7.json"])
    expected = {f"all/{name}": ["sample.jpg"] for name in PETS}
    assert samples(folder) == expected | {"all/cat.7": ["sample.jpg", "sample.json"]}
    assert (folder / "by-key/all%2Fdog.3/sample.jpg").read_text() == "all/dog.3.jpg"
    with (folder / "resharded/7/shard-000000.tar").open("rb") as stream:
        members = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        found = [one["jpg"].decode() for one in webdataset.tariterators.group_by_keys(members)]
    assert sorted(found) == sorted(f"{key}.jpg" for key in expected)


def test_the_fields_of_one_sample_stay_together(mount_names):
    _, folder = mount_names([f"{key}.{side}.jpg" for key in "12" for side in ["left", "right"]])
    assert samples(folder) == {
        f"all/{key}": ["sample.left.jpg", "sample.right.jpg"] for key in "12"
    }


def test_names_that_can_be_read_either_way_need_the_option(mount_names):
    mount, folder = mount_names(FRAMES)
    cause = "pass --sample-key first-dot if they are one sample, or --sample-key last-dot"
    assert_damage(mount, lambda: info(folder), "", f"all/1.0.jpg and all/1.1.jpg; {cause}")
    first, last = (mount_names(FRAMES, f"--sample-key={end}-dot")[1] for end in ["first", "last"])
    assert list(samples(first)) == ["all/1", "all/2"]
    assert list(samples(last)) == [f"all/{name[:3]}" for name in FRAMES]
    assert info(first)["fingerprint"] != info(last)["fingerprint"]
    assert last.with_name(f"{last.name}@{info(last)['fingerprint']}").is_dir()


def test_a_later_shard_cannot_be_read_otherwise_than_the_first(dataset):
    write_zip(dataset / "a-0.zip", ["x.jpg"])
    write_zip(dataset / "a-1.zip", ["cat.0.jpg", "cat.1.jpg"])
    mount = dataset.mount()
    assert_damage(mount, lambda: info(mount / "datasets/a.zip"), "a-1.zip", "--sample-key")
    assert info(dataset.mount("--sample-key", "last-dot") / "datasets/a.zip")["samples"] == 3


def test_a_tar_keeps_webdatasets_rule(dataset):
    write_tar(dataset / "a.tar", [("cat.0.jpg", b"0"), ("cat.1.jpg", b"1")])
    folder = dataset.mount("--sample-key", "last-dot") / "datasets/a.tar"
    assert samples(folder) == {"cat": ["sample.0.jpg", "sample.1.jpg"]}


def test_an_index_spares_other_nodes_the_names(dataset):
    write_zip(dataset / "a.zip", [f"{name}.jpg" for name in PETS])
    assert dataset.run("index", "--cache-dir", dataset.home / "other").returncode == 0
    dataset.server.take_requests()
    folder = dataset.mount() / "datasets/a.zip"
    assert info(folder)["samples"] == len(PETS)
    assert not [get for get in dataset.server.take_gets() if get.key.endswith(".zip")]
    assert list(samples(folder)) == PETS
