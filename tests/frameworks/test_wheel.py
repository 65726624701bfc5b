"""The wheel as users build and install it, under the pages of the manual that train."""

import subprocess
import sys

import pytest

from harness import PROFILE, PROJECT
from support import guides

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "-q"]
    offline = ["--no-deps", "--no-index"]
    # With the profile of the other tests, little is left to compile.
    build = ["--no-build-isolation", f"--config-settings=maturin.build-args=--profile={PROFILE}"]
    subprocess.run([*pip, "wheel", *offline, *build, "-w", folder, PROJECT], check=True)
    [wheel] = folder.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", folder / "site", wheel], check=True)
    return folder / "site"


@pytest.fixture
def with_wheel(installed, source, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed))
    monkeypatch.setenv("PATH", f"{installed}/bin:/usr/bin:/bin")


@pytest.mark.usefixtures("with_wheel")
def test_the_wheel_has_the_module_the_command_and_the_protocol(installed, tmp_path):
    script = (
        "import fsspec, shardfs; fsspec.get_filesystem_class('shardfs'); print(shardfs.__file__)"
    )
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert found == f"{installed}/shardfs/__init__.py\n"
    assert subprocess.check_output(["shardfs", "--version"]).startswith(b"shardfs ")


@pytest.mark.usefixtures("with_wheel")
@pytest.mark.parametrize("page", guides.pages(uses_torch=True), ids=lambda page: page.name)
def test_a_page_prints_what_it_shows(page, dataset):
    guides.follow(page, dataset)
