"""Each release's public interface is still there.

To pin a release, run this test in its checkout with LORAKILN_TEST_PIN=COMMIT.
"""

import os
import shutil
from pathlib import Path

from lorakiln.schemas.settings import resolve
from tests.releases.interface import interface
from tests.server.conftest import served

HERE = Path(__file__).parent
NOW_THE_STORES = {
    "flag ask --max-tokens (False, None, False, None)",
    "flag eval --max-tokens (False, None, False, None)",
    "parameter Engine.ask 5 max_tokens None",
    "parameter evaluate keyword max_tokens None",
}
"""These defaults were 64. They are `ask.max_tokens`, which is 64 in every released recipe."""


def test_names_signatures_flags_presets_fields_and_routes_of_releases_remain(baked, tmp_path):
    store = shutil.copytree(baked, tmp_path / "store")
    with served(store) as server:
        today = interface(store, server.url)
    if commit := os.environ.get("LORAKILN_TEST_PIN"):
        (HERE / f"{commit}.txt").write_text("\n".join(sorted(today)) + "\n")
    assert today >= NOW_THE_STORES
    assert {resolve(name, None, None).ask.max_tokens for name in ("laptop", "gpu", "paper")} == {64}
    today |= {line.replace("None", "64", 1) for line in NOW_THE_STORES}
    released = {line for path in HERE.glob("*.txt") for line in path.read_text().splitlines()}
    assert len(released) > 500
    assert sorted(released - today) == []
