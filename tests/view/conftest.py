import pytest

from support import views


@pytest.fixture
def delivery(dataset):
    """A dataset with tars, their table of metadata, and a pack."""
    views.write_media(dataset.folder)
    views.write_metadata(dataset.folder)
    return dataset
