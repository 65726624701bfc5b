"""Small valid inputs for the fuzzers to start from, in a folder for each target."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness.writers import write_file, write_table

TAR_OPTIONS = [["--format=gnu"], ["--format=pax", "--pax-option=comment=global"]] + [
    ["--format=pax", f"--sparse-version={version}"] for version in ["0.0", "0.1", "1.0"]
]


def archives() -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "sparse").open("wb") as file:
            for run in range(6):
                file.seek(run << 16)
                file.write(b"run")
        Path(folder, "n" * 120).symlink_to("t" * 120)
        command = ["tar", "-cS", "-b1", "--hole-detection=raw", "-C", folder, "."]
        return [subprocess.check_output(command + options) for options in TAR_OPTIONS]


def sidecars() -> list[bytes]:
    return [
        b"a b.jpg 512 10\na.json 1536 2\n",
        'name,offset,size\r\n"a ""b"".jpg",512,10\r\n'.encode("utf-16"),
        b",size,name,offset\n0,10,a.jpg,512.0\n",
        b"v1.1 1\njpg 512 10 json 1536 2\n",
        b"v1.2 1\njpg 512 10 a.jpg json 1536 2 a.json\n",
        json.dumps({"files": {"a.jpg": {"offset": 512, "size": 10}}}).encode(),
        np.array([0, 2048, 4096], "<u8").tobytes(),
    ]


def footers_and_pages() -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        columns = {"nested": [{"list": [1, None]}], "text": ["a"]}
        path = write_table(Path(folder, "table"), columns, data_page_version="2.0")
        whole = path.read_bytes()
    return [whole[4:], whole[-8 - int.from_bytes(whole[-8:-4], "little") : -8]]


def main() -> None:
    makers = {"tar-header": archives, "tar-sidecar": sidecars, "parquet-thrift": footers_and_pages}
    for target, make in makers.items():
        for number, seed in enumerate(make()):
            write_file(Path(sys.argv[1], target, f"seed-{number}"), seed)


if __name__ == "__main__":
    main()
