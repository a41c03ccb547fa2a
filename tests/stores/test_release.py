"""The stores of release 6db8d4d open whole, and take every command."""

import shutil
from dataclasses import astuple
from pathlib import Path

import pytest

import lorakiln
from lorakiln.schemas.keys import Keys, second_key
from lorakiln.schemas.records import Pair
from lorakiln.schemas.snapshot import tombstone_id
from lorakiln.store.store import Store
from tests.corpora import contents, manifest, names, texts, write
from tests.stores.write_6db8d4d import CORPUS, GUIDE, LONE_PAIR, PAIRS, RECIPES

KEPT = Path(__file__).with_name("6db8d4d")
DOCUMENTS = {"lamp.txt", "bees.md", "ferry.txt", "7"}


@pytest.fixture
def models():
    return KEPT / "models"


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Copies a kept folder to a working folder that has the sources."""
    monkeypatch.chdir(write(tmp_path, {"pairs.csv": PAIRS}))

    def copy(name):
        write(tmp_path / "docs", CORPUS | GUIDE if name == "document" else CORPUS)
        return shutil.copytree(KEPT / name, tmp_path / name)

    return copy


@pytest.fixture(params=RECIPES)
def store(request, copy):
    return copy(request.param)


@pytest.fixture
def refresh(hub, stages_run, endpoint):
    return lambda store, **options: lorakiln.bake(
        "docs", store, {"augment.endpoint": endpoint.url}, **options
    )


def row_of(store, document):
    return next(row for row in manifest(store) if row.document == document)


def is_healed(store, document):
    snapshot, row = Store(store).current(), row_of(store, document)
    first = Keys(snapshot.recipe, snapshot.fingerprints).augmentation(row.text_key)
    return row.augmentation_key == second_key(first)


def test_it_is_sound_and_reading_it_writes_nothing(store):
    assert lorakiln.verify(store).problems == []
    opened = Store(store)
    history = opened.snapshots.history(opened.current())
    assert [each.number for each in history] == [*range(1, opened.current().number + 1)]
    assert texts(store).keys() - {LONE_PAIR, *GUIDE} == DOCUMENTS
    assert texts(store)["lamp.txt"] == CORPUS["lamp.txt"]
    assert {row.state for row in manifest(store)} == {"baked"}
    assert row_of(store, "bees.md").metadata == (("team", "garden"),)
    assert [each.id for each in opened.tombstones()] == [tombstone_id("secret.txt")]
    runs = list(opened.runs.read(opened.runs.names()))
    assert [(run.error, run.committed) for run in runs] == [(None, True)] * 2
    assert names(store) == names(KEPT / store.name)


def test_own_pairs_have_their_kind_and_no_mark():
    opened = Store(KEPT / "default")
    passages = opened.parts.passages(opened.current().parts[0].passages)
    assert {(p.document, p.title, p.text) for p in passages if p.kind == "pair"} == {
        ("bees.md", "Who tends the hives?", "Zuzu does."),
        (LONE_PAIR, "When is market day?", "On Fridays."),
    }
    own = opened.augmentations.read(row_of(KEPT / "default", LONE_PAIR).augmentation_key)
    assert (own.kind, own.title) == ("pair", "When is market day?")
    assert Pair("When is market day?", "On Fridays.") in own.pairs


def test_corrections_the_encoder_and_the_recipe_are_as_they_were_written():
    opened = Store(KEPT / "default")
    snapshot = opened.current()
    corrections = lorakiln.list_corrections(KEPT / "default")
    assert [(each.question, each.answer, each.document) for each in corrections] == [
        ("Who rows the ferry?", "Ida", "ferry.txt"),
        ("What is the toll?", "Two crowns", None),
    ]
    stored = opened.corrections.read(snapshot.corrections)
    assert all(opened.adapters.read(each.adapter).factors for each in stored)
    assert tombstone_id("lamp.txt") in opened.encoders.learned(snapshot.query_encoder)
    assert opened.encoders.read(snapshot.query_encoder).factors
    assert snapshot.recipe.train.recites
    assert snapshot.recipe.ask.reader == "deepset/tinyroberta-squad2"


def test_wider_adapters_and_the_warm_up_are_as_they_were_written():
    rows = manifest(KEPT / "document")
    assert (len(rows), len({row.adapter for row in rows})) == (9, 6)
    assert len({row.adapter for row in manifest(KEPT / "corpus")}) == 1
    opened = Store(KEPT / "document")
    assert (warmup := opened.current().warmup) == opened.warmups.latest()
    assert [*map(astuple, opened.warmups.examples(warmup.examples))] == [("Who rows?", "Oskar", [])]
    assert opened.adapters.read(warmup.file).rank == 1


def test_its_refresh_trains_nothing_and_needs_no_model(store, stages_run):
    report = lorakiln.bake("docs", store)
    assert (report.plan.up_to_date, report.committed, stages_run) == (True, False, [])
    assert report.passages.reused == report.passages.total == len(manifest(store))


@pytest.mark.parametrize("name", ["default", "corpus"])
def test_a_healed_passage_keeps_its_second_key(copy, refresh, name):
    store = copy(name)
    assert is_healed(store, "ferry.txt")
    before = row_of(store, "ferry.txt").adapter
    Path("docs/ferry.txt").rename("docs/boat.txt")
    assert refresh(store, retry_failed=True).passages.trained == 0
    assert is_healed(store, "boat.txt")
    assert row_of(store, "boat.txt").adapter == before


def test_a_passage_that_was_stored_from_empty_replies_is_healed_on_request(copy, refresh):
    store = copy("document")
    assert refresh(store).passages.trained == 0
    assert refresh(store, retry_failed=True).passages.trained == 1
    assert is_healed(store, "ferry.txt")
    assert row_of(store, "ferry.txt").adapter.fit.pairs > 0


def test_its_map_of_sources_names_those_of_the_last_bake():
    sources = Store(KEPT / "corpus").sources.read()
    assert sources.given == [sources.rest] != [""]


def test_a_deletion_from_its_moved_source_is_no_loss(copy, refresh):
    store = copy("document")
    Path("docs/lamp.txt").unlink()
    report = refresh(store)
    assert (report.documents.removed, report.passages.trained) == (1, 0)


def test_the_question_log_is_read_and_purged(copy):
    store, log = copy("default"), copy("question-log")
    assert lorakiln.questions(store, log).questions == 3
    assert lorakiln.erase("lamp.txt", store, question_log=log).log_rows == 2
    assert "Who paints lamps?" not in contents(log)
    assert "Market day?" in contents(log)


def test_own_pairs_and_corrections_answer(hub, copy):
    engine = lorakiln.Engine(copy("default"))
    assert engine.ask("Who rows the ferry?").answer == "Ida"
    answer = engine.ask("When is market day?")
    assert (answer.answer, answer.sources[0].kind) == ("On Fridays.", "pair")


@pytest.mark.parametrize("is_baked_again", [False, True], ids=["as it is", "after a bake"])
def test_it_takes_every_command(store, refresh, is_baked_again):
    if is_baked_again:
        write(Path("docs"), {"new.txt": "Henrik carves wooden spoons."})
        report = refresh(store, changed=["new.txt"])
        assert report.passages.trained == (5 if store.name == "corpus" else 1)
    answer = lorakiln.Engine(store).ask("Tamsin mends old nets?", mode="parametric")
    assert (answer.sources[0].document, answer.sources[0].route) == ("7", "adapter")
    lorakiln.correct("Who mends nets?", "Nobody", store)
    assert lorakiln.Engine(store).ask("Who mends nets?").answer == "Nobody"

    lorakiln.rollback(store, 1)
    assert texts(store)["lamp.txt"] == "Mirela trims lamps nightly."
    lorakiln.erase("bees.md", store, leave=["warm-up"])
    lorakiln.gc(store, 1)
    assert not any(gone in contents(store) for gone in ("Zuzu", "Quillon", "paints", "Henrik"))
    assert lorakiln.verify(store).problems == []


def test_its_vectors_stay_until_windows_are_asked_for_which_trains_nothing(copy, hub, stages_run):
    store = copy("default")
    before = Store(store).current()
    assert not before.recipe.embed.windows
    report = lorakiln.bake("docs", store, {"embed.windows": True})
    after = Store(store).current()
    assert report.passages.reused == report.passages.total
    assert after.parts[0].embeddings != before.parts[0].embeddings
    assert (after.parts[0].manifest, after.query_encoder) == (
        before.parts[0].manifest,
        before.query_encoder,
    )
    assert lorakiln.verify(store).problems == []
