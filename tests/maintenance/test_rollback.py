"""A rollback keeps later corrections, and says what it brings back."""

import json

import pytest

import lorakiln
from lorakiln.cli.main import run
from lorakiln.store.store import Store
from tests import tiny
from tests.corpora import DOCUMENTS, contents, write


@pytest.fixture
def index(bake, corpus, store, monkeypatch):
    bake(corpus, store, max_passages=0)
    return lambda *settings: bake(corpus, store, *settings, max_passages=0, allow_retrain=True)


def answers(store):
    return [each.answer for each in lorakiln.list_corrections(store)]


def test_later_corrections_outlive_a_rollback_and_gc_unless_asked(index, corpus, store, capsys):
    write(corpus, {"bees.md": "Zuzu sells honey."})
    index()
    (made,) = lorakiln.correct("Who trims?", "Ida", store).corrections
    command = ["rollback", "--store", str(store), "--to"]
    assert run([*command, "1"]) == 0
    assert made.id in capsys.readouterr().out
    assert not lorakiln.rollback(store, 1).committed
    assert run([*command, "1", "--drop-corrections", "--json"]) == 0
    dropped = json.loads(capsys.readouterr().out)["dropped_corrections"]
    assert (dropped, answers(store)) == ([made.id], [])
    assert lorakiln.rollback(store, 3).returned_corrections == [made.id]
    lorakiln.rollback(store, 1)
    lorakiln.gc(store, 1)
    assert (answers(store), lorakiln.verify(store).problems) == (["Ida"], [])


def test_a_replaced_correction_stays_replaced(index, store):
    before = lorakiln.correct("Who trims the lamp?", "Ida", store, document="lamp.txt").snapshot
    lorakiln.correct("who trims the lamp", "Oskar", store, replace=True)
    lorakiln.rollback(store, before)
    assert answers(store) == ["Oskar"]


def test_a_kept_correction_fits_the_earlier_names_and_model(index, corpus, store, tmp_path):
    (corpus / "lamp.txt").rename(corpus / "light.txt")
    base = tiny.save(tiny.causal_model(), tmp_path / "base")
    settings = json.loads((base / "config.json").read_text()) | {"rms_norm_eps": 1e-4}
    (base / "config.json").write_text(json.dumps(settings))
    index({"base.model": str(base)})
    lorakiln.correct("Who trims?", "Ida", store, document="light.txt")
    lorakiln.rollback(store, 1)
    (kept,) = Store(store).corrections.read(Store(store).current().corrections)
    assert (kept.document, kept.adapter) == ("lamp.txt", None)
    assert lorakiln.list_corrections(store)[0].stale is None
    lorakiln.erase("lamp.txt", store)
    assert "Who trims" not in contents(store)


def test_a_label_or_a_document_that_comes_back_is_named(index, corpus, store, capsys):
    def page(access):
        return f"---\naccess: {access}\n---\nPay is secret."

    write(corpus, {"pay.md": page("all"), "old.md": page("all") + " Very."})
    public = index().snapshot
    (corpus / "old.md").unlink()
    (corpus / "lamp.txt").unlink()
    write(corpus, {"pay.md": page("hr"), "light.txt": DOCUMENTS["lamp.txt"]})
    private = index().snapshot
    assert run(["rollback", "--store", str(store), "--to", str(public)]) == 0
    said = capsys.readouterr().out
    assert "pay.md: access hr -> all" in said
    assert "removed documents: old.md." in said
    assert run(["rollback", "--store", str(store), "--to", str(private), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["relabelled"] == [
        {"document": "pay.md", "before": {"access": ["all"]}, "after": {"access": ["hr"]}}
    ]
