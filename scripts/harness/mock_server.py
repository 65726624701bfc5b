"""A scriptable HTTP server on loopback."""

import re
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Call:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes
    # The path and the query, as they were sent.
    target: str

    @property
    def signer(self) -> tuple[str | None, ...]:
        """The access key, the region and the session token of a request to S3."""
        scope = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", self.headers["authorization"])
        assert scope
        return *scope.groups(), self.headers.get("x-amz-security-token")


# A status, a body, and perhaps headers.
Answer = tuple[Any, ...]


@dataclass
class MockServer:
    url: str
    server_port: int
    calls: list[Call]
    # Of each answer.
    body_sizes: list[int]


def ranged(call: Call, content: bytes, **headers: str) -> Answer:
    """Answers as a server that honours `Range` does."""
    if "range" not in call.headers:
        return 200, content, headers
    start, last = map(int, re.findall(r"\d+", call.headers["range"]))
    if start >= len(content):
        return 416, b"", {"content-range": f"bytes */{len(content)}"}
    last = min(last, len(content) - 1)
    headers["content-range"] = f"bytes {start}-{last}/{len(content)}"
    return 206, content[start : last + 1], headers


@contextmanager
def serving(
    answer: Callable[[Call], Answer], certificate: Path | None = None
) -> Iterator[MockServer]:
    class Handler(BaseHTTPRequestHandler):
        def handle_call(self) -> None:
            url, size = urlsplit(self.path), int(self.headers.get("content-length", 0))
            headers = {name.lower(): value for name, value in self.headers.items()}
            query, body = dict(parse_qsl(url.query, keep_blank_values=True)), self.rfile.read(size)
            call = Call(self.command, unquote(url.path), query, headers, body, self.path)
            mock.calls.append(call)
            status, content, *extra = answer(call)
            content = content.encode() if isinstance(content, str) else content
            mock.body_sizes.append(0 if self.command == "HEAD" else len(content))
            self.send_response(status)
            for name, value in ({"content-length": len(content)} | dict(*extra)).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_CONNECT = handle_call

        def handle(self) -> None:
            # A client may refuse the certificate, or drop an answer.
            with suppress(ssl.SSLError, ConnectionError):
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = 256
        server.server_bind()
        server.server_activate()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        scheme, port = "https" if certificate else "http", server.server_port
        mock = MockServer(f"{scheme}://127.0.0.1:{port}", port, [], [])
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield mock
        finally:
            server.shutdown()
