"""Each release's public interface is still there.

To pin a release, run this test in its checkout with LORAKILN_TEST_PIN=COMMIT.
"""

import os
import shutil
from pathlib import Path

from tests.releases.interface import interface
from tests.serving.http.conftest import served

HERE = Path(__file__).parent


def test_names_signatures_flags_presets_fields_and_routes_of_releases_remain(baked, tmp_path):
    store = shutil.copytree(baked, tmp_path / "store")
    with served(store) as server:
        today = interface(store, server.url)
    if commit := os.environ.get("LORAKILN_TEST_PIN"):
        (HERE / f"{commit}.txt").write_text("\n".join(sorted(today)) + "\n")
    released = {line for path in HERE.glob("*.txt") for line in path.read_text().splitlines()}
    assert len(released) > 500
    assert sorted(released - today) == []
