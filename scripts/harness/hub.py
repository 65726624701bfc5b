"""A mock of the Hugging Face Hub, with one repository. A test runs `huggingface_hub` against it."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from harness.mock_server import Answer, Call, ranged

REPOSITORY = "lab/corpus"
# Smaller files are in Git itself.
LARGE_FILE = 1000


@dataclass(frozen=True)
class File:
    size: int
    oid: str
    # None for a large file.
    content: bytes | None = None

    @classmethod
    def of(cls, content: bytes) -> "File":
        if len(content) >= LARGE_FILE:
            return cls(len(content), hashlib.sha256(content).hexdigest())
        blob = b"blob %d\0" % len(content) + content
        return cls(len(content), hashlib.sha1(blob).hexdigest(), content)


def _error(status: int, code: str, message: str = "") -> Answer:
    return (
        status,
        json.dumps({"error": message}),
        {"x-error-code": code, "x-error-message": message},
    )


@dataclass
class Hub:
    # Gives a signed link from a large file's path, the file, and the request's range if it has one.
    link: Callable[[str, File, str | None], str]
    kind: str = "datasets"
    url: str = ""
    page_size: int = 1000
    # Who may read it, if it is gated or private.
    token: str | None = None
    is_private: bool = False
    # How many requests of each kind are left, and for how many seconds.
    remaining: dict[str, int] = field(default_factory=lambda: {"api": 1000, "resolvers": 5000})
    reset_seconds: int = 300
    commits: dict[str, Mapping[str, File]] = field(default_factory=dict)
    revisions: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        return REPOSITORY if self.kind == "models" else f"{self.kind}/{REPOSITORY}"

    def commit(self, files: Mapping[str, File], revision: str = "main") -> str:
        sha = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[sha], self.revisions[revision], self.revisions[sha] = files, sha, sha
        return sha

    def answer(self, call: Call) -> Answer:
        path = call.target.partition("?")[0]
        api = re.fullmatch(
            f"/api/{self.kind}/{REPOSITORY}(?:/(revision|tree)/([^/]+)/?(.*))?", path
        )
        file = re.fullmatch(f"/(api/resolve-cache/)?{self.name}/resolve/([^/]+)/(.+)", path)
        limit = "resolvers" if file else "api"
        self.counts[limit] += 1
        if not self.remaining[limit]:
            return 429, "", {"ratelimit": f'"{limit}";r=0;t={self.reset_seconds}'}
        self.remaining[limit] -= 1
        may_read = self.token is None or call.headers.get("authorization") == f"Bearer {self.token}"
        if not (found := api or file) or (self.is_private and not may_read):
            return 401, "", {"x-error-message": "Invalid username or password."}
        action, revision, inside = found.groups()
        if not (sha := self.revisions.get(unquote(revision or "main"))):
            return _error(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        if file and not may_read:
            return _error(401, "GatedRepo", f"Access to {REPOSITORY} is restricted.")
        if file:
            return self._resolve(call, sha, unquote(inside), is_redirected=bool(action))
        if action == "tree":
            return self._tree(call, sha, unquote(inside), may_read)
        return 200, json.dumps(
            {"id": REPOSITORY, "sha": sha, "lastModified": "2025-03-04T05:06:07.000Z"}
        )

    def _tree(self, call: Call, sha: str, folder: str, may_read: bool) -> Answer:
        prefix, entries = f"{folder}/".lstrip("/"), dict[str, dict[str, object]]()
        for path, file in sorted(self.commits[sha].items()):
            name, slash, _ = path.removeprefix(prefix).partition("/")
            if not path.startswith(prefix):
                continue
            entry: dict[str, object] = {"type": "file", "path": prefix + name, "size": file.size}
            if slash:
                entry |= {"type": "directory", "size": 0, "oid": sha}
            elif file.content is None:
                large = {"oid": file.oid if may_read else "*" * 64, "size": file.size}
                entry |= {"oid": file.oid[:40], "lfs": large | {"pointerSize": 130}}
            else:
                entry["oid"] = file.oid
            entries[name] = entry
        if folder and not entries:
            return _error(404, "EntryNotFound", f"{folder} does not exist")
        start = int(call.query.get("cursor", 0))
        end, own = start + self.page_size, call.target.partition("?")[0]
        headers = (
            {"link": f'<{self.url}{own}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        )
        listed = sorted(entries.values(), key=lambda entry: entry["type"] == "file")
        return 200, json.dumps(listed[start:end]), headers

    def _resolve(self, call: Call, sha: str, path: str, is_redirected: bool) -> Answer:
        if not (file := self.commits[sha].get(path)):
            return _error(404, "EntryNotFound", "Entry not found")
        headers = {"x-repo-commit": sha}
        if file.content is None:
            headers |= {"x-linked-etag": f'"{file.oid}"', "x-linked-size": str(file.size)}
            return 302, "", headers | {"location": self.link(path, file, call.headers.get("range"))}
        # The Hub serves a small file either way.
        if file.size % 2 and not is_redirected:
            location = f"/api/resolve-cache/{self.name}/resolve/{sha}/{quote(path)}"
            return 307, "", headers | {"location": location, "x-linked-etag": f'"{file.oid}"'}
        return ranged(call, file.content, etag=f'"{file.oid}"', **headers)
