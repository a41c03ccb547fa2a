import shutil

import pytest

from lorakiln.schemas.config import FITTED
from lorakiln.schemas.settings import resolve
from tests.stores.write import REVISION


@pytest.fixture
def hub(models, config, tmp_path, monkeypatch):
    """An offline cache with the models that the stores name. Tiny ones stand in for the readers."""
    folders = {(f"example/{role}", REVISION): models / role for role in ("base", "embed")}
    ask = resolve("laptop-2", None, None).ask
    for role in ("reader", "segment_ranker", "second_reader", "entailment_judge"):
        name = getattr(ask, role)
        folders[name, FITTED[name]] = config[f"ask.{role}"]
    for (name, revision), folder in folders.items():
        place = f"hub/models--{name.replace('/', '--')}/snapshots/{revision}"
        shutil.copytree(folder, tmp_path / place)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
