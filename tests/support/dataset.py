"""What the `dataset` fixture gives a test."""

import itertools
import os
import threading
import uuid
from pathlib import Path

import pytest

from harness import mock_server, mounts, servers

# A process that waits on a hung mount ignores the test's own timeout until the mount is gone.
MOUNT_LIFETIME_SECONDS = 110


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
        self.endpoint, self.certificate, self.env = server.url, None, {}

    def use_tls(self, certificate):
        """For the shared server, whose certificate that must be, and for later mocks."""
        self.endpoint, self.certificate = self.server.tls_url, certificate
        self.env = {"AWS_CA_BUNDLE": str(certificate)}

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
        endpoint = ["--endpoint-url", endpoint or self.endpoint]
        return mounts.shardfs(
            self.home,
            command,
            source or self.url,
            *arguments,
            *endpoint,
            env=self.env | (env or {}),
        )

    def mount_locally(self, *options, source=None):
        self.is_uploaded = True
        return self.mount(*options, source=source or self.folder)

    def serve(self, answer):
        return self.cleanup.enter_context(mock_server.serving(answer, self.certificate))

    def mount(self, *options, source=None, endpoint=None, env=None):
        if not os.path.exists("/dev/fuse"):
            pytest.fail("this test needs FUSE, and /dev/fuse is missing; run `modprobe fuse`")
        self.upload()
        path = self.home / f"mount {next(self.mount_numbers)}"
        options = [*options, "--endpoint-url", endpoint or self.endpoint]
        mount = self.cleanup.enter_context(
            mounts.mounted(
                source or self.url, path, self.home, *options, env=self.env | (env or {})
            )
        )
        watchdog = threading.Timer(MOUNT_LIFETIME_SECONDS, mount.end)
        watchdog.start()
        self.cleanup.callback(watchdog.cancel)
        return mount
