"""DuckDB's own shell, which has its S3 client. The Python package would download that."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.servers import REGION, environment

# Each thread waits for one request at a time, so one for each core would leave the link idle.
THREADS = 32


@contextmanager
def connected(url: str) -> Iterator[Callable[[str], str]]:
    """Gives a function that runs a query with one line of output."""
    settings = environment()
    setup = f"""
        set autoinstall_known_extensions = false;
        load httpfs;
        set threads = {THREADS};
        create secret (
            type s3, endpoint '{url.removeprefix("http://")}', use_ssl false, url_style 'path',
            region '{REGION}', key_id '{settings["AWS_ACCESS_KEY_ID"]}',
            secret '{settings["AWS_SECRET_ACCESS_KEY"]}'
        )"""
    # conda-forge builds the extension itself, so DuckDB has not signed it.
    command = ["duckdb", "-unsigned", "-bail", "-batch", "-list", "-noheader", "-no-init"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=settings, stdin=pipe, stdout=pipe, text=True) as shell:

        def ask(query: str) -> str:
            assert shell.stdin
            assert shell.stdout
            print(f"{query};", file=shell.stdin, flush=True)
            if not (line := shell.stdout.readline()):
                raise RuntimeError("DuckDB has failed")
            return str(line)

        ask(setup)
        yield ask
