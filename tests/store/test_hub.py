"""`hf://`, against a mock that the Hub's own client accepts."""

import errno
import json
import os
import subprocess
import sys
import time

import pytest

from harness.mounts import contents
from harness.servers import environment
from harness.writers import write_file
from support import fails_with, names, noise
from support.hub import MockHub

pytestmark = pytest.mark.usefixtures("tls")

TOKEN = "hf_notarealtoken"
LARGE = noise(20_000_000)
FILES = {"README.md": b"odd", "data/a b#.txt": b"even", "data/large": LARGE}

OWN_CLIENT = """
import json, sys
from huggingface_hub import HfApi, HfFileSystem, errors, hf_hub_download
repository = {"repo_id": "lab/corpus", "repo_type": sys.argv[1].removesuffix("s")}
def failure(**arguments):
    try:
        hf_hub_download(**repository | {"filename": "data/large"} | arguments)
    except errors.HfHubHTTPError as error:
        return type(error).__name__
with HfFileSystem().open(sys.argv[2] + "@refs/pr/1/data/large", block_size=0) as file:
    start = file.read(4).hex()
listed = HfApi().list_repo_tree(path_in_repo="data", **repository)
print(json.dumps({
    "sha": HfApi().repo_info(**repository, revision="refs/pr/1").sha,
    "listed": {one.path: one.size for one in listed},
    "files": {name: hf_hub_download(filename=name, **repository) for name in sys.argv[3:]},
    "start": start,
    "failures": [failure(filename="no"), failure(revision="no"), failure(repo_id="no/no"),
                 failure(token=False, cache_dir="other")],
}))
"""


@pytest.mark.parametrize("kind", ["datasets", "models"])
def test_the_hubs_own_client_accepts_the_mock(dataset, certificate, kind):
    hub = MockHub(dataset, FILES, kind=kind, page_size=1, token=TOKEN)
    sha = hub.commit({"data/large": LARGE[1:]}, "refs/pr/1")
    settings = {"HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    settings = environment(**hub.env, **settings, SSL_CERT_FILE=str(certificate))
    command = [sys.executable, "-c", OWN_CLIENT, kind, hub.source, *FILES]
    found = json.loads(subprocess.check_output(command, env=settings, cwd=dataset.home))
    assert (found["sha"], found["start"]) == (sha, LARGE[1:5].hex())
    assert found["listed"] == {name: len(own) for name, own in FILES.items() if "/" in name}
    assert {
        name: (dataset.home / own).read_bytes() for name, own in found["files"].items()
    } == FILES
    kinds = ["RemoteEntryNotFound", "RevisionNotFound", "RepositoryNotFound", "GatedRepo"]
    assert found["failures"] == [f"{kind}Error" for kind in kinds]


@pytest.mark.parametrize("kind", ["datasets", "models"])
def test_one_resolve_serves_every_range_and_a_folder_is_listed_once(dataset, kind):
    hub = MockHub(dataset, FILES, kind=kind, page_size=1)
    mount = hub.mount("--refresh", "10ms")
    assert (mount / "files/data/large").read_bytes() == LARGE
    assert (hub.state.counts["resolvers"], len(hub.downloads.calls) > 3) == (1, True)
    for _ in range(2):
        assert contents(mount / "files") == FILES | {"data": None}
        time.sleep(0.05)
    # The commit, and two pages of each folder.
    assert hub.state.counts["api"] == 5


def test_a_mount_keeps_its_commit_and_commits_share_the_cache(dataset):
    hub = MockHub(dataset, FILES)
    mount = hub.mount("--refresh", "10ms", path="/data")
    assert (mount / "files/large").read_bytes() == LARGE
    hub.commit(FILES | {"data/new": b"new"})
    mount.restart()
    assert names(mount / "files") == ["a b#.txt", "large"]
    hub.downloads.calls.clear()
    assert contents(hub.mount(path="/data") / "files")["new"] == b"new"
    assert hub.downloads.calls == []
    assert hub.run("ls", "files", path=f"@{hub.sha}/data").stdout == b"a b#.txt\nlarge\n"


@pytest.mark.parametrize("revision", ["v1", "refs/pr/7", "refs/convert/parquet", "a%2Fb"])
def test_a_revision_may_have_slashes(dataset, revision):
    hub = MockHub(dataset, FILES)
    hub.commit({"data/a": b"other"}, revision.replace("%2F", "/"))
    outcome = hub.run("cat", "files/a", path=f"@{revision}/data")
    assert (outcome.stdout, b"first 5 GB" in outcome.stderr) == (b"other", "convert" in revision)


@pytest.mark.parametrize("place", ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HOME"])
def test_the_token_reaches_only_the_hub(dataset, place):
    hub = MockHub(dataset, FILES, token=TOKEN, is_private=True)
    file = write_file(dataset.home / "own/token", f"{TOKEN}\r\n".encode())
    given = {"HF_TOKEN": TOKEN, "HF_TOKEN_PATH": file, "HF_HOME": file.parent}[place]
    mount = hub.mount(**{place: str(given)})
    assert contents(mount / "files") == FILES | {"data": None}
    assert not any(TOKEN in str(call.headers) + call.target for call in hub.downloads.calls)
    assert b"private or gated" in hub.run("ls", "--no-sign-request", **{place: str(given)}).stderr


def test_a_token_can_be_withheld_and_an_expired_one_is_named(dataset):
    hub = MockHub(dataset, FILES)
    assert hub.run("ls", HF_TOKEN=TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="true").returncode == 0
    assert {call.headers.get("authorization") for call in hub.api.calls} == {None}
    refusal = 401, "", {"x-error-message": "Invalid credentials in Authorization header"}
    outcome = hub.run("ls", HF_TOKEN=TOKEN, HF_ENDPOINT=dataset.serve(lambda _: refusal).url)
    assert b"a token that is invalid or expired" in outcome.stderr


def test_a_mirror_may_ignore_range_for_a_file_in_git(dataset, monkeypatch):
    monkeypatch.setattr("harness.hub.LARGE_FILE", 10_000_000)
    hub = MockHub(dataset, {"a": LARGE[:3_000_000]})

    def answer(call):
        call.headers.pop("range", None)
        return hub.state.answer(call)

    assert read_at(hub.mount(HF_ENDPOINT=dataset.serve(answer).url) / "files/a", 2_000_000)


def test_the_hubs_own_urls_work_and_point_to_the_better_form(dataset):
    hub = MockHub(dataset, FILES)
    source = f"{hub.api.url}/{hub.state.name}/resolve/main/README.md"
    outcome = dataset.run("cat", "files/README.md", source=source, env=hub.env)
    assert (outcome.stdout, b"use hf://" in outcome.stderr) == (b"odd", True)


def test_a_token_that_was_replaced_is_read_again(dataset):
    hub = MockHub(dataset, FILES, token=TOKEN)
    file = write_file(dataset.home / "hf/token", TOKEN.encode())
    mount = hub.mount()
    hub.state.token = "hf_another"
    file.write_text(hub.state.token)
    assert (mount / "files/README.md").read_bytes() == b"odd"


def test_a_gated_repository_lists_and_its_masked_hashes_never_share_the_cache(dataset):
    hub = MockHub(dataset, {"a": noise(5000)}, token=TOKEN)
    for seed in range(2):
        hub.state.token = TOKEN
        hub.commit({"a": noise(5000, seed)})
        mount = hub.mount()
        with fails_with(errno.EACCES):
            (mount / "files/a").read_bytes()
        assert "accept its terms" in mount.stats()["last_errors"][0]["cause"]
        hub.state.token = None
        assert (mount / "files/a").read_bytes() == noise(5000, seed)


def read_at(path, offset):
    with path.open("rb", 0) as file:
        return os.pread(file.fileno(), 10, offset) == LARGE[offset : offset + 10]


def test_a_link_is_renewed_before_it_ends_and_after_it_is_refused(dataset):
    hub = MockHub(dataset, FILES)
    hub.link_seconds = 2
    mount = hub.mount(HF_TOKEN=TOKEN)
    path = mount / "files/data/large"
    assert read_at(path, 0)
    time.sleep(2)
    hub.link_seconds = 3600
    assert read_at(path, 5_000_000)
    assert (hub.state.counts["resolvers"], len(hub.downloads.calls)) == (2, 2)
    hub.key = "second"
    assert read_at(path, 10_000_000)
    assert (hub.state.counts["resolvers"], len(hub.downloads.calls)) == (3, 4)
    hub.key, hub.link_seconds = "third", -10
    with fails_with(errno.EACCES):
        read_at(path, 15_000_000)
    assert not any(secret in mount.log() + str(mount.stats()) for secret in [TOKEN, "secret-"])


@pytest.mark.parametrize("limit", ["api", "resolvers"])
def test_a_rate_limit_is_waited_out_with_no_further_request(dataset, limit):
    hub = MockHub(dataset, FILES, reset_seconds=3)
    refusals = []

    def answer(call):
        is_over = refusals and time.monotonic() > refusals[0] + hub.state.reset_seconds - 0.1
        hub.state.remaining[limit] = 99 if is_over else 0
        answered = hub.state.answer(call)
        if answered[0] == 429:
            refusals.append(time.monotonic())
        return answered

    outcome = hub.run("cat", "files/README.md", HF_ENDPOINT=dataset.serve(answer).url)
    assert (outcome.stdout, b"waiting 3 seconds" in outcome.stderr) == (b"odd", True)
    assert len(refusals) == 1


@pytest.mark.parametrize(
    ("source", "code", "cause"),
    [
        ("hf://datasets/lab/other", 1, "is in no repository, or in a private or gated one"),
        ("hf://datasets/lab/corpus@v9", 1, "has no such revision"),
        ("hf://datasets/lab/corpus/absent", 1, "no object has this name"),
        ("hf://datasets/corpus", 2, "write hf://datasets/ORG/NAME"),
    ],
)
def test_a_wrong_source_is_named(dataset, source, code, cause):
    outcome = dataset.run("ls", source=source, env=MockHub(dataset, FILES).env)
    assert (outcome.returncode, f"{source}: " in outcome.stderr.decode()) == (code, True)
    assert cause in outcome.stderr.decode()
