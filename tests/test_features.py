"""A dependency with other features is compiled again, and so is all that depends on it."""

import subprocess

import pytest

from harness import PROJECT


def compiled(*selection):
    """Each crate that cargo would compile, with its version and features."""
    command = ["cargo", "tree", "--locked", "--prefix", "none", "--format", "{p} {f}", *selection]
    lines = subprocess.check_output(command, cwd=PROJECT, text=True).splitlines()
    return {line.removesuffix(" (*)") for line in lines if line}


@pytest.mark.parametrize("package", ["shardfs", "shardfs-python"])
def test_a_package_by_itself_has_the_features_that_the_tests_build(package):
    alone = compiled("--package", package, "--edges", "normal,build")
    for_tests = compiled("--workspace", "--edges", "normal,build,dev")
    assert any(crate.startswith("tokio ") for crate in alone)
    assert alone - for_tests == set()
