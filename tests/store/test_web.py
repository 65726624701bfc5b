"""`https://`: one URL or a brace range."""

import errno
import os

import pytest

from harness.mock_server import ranged, serving
from harness.mounts import contents
from support import assert_damage, fails_with, names, noise
from support.mocks import website

pytestmark = pytest.mark.usefixtures("tls")

CONTENT = noise(3_000_000)
DATE = "Tue, 04 Mar 2025 05:06:0{} GMT"


def test_a_range_spans_folders_and_pages_and_keeps_its_query(dataset):
    files = {f"v1/{part}/{number:03}": b"%d" % number for part in "ab" for number in range(300)}
    faults = iter(range(10_000))
    site = website(files)
    server = dataset.serve(lambda call: (503, "") if next(faults) % 100 == 50 else site(call))
    mount = dataset.mount(source=f"{server.url}/v1/{{a,b}}/{{000..299}}?download=1")
    assert names(mount / "files") == ["a", "b"]
    assert names(mount / "files/b") == [f"{number:03}" for number in range(300)]
    # A page that has failed asks again only for what it lacks.
    assert len(server.calls) == 1 + 300 + 3
    assert (mount / "files/a/299").read_bytes() == b"299"
    assert all(call.query == {"download": "1"} for call in server.calls)
    assert not any("authorization" in call.headers for call in server.calls)


def test_a_missing_file_of_a_range_is_named(dataset):
    server = dataset.serve(website({"s-0.tar": b"a", "s-2.tar": b"c"}))
    mount = dataset.mount(source=f"{server.url}/s-{{0..2}}.tar")
    assert_damage(mount, lambda: names(mount / "datasets"), "/s-1.tar", "does not exist")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: (200, CONTENT, {"etag": '"a"'}), "does not honour Range"),
        (lambda call: ranged(call, CONTENT), "neither a strong ETag nor Last-Modified"),
        (lambda call: ranged(call, CONTENT, etag='W/"a"'), "neither a strong ETag"),
        (lambda call: (302, "", {"location": call.path}), "is redirected in a circle"),
        (lambda _: (302, "", {"location": "http://127.0.0.1:1/a"}), "is not https"),
    ],
)
def test_a_server_that_cannot_serve_one_version_in_ranges_is_refused(dataset, answer, cause):
    source = f"{dataset.serve(answer).url}/a"
    outcome = dataset.run("ls", source=source)
    assert (outcome.returncode, f"{source}: " in outcome.stderr.decode()) == (1, True)
    assert cause in outcome.stderr.decode()


@pytest.mark.parametrize(
    "versions",
    [
        [{"etag": '"0"'}, {"etag": '"1"'}],
        [{"etag": '"0"'}, {"last-modified": DATE.format(0)}],
        [{"last-modified": DATE.format(second), "etag": 'W/"0"'} for second in range(2)],
    ],
)
def test_versions_are_never_mixed(dataset, versions):
    current = [0]
    server = dataset.serve(
        lambda call: ranged(call, noise(len(CONTENT), current[0]), **versions[current[0]])
    )
    mount = dataset.mount(source=f"{server.url}/a")
    with (mount / "files/a").open("rb", 0) as file:
        assert os.pread(file.fileno(), 10, 0) == CONTENT[:10]
        current[0] = 1
        with fails_with(errno.ESTALE):
            os.pread(file.fileno(), 10, 2_000_000)
    assert (mount / "files/a").read_bytes() == noise(len(CONTENT), 1)


def test_plain_http_may_redirect_and_ask_for_a_pause(dataset):
    files = dataset.serve(website({"moved": CONTENT}))
    answers = iter([(429, "", {"retry-after": "1"})])
    with serving(lambda _: next(answers, (302, "", {"location": f"{files.url}/moved"}))) as front:
        mount = dataset.mount(source=f"{front.url}/a%2Fb")
        assert contents(mount / "files") == {"a": None, "a/b": CONTENT}
        assert {call.target for call in front.calls} == {"/a%2Fb"}
    assert "waiting 1 seconds" in mount.log()


@pytest.mark.parametrize(
    ("path", "cause"),
    [("", "names no file"), ("/data/", "names no file"), ("/{a..z}", "ascending numbers")],
)
def test_a_url_that_names_no_files_is_refused(dataset, path, cause):
    server = dataset.serve(website({}))
    outcome = dataset.run("ls", source=server.url + path)
    assert (outcome.returncode, cause in outcome.stderr.decode(), server.calls) == (2, True, [])
