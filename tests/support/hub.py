"""The Hub's mock, with a second server for its signed links."""

import time
from urllib.parse import urlencode

from harness.hub import File, Hub
from harness.mock_server import ranged


class MockHub:
    def __init__(self, dataset, files, **settings):
        self.dataset, self.contents, self.link_seconds, self.key = dataset, {}, 3600, "first"
        self.state = Hub(self.link, **settings)
        self.api, self.downloads = dataset.serve(self.state.answer), dataset.serve(self.download)
        self.state.url, self.source = self.api.url, f"hf://{self.state.name}"
        self.env = {"HF_ENDPOINT": self.api.url, "HF_HOME": str(dataset.home / "hf")}
        self.sha = self.commit(files)

    def commit(self, files, revision="main"):
        self.contents |= {File.of(content).oid: content for content in files.values()}
        return self.state.commit({path: File.of(own) for path, own in files.items()}, revision)

    def link(self, _, file, signed_range):
        query = {"Expires": int(time.time()) + self.link_seconds, "Range": signed_range or ""}
        return f"{self.downloads.url}/{file.oid}?{urlencode(query)}&Signature=secret-{self.key}"

    def download(self, call):
        if (
            int(call.query["Expires"]) < time.time()
            or call.query["Signature"] != f"secret-{self.key}"
            or call.query["Range"] not in ["", call.headers.get("range")]
        ):
            return 403, "AccessDenied"
        return ranged(call, self.contents[call.path[1:]], etag='"another"')

    def mount(self, *options, path="", **variables):
        return self.dataset.mount(*options, source=self.source + path, env=self.env | variables)

    def run(self, command, *arguments, path="", **variables):
        where = {"source": self.source + path, "env": self.env | variables}
        return self.dataset.run(command, *arguments, **where)
