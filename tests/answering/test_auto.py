import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lorakiln
from lorakiln import Engine
from lorakiln.answering import driver
from lorakiln.answering.engine import candidates
from lorakiln.answering.render import ABSTENTIONS
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.generator import Generator
from lorakiln.store.artefacts import Adapters
from tests.corpora import DOCUMENTS, write

QUESTION = "What is after Zuzu?"


@pytest.fixture(scope="module")
def view(plain_baked):
    """A store without a reader, where the base model reads."""
    return SnapshotView(plain_baked, precision="float32")


@pytest.fixture
def hits(view):
    return {row.document: view.catalog.hit(row.vector_id) for row in view.catalog.rows()}


@pytest.fixture
def jobs(monkeypatch):
    """Lists them. A tiny model can't read, so in its place a job with texts gets `jobs.read`."""

    class Jobs(list):
        read = "nonsense"

    jobs, answer = Jobs(), Generator.generate

    def noted(self, given, *more):
        jobs.extend(given)
        replies = zip(given, answer(self, given, *more), strict=True)
        return [replace(r, text=jobs.read) if j.texts and not r.overflow else r for j, r in replies]

    monkeypatch.setattr(Generator, "generate", noted)
    return jobs


def outcome(view, hits, question=QUESTION, relevance=1):
    (found,) = candidates(
        view, "auto", [Query(question, 3, "route", 8, hits=hits, relevance=relevance)]
    )
    return found, [(use.route, use.reason) for use in found.uses]


def test_a_baked_passage_answers_as_an_adapter_and_is_cited(baked, jobs):
    answer = Engine(baked, precision="float32").ask(QUESTION)
    assert (answer.mode, answer.answer, answer.supported) == ("auto", "keeps", True)
    assert [(s.route, s.reason, s.weight) for s in answer.sources] == [
        ("adapter", "baked", 1),
        *[("unused", "outranked", 0)] * 2,
    ]
    (citation,) = answer.citations
    assert (citation.document, citation.sentence) == ("bees.md", "Zuzu keeps fuzzy bumblebees.")
    assert [job.texts for job in jobs] == [()]


def test_unbaked_and_fast_changing_passages_go_in_as_text(plain_bake, corpus, store, jobs):
    plain_bake(corpus, store, {"source.never_bake": "bees.md"}, max_passages=0)
    engine, jobs.read = Engine(store), "nightly"
    lamps, bees = engine.ask("When does Mirela trim lamps?"), engine.ask(DOCUMENTS["bees.md"])
    assert (lamps.sources[0].route, lamps.sources[0].reason) == ("text", "unbaked")
    assert (bees.sources[0].route, bees.sources[0].reason) == ("text", "fast-changing")
    assert [job.texts for job in jobs] == [
        [DOCUMENTS["lamp.txt"]],
        [f"Buzzing\n{bees.sources[0].text}"],
    ]
    assert (lamps.supported, bees.supported, bees.abstained) == (True, False, False)


@pytest.mark.parametrize(
    ("recall", "way"), [(0, ("text", "failed-probes")), (1 / 3, ("adapter", "baked"))]
)
def test_an_adapter_must_pass_its_probes(view, hits, recall, way):
    assert outcome(view, [replace(hits["bees.md"], probe_recall=recall)])[1] == [way]


@pytest.mark.parametrize("fault", ["missing", "damaged", "infinite", "slow"])
def test_an_adapter_that_cannot_be_loaded_gives_way_to_its_text(
    baked, tmp_path, monkeypatch, fault
):
    engine = Engine(shutil.copytree(baked, tmp_path / "store"), precision="float32")
    path, read, late = (
        Path(engine.search(QUESTION).sources[0].adapter_uri),
        Adapters.read,
        threading.Event(),
    )

    def infinite(*given):
        adapter = read(*given)
        next(iter(adapter.factors.values())).a_ri[0, 0] = np.inf
        return adapter

    whole = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(driver, "ADAPTER_TIMEOUT", 0.1 if fault == "slow" else 30)
        {
            "missing": path.unlink,
            "damaged": lambda: path.write_bytes(whole[:-1]),
            "infinite": lambda: patch.setattr(Adapters, "read", infinite),
            "slow": lambda: patch.setattr(Adapters, "read", lambda *a: late.wait() and read(*a)),
        }[fault]()
        source = engine.ask(QUESTION, max_tokens=2).sources[0]
        path.write_bytes(whole)
        late.set()
    assert (source.route, source.reason, source.weight) == ("text", "unloadable", 0)
    assert engine.ask(QUESTION).answer == "keeps"


def test_a_busy_model_does_not_make_an_adapter_late(baked):
    view = SnapshotView(baked)
    cache, file = view.generator.adapters, view.catalog.hit(0).adapter
    assert (
        view.runtime.compute.run(lambda: cache.fetch([file], timeout=10))[file].result().scale == 2
    )


def test_an_erased_document_is_not_read_as_text_in_place_of_its_adapter(baked, tmp_path):
    engine = Engine(store := shutil.copytree(baked, tmp_path / "store"))
    assert engine.search(QUESTION).sources[0].document == "bees.md"
    lorakiln.erase("bees.md", store)
    answer = engine.ask(QUESTION, max_tokens=2)
    assert answer.snapshot == 2
    assert "bees.md" not in [source.document for source in answer.sources]


def test_an_unsupported_answer_is_tried_again_with_the_text(view, hits, jobs):
    text = "Zuzu tends wasps. Snow fell."
    edited = replace(hits["bees.md"], passage=replace(hits["bees.md"].passage, text=text))
    jobs.read = "tends"
    found, ways = outcome(view, [edited])
    assert (found.text, ways) == ("tends", [("both", "retried")])
    assert found.citations[0].sentence == "Zuzu tends wasps."
    assert [(job.texts, len(job.hits)) for job in jobs] == [
        ((), 1),
        (["Buzzing\nZuzu tends wasps."], 0),
    ]
    each = [reply.usage.prompt_tokens for reply in view.generator.generate([*jobs], 1)]
    assert found.usage.prompt_tokens == sum(each)

    jobs.read = "nonsense"
    found, _ = outcome(view, [edited])
    assert (found.text, found.citations, found.verdict) == ("nonsense", [], "unsupported")
    assert outcome(view, [edited], relevance=0.2)[0].verdict == "uncovered"


@pytest.mark.parametrize(("text_first", "answer"), [(True, "sings"), (False, "keeps")])
def test_of_an_adapter_and_a_text_the_better_hit_comes_first(view, hits, jobs, text_first, answer):
    news = replace(hits["lamp.txt"].passage, text="Zuzu sings.")
    both = [hits["bees.md"], replace(hits["lamp.txt"], passage=news, adapter=None)]
    jobs.read = "sings"
    found, ways = outcome(view, both[::-1] if text_first else both)
    assert (found.text.split()[0], found.citations[0].source) == (answer, 0)
    assert (found.disagreement, ways[0][0]) == (True, "text" if text_first else "adapter")


def test_a_text_that_does_not_fit_is_left_out(view, hits, jobs):
    short = replace(hits["lamp.txt"], adapter=None)
    long = replace(short, passage=replace(short.passage, text="long " * 3000, position=1))
    assert outcome(view, [short, long])[1] == [("text", "unbaked"), ("unused", "too-long")]
    assert outcome(view, [hits["bees.md"], long])[0].text == "keeps"
    assert "the prompt has" in outcome(view, [long])[0].overflow


def test_it_says_so_when_the_corpus_does_not_cover_a_question(bake, tmp_path, store, jobs):
    bake(write(tmp_path / "c", DOCUMENTS), store)
    answer = Engine(store).ask("4096 + 7775?")
    assert answer.answer == ABSTENTIONS["uncovered"]
    assert (answer.abstained, answer.supported) == (True, False)
    assert ({source.reason for source in answer.sources}, jobs) == ({"irrelevant"}, [])
    eager = Engine(store, config={"ask.min_relevance": 0})
    assert not eager.ask("4096 + 7775?", max_tokens=1).abstained
    assert eager.ask(QUESTION, documents=[]).abstained
