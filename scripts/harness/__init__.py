"""What the tests, the demo and the benchmark share: loopback servers, mounts and data."""

import os
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target"))
# Cargo's profile: `dev` or `release`. scripts/setup.sh sets it.
PROFILE = os.environ.get("BUILD_PROFILE", "dev")
BUILD = TARGET / ("debug" if PROFILE == "dev" else PROFILE)
SHARDFS = BUILD / "shardfs"
