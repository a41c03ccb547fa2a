"""Baking sources and tables that have the same ids, or none."""

from dataclasses import astuple

import lorakiln
from tests.corpora import DOCUMENTS, manifest, texts, write

LAMPS, FERRY = DOCUMENTS["lamp.txt"], DOCUMENTS["boats/ferry.txt"]
EDITED = LAMPS.replace("nightly", "daily")


def test_a_second_source_leaves_the_first_its_ids(bake, tmp_path, store):
    write(tmp_path, {"it/index.md": LAMPS, "hr/index.md": FERRY})
    sources = [tmp_path / "hr", tmp_path / "it"]
    bake(tmp_path / "it", store)
    write(tmp_path, {"it/index.md": EDITED})
    bake(sources, store, {"source.never_bake": "@hr/"})
    assert texts(store) == {"index.md": EDITED, "@hr/index.md": FERRY}
    assert [row.document for row in manifest(store) if row.adapter] == ["index.md"]
    found = lorakiln.Engine(store).search(LAMPS, documents="@hr/*").sources
    assert [source.text for source in found] == [FERRY]
    assert not bake(sources[::-1], store).committed

    lorakiln.erase("index.md", store)
    write(tmp_path, {"it/index.md": "Wholly new."})
    assert not bake(sources, store).committed
    lorakiln.erase("index.md", store, undo=True)
    bake(sources, store, max_passages=0)
    assert texts(store) == {"@it/index.md": "Wholly new.", "@hr/index.md": FERRY}


def test_a_list_of_changes_finds_qualified_ids_in_any_part(bake, tmp_path, store, monkeypatch):
    monkeypatch.setattr("lorakiln.pipelines.planning.layout.PART_PASSAGES", 1)
    files = {f"{team}/{n}.md": f"Page {n} of {team}." for team in ("hr", "it") for n in range(6)}
    sources = [write(tmp_path, files) / "hr", tmp_path / "it"]

    def refresh(changed):
        return astuple(bake(sources, store, changed=changed, max_passages=0).documents)[:3]

    refresh(None)
    for name in ("hr/0.md", "it/0.md", "it/1.md"):
        (tmp_path / name).unlink()
    write(tmp_path, {"hr/2.md": "Edited.", "hr/9.md": "New.", "it/9.md": "New too."})
    assert refresh(["0.md", tmp_path / "it/1.md", "@hr/2.md", "9.md"]) == (2, 1, 3)
    assert not bake(sources, store, max_passages=0).committed


def test_inserting_a_row_without_an_id_trains_only_that_row(bake, tmp_path, store):
    corpus = write(tmp_path / "c", {"t.csv": f"text\n{LAMPS}"})
    bake(corpus, store)
    report = bake(write(corpus, {"t.csv": f"text\n{FERRY}\n{LAMPS}\n{LAMPS}"}), store)
    assert (astuple(report.documents), report.passages.trained) == ((1, 0, 0, 1, 0), 1)
