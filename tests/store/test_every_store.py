"""What holds for every kind of source. All but Azure's emulator are reached over TLS."""

import json
import os

import pytest

from harness.mounts import contents
from harness.writers import image_samples, write_file, write_shard
from support import members, names, noise
from support.hub import MockHub
from support.mocks import BY_KEY, bucket, refusal, website
from support.survival import clear_cache, held, read_afresh

pytestmark = pytest.mark.usefixtures("tls")

ODD = "100% a+b #1 猫 ="
# For the sources that cannot be listed.
NAMES = "{shard-0.tar,shard-1.tar,large,empty,ODD}"


def local(dataset, *_):
    return {"source": str(dataset.folder)}


def s3(dataset, *_):
    return {"source": dataset.url}


def s3_unlisted(dataset, files, _):
    store = dataset.serve(
        bucket(files, lambda call: "list-type" in call.query and refusal(403, ""))
    )
    return {"source": f"s3://bucket/{NAMES.replace('ODD', ODD)}", "endpoint": store.url}


def google(dataset, files, _):
    store = dataset.serve(bucket(files))
    return {"source": "gs://bucket", "endpoint": store.url, "env": {"GOOGLE_BEARER_TOKEN": "token"}}


def azure(_, files, request):
    container = request.getfixturevalue("container")
    for name, content in files.items():
        container.upload_blob(f"v3/{name}", content)
    return container.where | {"env": BY_KEY}


def hub(dataset, files, _):
    mock = MockHub(dataset, files, page_size=2)
    return {"source": mock.source, "env": mock.env}


def web(dataset, files, _):
    odd = "100%25%20a+b%20%231%20猫%20="
    return {"source": f"{dataset.serve(website(files)).url}/{NAMES.replace('ODD', odd)}"}


@pytest.fixture(params=[local, s3, s3_unlisted, google, azure, hub, web])
def where(request, dataset):
    for number in range(2):
        write_shard(dataset / f"shard-{number}.tar", image_samples(number, 50, 20_000, 50 * number))
    for name, content in {"large": noise(9_000_000), "empty": b"", ODD: b"odd"}.items():
        write_file(dataset / name, content)
    return request.param(dataset, contents(dataset.folder), request)


def test_files_ranges_and_samples_have_their_bytes(dataset, where):
    mount = dataset.mount(**where)
    # Not a mapping: a page fault would hold the GIL, which the mocks need.
    with held([mount / "files/large"]) as [file]:
        assert os.pread(file, 100, 7_000_001) == noise(9_000_000)[7_000_001:7_000_101]
    assert mount.stats()["bytes_fetched"] < 300_000
    assert contents(mount / "samples/shard-1.tar") == members(dataset / "shard-1.tar")
    assert contents(mount / "files") == contents(dataset.folder)
    assert not (mount / "files/absent").exists()
    assert (mount.stats()["errors"], mount.stats()["warnings"]) == (0, 0)


def test_a_second_mount_reads_from_the_cache(dataset, where):
    assert dataset.run("cat", "files/large", **where).stdout == noise(9_000_000)
    mount = dataset.mount(**where)
    assert (mount / "files/large").read_bytes() == noise(9_000_000)
    assert mount.stats()["get_requests"] == 0


def test_open_files_survive_a_crash(dataset, where):
    mount = dataset.mount(**where)
    with held(
        [mount / "files" / ODD, mount / "datasets/shard.tar/by-key/000060/sample.jpg"]
    ) as files:
        clear_cache(mount)
        mount.crash()
        expected = [b"odd", members(dataset / "shard-1.tar")["000060.jpg"]]
        assert list(map(read_afresh, files)) == expected
    assert names(mount / "files") == names(dataset.folder)


def test_an_index_elsewhere_spares_the_scan_and_verify_accepts(dataset, where):
    indexes, other = dataset.home / "indexes", ["--cache-dir", dataset.home / "other"]
    assert dataset.run("index", "--to", indexes, *other, **where).returncode == 0
    mount = dataset.mount("--index-url", indexes, **where)
    assert json.loads((mount / "datasets/shard.tar/info.json").read_bytes())["samples"] == 100
    assert mount.stats()["bytes_fetched"] < 1000
    report = json.loads(dataset.run("verify", "--json", **where).stdout)
    assert (report["objects"], report["samples"]) == (5, 100)


def test_one_object_is_a_source(dataset, where):
    folder = where["source"].partition("{")[0].removesuffix("/")
    mount = dataset.mount(**where | {"source": f"{folder}/shard-0.tar"})
    assert names(mount / "files") == ["shard-0.tar"]
    assert contents(mount / "samples/shard-0.tar") == members(dataset / "shard-0.tar")
    absent = dataset.run("ls", **where | {"source": f"{folder}/absent.tar"})
    assert (absent.returncode, b"absent.tar" in absent.stderr) == (1, True)
