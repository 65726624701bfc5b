"""A scriptable HTTP server on loopback, which plays a bucket or a source of credentials."""

import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

PAGE = 1000


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def signer(self):
        """The access key, the region and the session token of a request to S3."""
        scope = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", self.headers["authorization"])
        return *scope.groups(), self.headers.get("x-amz-security-token")


@contextmanager
def serving(answer):
    """`answer` turns a Call into a status, a body and perhaps headers. The server keeps `calls`."""

    class Handler(BaseHTTPRequestHandler):
        def handle_call(self):
            url, size = urlsplit(self.path), int(self.headers.get("content-length", 0))
            headers = {name.lower(): value for name, value in self.headers.items()}
            query = dict(parse_qsl(url.query, keep_blank_values=True))
            call = Call(self.command, unquote(url.path), query, headers, self.rfile.read(size))
            server.calls.append(call)
            status, body, *extra = answer(call)
            body = body.encode() if isinstance(body, str) else body
            self.send_response(status)
            for name, value in dict(*extra, **{"content-length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = handle_call

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = 256
        server.server_bind()
        server.server_activate()
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def refusal(status, code, **headers):
    return status, f"<Error><Code>{code}</Code></Error>", headers


def bucket(objects, refuse=lambda call: None):
    """Answers as S3 does for a flat bucket, unless `refuse` gives another answer."""
    keys = sorted(objects)

    def answer(call):
        if refused := refuse(call):
            return refused
        if call.method == "PUT":
            return 200, ""
        if "list-type" in call.query:
            return 200, listing(call.query["prefix"], int(call.query.get("continuation-token", 0)))
        content = objects[call.path.split("/", 2)[2]]
        start, last = map(int, re.findall(r"\d+", call.headers["range"]))
        return (
            206,
            content[start : last + 1],
            {"content-range": f"bytes {start}-{last}/{len(content)}"},
        )

    def listing(prefix, start):
        found = [key for key in keys if key.startswith(prefix)] if prefix else keys
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size><ETag>e</ETag>"
            "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            for key in found[start : start + PAGE]
        )
        return (
            f"<ListBucketResult><IsTruncated>{str(start + PAGE < len(found)).lower()}</IsTruncated>"
            f"<NextContinuationToken>{start + PAGE}</NextContinuationToken>"
            f"{entries}</ListBucketResult>"
        )

    return answer
