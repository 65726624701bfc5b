import itertools
import os
import threading
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import SHARDFS, mounts, servers
from support import mocks

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"

# A process that waits on a hung mount ignores the test's own timeout until the mount is gone.
MOUNT_LIFETIME_SECONDS = 110


def pytest_addoption(parser):
    parser.addoption("--store", choices=["own", "minio"], default="own")


@pytest.fixture(scope="session")
def shared_server(request, tmp_path_factory):
    assert SHARDFS.exists(), "shardfs is not built; run scripts/test"
    if request.config.getoption("--store") == "minio":
        started = servers.minio(tmp_path_factory.mktemp("minio"))
    else:
        started = servers.counting_server()
    with started as server:
        yield server


@pytest.fixture
def server(shared_server):
    if isinstance(shared_server, servers.CountingServer):
        shared_server.configure()
        shared_server.take_requests()
    return shared_server


class Dataset:
    """A local folder to write into, and the prefix that it is uploaded to."""

    def __init__(self, home, server, cleanup):
        self.home, self.server, self.cleanup = home, server, cleanup
        self.folder = home / "dataset"
        self.folder.mkdir()
        self.prefix = uuid.uuid4().hex
        self.url = f"s3://{servers.BUCKET}/{self.prefix}"
        self.mount_numbers = itertools.count()
        self.is_uploaded = False

    def __truediv__(self, name):
        return self.folder / name

    def put(self, key, content):
        key = f"{self.prefix}/{key}"
        self.server.client.put_object(Bucket=servers.BUCKET, Key=key, Body=content)

    def upload(self):
        if not self.is_uploaded:
            for path in filter(Path.is_file, self.folder.rglob("*")):
                self.put(path.relative_to(self.folder).as_posix(), path.read_bytes())
            self.is_uploaded = True

    def run(self, command, *arguments, source=None, endpoint=None, env=None):
        self.upload()
        endpoint = ["--endpoint-url", endpoint or self.server.url]
        return mounts.shardfs(
            self.home, command, source or self.url, *arguments, *endpoint, env=env
        )

    def mount_locally(self, *options, source=None):
        self.is_uploaded = True
        return self.mount(*options, source=source or self.folder)

    def serve(self, answer):
        return self.cleanup.enter_context(mocks.serving(answer))

    def mount(self, *options, source=None, endpoint=None, env=None):
        if not os.path.exists("/dev/fuse"):
            pytest.fail("this test needs FUSE, and /dev/fuse is missing; run `modprobe fuse`")
        self.upload()
        path = self.home / f"mount {next(self.mount_numbers)}"
        options = [*options, "--endpoint-url", endpoint or self.server.url]
        mount = self.cleanup.enter_context(
            mounts.mounted(source or self.url, path, self.home, *options, env=env)
        )
        watchdog = threading.Timer(MOUNT_LIFETIME_SECONDS, mount.end)
        watchdog.start()
        self.cleanup.callback(watchdog.cancel)
        return mount


@pytest.fixture
def dataset(tmp_path, server):
    with ExitStack() as cleanup:
        yield Dataset(tmp_path, server, cleanup)
