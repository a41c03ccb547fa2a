"""The reader on Markdown of any shape, with the tiny models."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from lorakiln import Engine
from lorakiln.answering.request import Query

LINES = [
    *("", " ", "# Bees", "## Zuzu", "Zuzu keeps bees.", "Zuzu keeps these:", "This is old."),
    *("- bees", "1. Zuzu", "   keeps", "```", "`Zuzu`", "> Zuzu (-5%", "|", "| Zuzu |", "| --- |"),
    *("| Name | Bees (kg) |", "| --- | --- |", "| Zuzu | 4 |", "| Zuzu | |", "| | a | b |"),
]
QUESTIONS = [
    *("What is after Zuzu?", "How many bees has Zuzu?", "Does Zuzu keep bees?", "zuzu bees"),
    *("How do I keep bees?", "Why are bees kept?", "List the bees.", "Compare Zuzu and bees."),
]
TEXTS = st.lists(st.sampled_from(LINES), max_size=9).map("\n".join).map(str.strip).filter(bool)


def test_every_answer_rests_on_stored_text(baked):
    engine = Engine(baked)
    stored = engine.view.catalog.hit(0)

    @settings(max_examples=300)
    @given(st.lists(TEXTS, min_size=3, max_size=3), st.sampled_from(QUESTIONS))
    def check(texts, question):
        before, hit, after = (
            replace(stored, passage=replace(stored.passage, position=n, text=text))
            for n, text in enumerate(texts)
        )
        query = Query(question, 1, "route", 64, hits=[hit], neighbours=[before, after])
        (found,) = engine.view.extractive.read([query], list)
        assert found.text and found.evidence and len(found.uses) == len(found.hits)
        for each in found.evidence:
            assert found.hits[each.source].passage.text[each.start : each.end] == each.sentence

    check()
