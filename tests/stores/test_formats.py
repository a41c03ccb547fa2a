"""A store that any version wrote opens, whole, in this one."""

import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

import lorakiln
from lorakiln.schemas.snapshot import FORMAT_VERSION, vector_id
from lorakiln.store.index import Index
from lorakiln.store.store import Store
from tests.corpora import contents, manifest, texts, write
from tests.stores.write import CORPUS


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def store(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "store")


def test_all_of_it_can_be_read(store):
    assert lorakiln.verify(store).problems == []
    opened, rows = Store(store), {row.document: row for row in manifest(store)}
    assert {id: row.state for id, row in rows.items()} == {
        "7": "baked",
        "bees.md": "baked",
        "lamp.txt": "baked",
        "news/today.txt": "unbaked",
        "poison.txt": "failed",
    }
    assert texts(store)["lamp.txt"] == CORPUS["lamp.txt"]
    assert opened.augmentations.read(rows["7"].augmentation_key).pairs[0].answer == "rows"
    adapter = opened.adapters.read(rows["7"].adapter.file)
    assert (adapter.rank, adapter.factors["model.layers.0.mlp.up_proj"].b_or.shape) == (1, (16, 1))
    _, vectors = opened.parts.embeddings(opened.current().parts[0].embeddings)
    assert Index(opened, opened.current()).search(vectors[2], 1)[0][0] == vector_id(0, 2)


def test_its_sources_need_no_work_and_no_model(store, tmp_path):
    report = lorakiln.bake(write(tmp_path / "corpus", CORPUS), store)
    assert (report.plan.up_to_date, report.snapshot, report.passages.reused) == (True, 6, 3)


def test_it_can_be_rolled_back_erased_from_and_collected(store):
    lorakiln.rollback(store, 3)
    assert texts(store)["lamp.txt"] == "Mirela trims lamps nightly."
    lorakiln.erase("bees.md", store)
    lorakiln.gc(store, 1)
    assert not any(gone in contents(store) for gone in ("Zuzu", "Quillon", "paints"))
    assert lorakiln.verify(store).problems == []


def edited(store, path, value):
    record = json.loads((file := max(store.glob("snapshots/*"))).read_text())
    *sections, key = path
    reduce(getitem, sections, record)[key] = value
    file.write_text(json.dumps(record))


@pytest.mark.parametrize(
    "path", [("recipe", "train", "later"), ("recipe", "pairs"), ("future",), ("parts", 0, "x")]
)
def test_a_key_from_a_newer_version_asks_for_an_upgrade_and_is_no_damage(baked, tmp_path, path):
    edited(store := shutil.copytree(baked, tmp_path / "store"), path, "new")
    for command in (lorakiln.Engine, lambda store: lorakiln.rollback(store, 1)):
        with pytest.raises(lorakiln.StoreError, match=rf"{path[-1]}, .* upgrade lorakiln"):
            command(store)
    edited(store, ("recipe", "train", "rank"), -1)
    with pytest.raises(lorakiln.StoreError, match="damaged"):
        lorakiln.Engine(store)
