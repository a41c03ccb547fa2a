import shutil

import pytest


@pytest.fixture
def copied(baked, store):
    """A copy of `baked`, which the test may change."""
    return shutil.copytree(baked, store)
