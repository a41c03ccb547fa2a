"""A store that any version wrote opens, whole, in this one."""

import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

import lorakiln
from lorakiln.objects.locate import locate
from lorakiln.schemas.snapshot import FORMAT_VERSION, vector_id
from lorakiln.store.index import Index
from lorakiln.store.store import Store
from tests.corpora import contents, manifest, texts, write
from tests.stores.write import CORPUS, MODELS


@pytest.fixture
def models():
    return MODELS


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
    pairs = opened.augmentations.read(rows["7"].augmentation_key).pairs
    assert "rows" in pairs[0].answer
    adapter = opened.adapters.read(rows["7"].adapter.file)
    assert (adapter.rank, adapter.factors["model.layers.0.mlp.up_proj"].b_or.shape) == (1, (16, 1))
    _, vectors = opened.parts.embeddings(opened.current().parts[0].embeddings)
    assert Index(opened, opened.current()).search(vectors[2][0], 1)[0][0] == vector_id(0, 2)


def test_it_answers_without_write_access(hub, store, monkeypatch):
    for writing in ("create", "delete"):
        monkeypatch.setattr(type(locate(store)), writing, lambda *_: pytest.fail("it wrote"))
    for retriever in ("dense", "bm25"):
        engine = lorakiln.Engine(store, config={"ask.retriever": retriever})
        source = engine.ask("Oskar rows down Hollow Brook?", mode="parametric").sources[0]
        assert (source.document, source.route) == ("7", "adapter")
    assert lorakiln.verify(store).problems == []


def test_its_parts_have_their_sums(store):
    sums = Store(store).current().parts[0].sums
    assert (sums.documents, sums.baked, sums.failed, sums.waiting) == (5, 3, 1, 0)


def test_a_new_commit_has_the_new_format_and_leaves_the_older_records_alone(store):
    before = {file: file.read_bytes() for file in store.glob("snapshots/*")}
    lorakiln.rollback(store, 3)
    (new,) = set(store.glob("snapshots/*")) - before.keys()
    assert json.loads(new.read_text())["format_version"] == FORMAT_VERSION
    assert {file: file.read_bytes() for file in before} == before


def test_it_takes_a_bake_and_goes_back_and_forth(hub, stages_run, endpoint, store, tmp_path):
    corpus = write(tmp_path / "corpus", CORPUS | {"new.txt": "Henrik carves wooden spoons."})
    report = lorakiln.bake(corpus, store, {"augment.endpoint": endpoint.url}, changed=["new.txt"])
    assert (report.documents.removed, report.passages.trained, report.passages.reused) == (0, 1, 3)
    assert Store(store).current().parts[0].keywords.uri.startswith("keywords/")
    lorakiln.erase("bees.md", store)
    for number, documents in ((6, 4), (report.snapshot, 5)):
        lorakiln.rollback(store, number)
        assert (len(texts(store)), lorakiln.verify(store).problems) == (documents, [])
    lorakiln.gc(store, 2)
    lorakiln.rollback(store, report.snapshot + 2)
    assert (lorakiln.verify(store).problems, "Zuzu" in contents(store)) == ([], False)


def test_a_damaged_manifest_is_found_and_repaired(hub, stages_run, endpoint, store, tmp_path):
    (store / Store(store).current().parts[0].manifest.uri).write_text("rot")
    assert "manifests/" in lorakiln.verify(store).problems[0]
    endpoint.script = lambda prompt: (400, {}) if "Poison" in prompt else "OK"
    corpus = write(tmp_path / "corpus", CORPUS)
    report = lorakiln.bake(corpus, store, {"augment.endpoint": endpoint.url})
    assert (report.passages.trained, report.passages.reused) == (0, 3)
    assert (Store(store).current().documents, lorakiln.verify(store).problems) == (5, [])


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
