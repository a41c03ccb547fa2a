import shutil

import pytest


@pytest.fixture
def baked(baked, tmp_path_factory):
    """A copy, since a store remembers the logs that it is given."""
    return shutil.copytree(baked, tmp_path_factory.mktemp("logged") / "store")
