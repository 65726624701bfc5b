"""What tests/released shares with the script that records a release."""

import argparse
import errno
import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import PROJECT, mounts, servers, writers
from support import fails_with
from support.dataset import Dataset

# Cache ids cover the endpoint, so it cannot hold a port that changes. This name never resolves:
# the loopback server is reached as its proxy.
ENDPOINT = "http://store.invalid"
PREFIX = "released"
# Stands in for the user id in the name of the cache's folder.
ANY_USER = "USER"
package = PROJECT / "python"


def use_release(description):
    """Runs the release that the command line names from here on. Returns the folder to write."""
    global package
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="the release's, with an optimised build")
    parser.add_argument("folder", type=Path, help="a new folder in tests/released")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists, and a release's fixtures never change")
    checkout = arguments.checkout.resolve()
    mounts.SHARDFS, package = checkout / "target/release/shardfs", checkout / "python"
    return arguments.folder


def upgraded(views):
    """The views of a fixture, after the changelog's step for a split of rows that have keys."""
    return views.replace("[datasets.held-out]\n", '[datasets.held-out]\nsplit_on = "id"\n')


class FixedDataset(Dataset):
    """Has the same endpoint and URL in every run. The server derives ETags from the bytes."""

    def __init__(self, home, server, cleanup, options, views, key_files):
        super().__init__(home, server, cleanup)
        self.prefix, self.url = PREFIX, f"s3://{servers.BUCKET}/{PREFIX}"
        self.options = options
        self.route = {"endpoint": ENDPOINT, "env": {"HTTP_PROXY": server.url}}
        if views:
            path = writers.write_file(home / "views.toml", views.encode())
            self.route["env"]["SHARDFS_VIEWS"] = str(path)
        for name, text in key_files.items():
            (home / name).write_text(text)

    def environment(self):
        """In which the Python package finds the source and has the options."""
        values = {}
        for option in self.options:
            name, _, value = option.removeprefix("--").partition("=")
            values.setdefault(f"SHARDFS_{name.upper().replace('-', '_')}", []).append(value)
        return servers.environment(
            SHARDFS_ENDPOINT_URL=ENDPOINT,
            XDG_CACHE_HOME=str(self.home / "cache"),
            PYTHONPATH=str(package),
            **{name: ";".join(own) for name, own in values.items()},
            **self.route["env"],
        )

    def run_python(self, script, *arguments):
        """Runs a script of tests/released on the source, and returns what it prints."""
        command = [sys.executable, PROJECT / "tests/released" / script, self.url, *arguments]
        return subprocess.check_output(command, env=self.environment(), text=True, timeout=100)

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
def serving(home, objects, options, views, key_files=None):
    with servers.counting_server() as server, ExitStack() as cleanup:
        dataset = FixedDataset(home, server, cleanup, options, views, key_files or {})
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


def files_in(folder):
    return {
        name: content for name, content in mounts.contents(folder).items() if content is not None
    }


def read_cache(home):
    cached = files_in(home / "cache/shardfs")
    return {name.replace(f"-{os.getuid()}/", f"-{ANY_USER}/"): cached[name] for name in cached}


def write_cache(home, cached):
    for name, content in cached.items():
        folder, inside = name.split("/", 1)
        private = home / "cache/shardfs" / folder.replace(ANY_USER, str(os.getuid()))
        private.mkdir(0o700, parents=True, exist_ok=True)
        writers.write_file(private / inside, content)


def journal_files(mount):
    """The two memory files that the supervisor holds."""
    descriptors = sorted(Path(f"/proc/{mount.supervisor_pid}/fd").iterdir())
    return [link for link in descriptors if "shardfs journal" in os.readlink(link)]


def take_over(mount, journal):
    """Has the mount's next serving process find `journal`, as after an upgrade."""
    for nth, file in enumerate(journal_files(mount)):
        file.write_bytes(journal[str(nth)])
    mount.crash()
