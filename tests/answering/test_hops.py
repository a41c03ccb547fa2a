"""Answers that take two passages, and passages that disagree, with the pretrained reader."""

from dataclasses import replace

import pytest

import lorakiln
from lorakiln import Engine
from lorakiln.answering.disagreement import differ
from lorakiln.answering.request import Query
from lorakiln.queries.nesting import nestings
from lorakiln.text.english import stems
from tests.corpora import write
from tests.in_process import stages_in_process

BORN = "Where was the director of Salt Orchard born?"
DOCUMENTS = {
    "film.md": "# Salt Orchard\n\nSalt Orchard is a film directed by Petra Volan in Oslo.",
    "petra.md": "# Petra Volan\n\nPetra Volan was born in Askerholm. Her husband is Ivo Brandt.",
    "ivo.md": "# Ivo Brandt\n\nIvo Brandt is a chemist, who was born in Dunvarra.",
    "old.md": "# Alder Bridge\n\nThe Alder Bridge opened in 1904. It crosses the Teme.",
    "new.md": "# Bridges\n\nIn 1911 the Alder Bridge was opened. That bridge crosses the Teme.",
    "other.md": "# Birch Bridge\n\nThe Birch Bridge opened in 1950.",
}


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hops")
    with stages_in_process():
        corpus, settings = write(folder / "corpus", DOCUMENTS), {"ask.second_reader": None}
        lorakiln.bake(corpus, folder / "store", settings, max_passages=0)
    return folder / "store"


@pytest.fixture(scope="module")
def engine(indexed):
    return Engine(indexed)


@pytest.mark.parametrize("mode", ["auto", "iterative"])
def test_a_bridge_answers_in_two_hops_and_cites_both(engine, mode):
    found = engine.ask(BORN, mode)
    assert [(hop.query, hop.answer) for hop in found.hops] == [
        ("Who is the director of Salt Orchard?", "Petra Volan"),
        ("Where was Petra Volan born?", "Askerholm"),
    ]
    assert (found.answer, [c.document for c in found.citations]) == (
        "Askerholm",
        ["film.md", "petra.md"],
    )
    for hop, each in zip(found.hops, found.citations, strict=True):
        assert hop.sources == [each.source]
        assert found.sources[each.source].text[each.start : each.end] == each.sentence


def test_hops_are_bounded_and_each_obeys_the_filter(engine, indexed):
    three = "Where was the husband of the director of Salt Orchard born?"
    assert engine.ask(three).answer == "Dunvarra"
    assert len(Engine(indexed, config={"ask.max_hops": 2}).ask(three).hops) == 2
    found = engine.ask(BORN, documents=["film.md", "ivo.md"])
    assert (found.hops, {s.document for s in found.sources}) == ([], {"film.md", "ivo.md"})
    assert engine.ask("Who is the director of Salt Orchard?").hops == []
    history = [{"role": "system", "content": "Answer in full sentences."}]
    assert engine.ask(BORN, history=history).answer == "Petra Volan was born in Askerholm."


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("84 metres", "131 metres", True),
        ("Petra Lind", "Ivo Lind", True),
        ("about 84 metres", "84 m deep", False),
        ("six", "6", False),
        ("Lind", "Petra Lind", False),
    ],
)
def test_answers_differ(one, other, expected):
    assert differ(stems(one), stems(other)) == expected


def test_a_place_is_never_a_date(engine):
    hit, text = engine.view.catalog.hit(0), "Ivo Brandt (born 12 December 1957) is a chemist."
    hits = [replace(hit, passage=replace(hit.passage, title="", text=text))]

    def confidence(question):
        (found,) = engine.view.extractive.read([Query(question, 1, "route", 8, hits=hits)], list)
        return found.confidence

    assert confidence("Where was Ivo Brandt born?") < 0.6 < confidence("When was Ivo Brandt born?")


def test_auto_says_when_two_passages_disagree_and_only_then(engine):
    found = engine.ask("When was the Alder Bridge opened?")
    assert (found.disagreement, found.confidence) == (True, 0.5)
    assert all(each in found.answer for each in ("disagree", "1904 (old.md)", "1911 (new.md)"))
    assert {each.document for each in found.citations} == {"old.md", "new.md"}
    for question in (
        "Which river does the Alder Bridge cross?",
        "When was the Birch Bridge opened?",
    ):
        assert not engine.ask(question).disagreement
    assert engine.ask("When was the Alder Bridge opened?", documents="old.md").answer == "1904"


@pytest.mark.parametrize(
    ("question", "inner", "outer"),
    [
        ("When did Ada Lind's father die?", "Who is Ada Lind's father?", "When did X die?"),
        (
            "Where does the skipper of the ferry live?",
            "Who is the skipper of the ferry?",
            "Where does X live?",
        ),
        (
            "Where was the man who mends nets born?",
            "Who is the man who mends nets?",
            "Where was X born?",
        ),
        (
            "Who owns the firm that built the ferry?",
            "What is the firm that built the ferry?",
            "Who owns X?",
        ),
        ("Who is the father of Ada Lind?", None, None),
        ("What is the name of the man who mends nets?", None, None),
        ("When was the number of boats halved?", None, None),
    ],
)
def test_nested_phrases(question, inner, outer):
    found = [(each.question, each.resolved("X")) for each in nestings(question)]
    assert found == ([(inner, outer)] if inner else [])
