"""Retrieving again: the bridge with the pretrained reader, and the triggers with tiny adapters."""

import math

import pytest
import torch

import lorakiln
from lorakiln import Engine
from lorakiln.answering.hops.disagreement import differ
from lorakiln.answering.readers.extractor import Text
from lorakiln.answering.readers.models import load_reader
from lorakiln.experiments import triggers
from lorakiln.experiments.tracing import TracedWord
from lorakiln.experiments.triggers import Cut, dragin, flare
from lorakiln.models.chat import Chat
from lorakiln.queries.nesting import nestings
from lorakiln.text.english import stems
from tests import tiny
from tests.corpora import QUESTIONS, write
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
    texts = [Text("", "Ivo Brandt (born 12 December 1957) is a chemist.")]
    extract = load_reader(engine.view.settings, engine.view.runtime).extractor.extract
    assert extract("Where was Ivo Brandt born?", texts).confidence < 0.6
    assert extract("When was Ivo Brandt born?", texts).confidence > 0.6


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
    assert found == [(inner, outer)] * bool(inner)


def test_flare_drops_the_unsure_sentence_and_searches_by_its_sure_words():
    said = zip(["It", "sails.", "Ivo", "built", "Tern."], (1, 0.9, 0.1, 0.9, 0.5), strict=True)
    words = [TracedWord(text, math.log(p), 0, 0, []) for text, p in said]
    assert flare("Who?", words, 0) == Cut(2, "Who? built Tern.", 3)
    assert flare("Who?", words, 3) is None


def test_dragin_cuts_at_an_uncertain_attended_content_word(monkeypatch):
    monkeypatch.setattr(triggers, "DRAGIN_WORDS", 2)
    context = [("boat", 0.2), ("the", 0.5), ("red", 0.1), ("Tern", 0.3)]
    said = [("the", 5, 0.5), ("sure", 0, 0.5), ("ignored", 5, 0), ("Ivo", 5, 0.5)]
    words = [TracedWord(text, 0, entropy, attended, context) for text, entropy, attended in said]
    assert dragin("Who?", words, 0) == Cut(3, "boat Tern", 4)
    assert dragin("Who?", words, 4) is None


def test_a_trace_has_the_logprobs_entropy_and_attention_of_plain_peft(baked):
    view, chat = Engine(baked, precision="float32").view, Chat(tiny.tokenizer())
    file = view.catalog.document("bees.md")[0].adapter.file
    first, _ = view.generator.trace("What comes", "lamp keeper", {file: 1})
    prompt, word = chat.prompt("What comes"), chat.reply("lamp")
    tokens = torch.tensor([*prompt, *chat.reply("lamp keeper"), chat.end_of_turn])
    model = tiny.with_peft(tiny.causal_model(), view.store.adapters.read(file))
    with torch.no_grad():
        output = model(tokens[None], output_attentions=True)
    start, end = len(prompt), len(prompt) + len(word)
    choices = torch.distributions.Categorical(logits=output.logits[0, start - 1 : end - 1])
    attention = output.attentions[-1][0].mean(0)
    assert first.logprob == pytest.approx(choices.log_prob(tokens[start:end]).min().item(), 0.01)
    assert first.entropy == pytest.approx(choices.entropy().max().item(), 0.01)
    assert first.attended == pytest.approx(attention[end:, start:end].max().item(), 0.01)
    assert [text for text, _ in first.attends_to] == ["What", "comes"]


def test_a_trigger_changes_the_adapter_and_is_bounded(baked, monkeypatch):
    (question, answer, _), asked = QUESTIONS[0], []
    engine = Engine(baked, config={"ask.trigger": "flare"})
    assert engine.ask(question, "iterative").answer == answer

    def trigger(question, words, settled):
        asked.append(" ".join(word.text for word in words))
        return Cut(1, "Oskar rows quickly down Hollow Brook.", 0)

    monkeypatch.setitem(triggers.TRIGGERS, "flare", trigger)
    monkeypatch.setattr(triggers, "_first_words", lambda text, count: answer)
    found = engine.ask(question, "iterative", max_tokens=12)
    assert (asked[0], len(asked)) == (answer, 2)
    assert [found.sources[hop.sources[0]].document for hop in found.hops] == [
        "bees.md",
        "boats/ferry.txt",
    ]
    assert found.answer.startswith(answer)
