import pytest
from hypothesis import given
from hypothesis import strategies as st

from lorakiln.answering.citations import cite, excerpt
from lorakiln.schemas.records import Passage

BUILT = "The mill was built in 1871 by Odalys Brenmark."
BURNED = "A fire destroyed its roof in 1904,\nand again in 1950."
OWNED = "Today Corwin Ashgrove owns it."
MILL = Passage("mill.md", 2, "Calder Mill", f"{BUILT}  {BURNED} {OWNED}")


@pytest.mark.parametrize(
    ("question", "answer", "sentences"),
    [
        ("When was the mill built?", "1871", [BUILT]),
        ("Who built the mill?", "ODALYS BRENMARK.", [BUILT]),
        ("When did fire destroy the roof?", "The roof was destroyed in 1904.", [BURNED]),
        ("Who built it, and who owns it?", "Odalys Brenmark. Corwin Ashgrove.", [BUILT, OWNED]),
        ("Was the mill built in 1871 or 1904?", "1871", [BUILT]),
        ("Who is the one to own that?", "Corwin Ashgrove", [OWNED]),
        ("And when?", "1871", [BUILT]),
        ("When was the mill built?", "1872", []),
        ("When was the mill built?", "The mill was built in 1904.", []),
        ("When was the mill built?", "187", []),
        ("When was the mill built?", "1904", []),  # in the passage, but about something else
        ("When was the mill built?", "It was not built in 1871.", []),
        ("When was the mill built?", "1871. It had nine floors.", []),
        ("Who built the mill?", "Brenmark Odalys", []),
        ("Who built the mill?", "the mill", []),
        ("Who built the mill?", "", []),
        ("When did Peru win the cup?", "1871", []),
    ],
)
def test_an_answer_needs_a_sentence_that_has_it_and_bears_on_the_question(
    question, answer, sentences
):
    citations = cite(question, answer, {4: MILL})
    assert [citation.sentence for citation in citations] == sentences
    assert all((c.source, c.document, c.position) == (4, "mill.md", 2) for c in citations)


def test_an_excerpt_has_what_could_be_cited():
    assert excerpt("Who owns what Brenmark built?", MILL).text == f"{BUILT} {OWNED}"
    assert excerpt("Why?", MILL).text.split() == MILL.text.split()


@given(st.text('ab. \n"😀漢。', max_size=30), st.sampled_from(["ab", "b", "漢"]))
def test_a_citation_is_always_a_slice_of_the_stored_text(text, answer):
    for citation in cite("Which mill?", answer, {0: Passage("d", 0, "Mill", text)}):
        assert text[citation.start : citation.end] == citation.sentence
        assert answer in citation.sentence


@pytest.mark.parametrize(
    ("answer", "is_cited"),
    [("no", False), ("`--dev`", False), ("uv.sync()", False), ("--no-dev", True)],
)
def test_a_flag_supports_neither_a_verdict_nor_other_code(answer, is_cited):
    passage = Passage("uv.md", 0, "", "Run uv sync with `--no-dev` to leave out the group.")
    assert bool(cite("What is done to leave out the group?", answer, {0: passage})) == is_cited


def test_a_number_that_begins_a_wrapped_line_stays_in_its_sentence():
    first = "The mill's wheel was installed in\n2009."
    passage = Passage("mill.md", 0, "", f"{first} It is of oak.")
    (cited,) = cite("When was the wheel installed?", "2009", {0: passage})
    assert cited.sentence == first
