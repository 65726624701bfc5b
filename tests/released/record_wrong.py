"""Records what commit 2698e23 stored of data that it read wrongly, for test_corrected.py.

PYTHONPATH=scripts:tests python tests/released/record_wrong.py CHECKOUT tests/released/v2-wrong
"""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from support import corrected
from support.released import files_in, journal_files, pack, read_cache, serving, use_release

SAVE_STATES = """
import json, sys, shardfs
source = shardfs.open(sys.argv[1])
print(json.dumps({name: source.dataset(name).epoch(7).state_dict() for name in sys.argv[2:]}))
"""


def read_all(folder):
    for path in folder.iterdir():
        if path.name in ["streamed", "resharded"]:
            read_all(path / "7")
        elif path.is_dir():
            read_all(path)
        else:
            with suppress(OSError):
                path.read_bytes()


def record(home, into):
    corrected.write_source(source := Path(tempfile.mkdtemp(dir=home)))
    objects = files_in(source)
    with serving(home, objects, [], corrected.VIEWS, corrected.KEY_FILES) as dataset:
        mount = dataset.mount()
        for tree in ["samples", "columns", "datasets"]:
            read_all(mount / tree)
        journal = {str(nth): file.read_bytes() for nth, file in enumerate(journal_files(mount))}
        mount.unmount()
        cache = read_cache(home)
        assert dataset.run("index").returncode == 0
        command = [sys.executable, "-c", SAVE_STATES, dataset.url, *corrected.DATASETS]
        states = subprocess.check_output(command, env=dataset.environment(), timeout=100)
        into.mkdir()
        pack(into / "indexes.tar.xz", dataset.stored_indexes())
    pack(into / "source.tar.xz", objects)
    pack(into / "cache.tar.xz", cache)
    pack(into / "journal.tar.xz", journal)
    (into / "states.json").write_text(json.dumps(json.loads(states), indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        record(Path(home), use_release(__doc__))
