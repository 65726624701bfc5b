"""What the tests, the demo and the benchmark share: loopback servers, mounts and data."""

import os
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")) / "release"
SHARDFS = RELEASE / "shardfs"
