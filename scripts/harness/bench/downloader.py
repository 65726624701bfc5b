"""A plain parallel downloader: the limit for any cold read over the link."""

import http.client
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from harness.servers import BUCKET, Server

CONNECTIONS = 32
REQUEST = 8 << 20
BUFFER = 1 << 20


def download(server: Server, key: str, size: int, target: Path | None) -> float:
    """Returns the seconds taken. With no `target`, the bytes are dropped."""
    signed = server.client.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key})
    url, own = urlsplit(signed), threading.local()

    def fetch(start: int) -> None:
        if not hasattr(own, "connection"):
            own.connection = http.client.HTTPConnection(url.netloc, timeout=60)
            own.buffer = memoryview(bytearray(BUFFER))
        end = min(start + REQUEST, size)
        headers = {"Range": f"bytes={start}-{end - 1}"}
        own.connection.request("GET", f"{url.path}?{url.query}", headers=headers)
        response = own.connection.getresponse()
        while received := response.readinto(own.buffer):
            if target:
                os.pwrite(file.fileno(), own.buffer[:received], start)
            start += received
        if start != end:
            raise RuntimeError(f"the download of {key} failed with HTTP {response.status}")

    started = time.perf_counter()
    with open(target or os.devnull, "wb") as file, ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(fetch, range(0, size, REQUEST)))
    return time.perf_counter() - started
