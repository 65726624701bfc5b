"""What tests/released shares with the script that records a release."""

import errno
import io
import json
import os
import tarfile
from contextlib import ExitStack, contextmanager

from harness import mounts, servers, writers
from support import fails_with
from support.dataset import Dataset

# Cache ids cover the endpoint, so it cannot hold a port that changes. This name never resolves:
# the loopback server is reached as its proxy.
ENDPOINT = "http://store.invalid"
PREFIX = "released"
# Stands in for the user id in the name of the cache's folder.
ANY_USER = "USER"


class FixedDataset(Dataset):
    """Has the same endpoint and URL in every run. The server derives ETags from the bytes."""

    def __init__(self, home, server, cleanup, options, views):
        super().__init__(home, server, cleanup)
        self.prefix, self.url = PREFIX, f"s3://{servers.BUCKET}/{PREFIX}"
        self.options = options
        self.route = {"endpoint": ENDPOINT, "env": {"HTTP_PROXY": server.url}}
        if views:
            path = writers.write_file(home / "views.toml", views.encode())
            self.route["env"]["SHARDFS_VIEWS"] = str(path)

    def run(self, command, *arguments):
        return super().run(command, *arguments, **self.route)

    def mount(self, *options):
        return super().mount(*self.options, *options, **self.route)

    def put_all(self, objects):
        for key, content in objects.items():
            self.put(key, content)

    def take_gets(self):
        """The furthest offset asked for in each object since the last call."""
        fetched = {}
        for get in self.server.take_gets():
            key = get.key.removeprefix(f"{PREFIX}/")
            fetched[key] = max(fetched.get(key, 0), int(get.range.rpartition("-")[2]))
        return fetched

    def stored_indexes(self):
        client, bucket = self.server.client, servers.BUCKET
        listed = client.list_objects_v2(Bucket=bucket, Prefix=f"{PREFIX}/.shardfs/")
        keys = [found["Key"] for found in listed["Contents"]]
        bodies = (client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys)
        return dict(zip((key.removeprefix(f"{PREFIX}/") for key in keys), bodies, strict=True))

    def verify_report(self):
        return json.loads(self.run("verify", "--json").stdout)

    def status_reports(self):
        """Taken after an error and a warning, so that their fields are there too."""
        self.put_all({"status/refused": b"x", "status/bell\x07": b""})
        mount = self.mount()
        self.server.configure(faults=[{"on": "get", "fault": {"status": 403}}])
        with fails_with(errno.EACCES):
            (mount / "files/status/refused").read_bytes()
        self.server.configure()
        assert (mount / "files/status/refused").read_bytes() == b"x"
        usage = mounts.shardfs(self.home, "cache", "usage", "--json").stdout
        return {"stats": mount.stats(), "cache usage": json.loads(usage)}


@contextmanager
def serving(home, objects, options, views):
    with servers.counting_server() as server, ExitStack() as cleanup:
        dataset = FixedDataset(home, server, cleanup, options, views)
        dataset.put_all(objects)
        yield dataset


def look(path):
    """A folder's names, a file's bytes, or None."""
    if not path.exists():
        return None
    return sorted(os.listdir(path)) if path.is_dir() else path.read_bytes()


def pack(path, files):
    with tarfile.open(path, "w:xz") as archive:
        for name, content in sorted(files.items()):
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
