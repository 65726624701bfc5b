"""The guides that need no PyTorch. `tests/frameworks` runs the others."""

import pytest

from support import guides


@pytest.mark.parametrize("page", guides.pages(uses_torch=False), ids=lambda page: page.name)
def test_a_guide_prints_what_it_shows(page, dataset, source):
    guides.follow(page, dataset)
