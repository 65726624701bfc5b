"""maturin, with the `shardfs` command in the wheel beside the module.

A mount starts its own binary again after a crash, so the command cannot be a Python script.
"""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin

DATA = Path("python/wheel-data")


def _build_command() -> str:
    # With the whole workspace, the dependencies have the features that maturin will ask for.
    build = ["cargo", "build", "--locked", "--release", "--workspace", "--bins"]
    output = subprocess.check_output([*build, "--message-format=json-render-diagnostics"])
    executables = (json.loads(line).get("executable") for line in output.splitlines())
    return str(next(filter(None, executables)))


@contextmanager
def _data_folder(command: str | None) -> Iterator[None]:
    try:
        (DATA / "scripts").mkdir(parents=True, exist_ok=True)
        if command:
            subprocess.run(["strip", "-o", DATA / "scripts/shardfs", command], check=True)
        yield
    finally:
        shutil.rmtree(DATA)


def build_wheel(*arguments: Any, **options: Any) -> str:
    with _data_folder(_build_command()):
        return str(maturin.build_wheel(*arguments, **options))


def build_editable(*arguments: Any, **options: Any) -> str:
    with _data_folder(_build_command()):
        return str(maturin.build_editable(*arguments, **options))


def build_sdist(*arguments: Any, **options: Any) -> str:
    with _data_folder(None):
        return str(maturin.build_sdist(*arguments, **options))
