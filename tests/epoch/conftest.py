from contextlib import ExitStack

import pytest

from support.dataset import Dataset
from support.large_series import WRITERS, LargeSeries


@pytest.fixture(scope="session")
def large_series(shared_server, tmp_path_factory):
    """Gives the series of a name in `WRITERS`, which is written, uploaded and indexed only once."""
    stored = {}

    def get(name):
        if name not in stored:
            dataset = Dataset(tmp_path_factory.mktemp("series"), shared_server, ExitStack())
            stored[name] = LargeSeries(dataset, *WRITERS[name](dataset.folder))
        return stored[name]

    return get
