import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lorakiln.corpus.chunking import passages
from lorakiln.schemas.config import Chunking
from lorakiln.schemas.records import Document
from lorakiln.text.sentences import length
from lorakiln.text.sentences import sentences as split_sentences
from tests.corpora import sentences


def cut(text, words=100, method="content", markdown=False):
    document = Document("id", "", text.strip(), "file", "file", markdown)
    return [(p.title, p.text) for p in passages(document, Chunking(method=method, words=words))]


def test_boundaries_are_the_ones_that_existing_stores_have():
    assert [len(text.split()) for _, text in cut(" ".join(sentences(60)))] == [
        119,
        103,
        115,
        103,
        91,
        108,
        71,
        141,
        126,
        41,
        127,
        48,
    ]


def test_passages_are_whole_sentences_of_about_the_asked_length():
    pieces = [text for _, text in cut(" ".join(sentences(600)))]
    assert 85 < fmean(map(length, pieces)) < 115
    assert all(40 <= length(piece) <= 160 and piece.endswith(".") for piece in pieces)


def test_an_inserted_sentence_changes_few_passages():
    changes = []
    for seed in range(30):
        text = sentences(280, seed)
        before = cut(" ".join(text))
        text.insert(random.Random(seed).randrange(280), *sentences(1, seed + 99))
        changes.append(len(set(cut(" ".join(text))) - set(before)))
    assert fmean(changes) < 2.5


_BITS = [
    "word ",
    "End. ",
    "\n",
    "\n\n",
    "```\n",
    "| a. B |\n",
    "- ",
    "\u6f22\u5b57",
    "\u3002",
    "x" * 99,
]


@given(st.lists(st.sampled_from(_BITS), max_size=200).map("".join))
def test_nothing_is_lost_and_no_passage_is_long(text):
    pieces = [piece for _, piece in cut(text, words=10)]
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < length(piece) <= 20 for piece in pieces)


@pytest.mark.parametrize("unit", ["Same again. ", "word ", "\u6f22", "x" * 30])
def test_text_that_repeats_itself_or_has_no_spaces_is_cut(unit):
    assert all(40 <= length(piece) <= 160 for _, piece in cut(unit * 20_000))


def test_a_short_document_is_one_passage_and_so_is_any_without_chunking():
    assert cut("# Top\nOne.\n## Sub\nTwo.", markdown=True) == [("Top", "One.\n## Sub\nTwo.")]
    assert cut("# Only a heading", markdown=True) == [("Only a heading", "# Only a heading")]
    long = " ".join(sentences(100))
    assert cut(long, method="none") == [("", long)]


def test_headings_are_boundaries_and_titles():
    text = (
        "---\ntitle: Manual\ntags: [x]\n---\nBefore any heading.\n\n# Boats\n## Oars ##\n"
        "Row with them gently, please.\n\n```sh\n# not a heading\n```\n\nSails\n-----\n"
        "Hoist them high at dawn.\n\n## To be written\n# Bees\nThey buzz."
    )
    assert cut(text, words=10, markdown=True) == [
        ("Manual", "Before any heading."),
        ("Manual > Boats > Oars", "Row with them gently, please.\n\n```sh\n# not a heading\n```"),
        ("Manual > Boats > Sails", "Hoist them high at dawn."),
        ("Manual > Boats > To be written", "To be written"),
        ("Manual > Bees", "They buzz."),
    ]


def test_paragraphs_are_preferred_to_sentences():
    paragraphs = [" ".join(sentences(6, seed)) for seed in range(8)]
    assert [text for _, text in cut("\n\n".join(paragraphs))] == paragraphs


@pytest.mark.parametrize("frame", ["```\n{}\n```", "{}"])
def test_code_and_tables_are_cut_between_lines(frame):
    text = frame.format("\n".join(f"| Row {i}. It has. Three sentences. |" for i in range(90)))
    lines = [line for _, piece in cut(text, markdown=True) for line in piece.split("\n")]
    assert lines == text.split("\n")


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("Like so:\n", "    say({}). It has. Three sentences."),
        ("Name | Use\n--- | ---", "Row {}. It has | Three. Short sentences."),
        ("```", "say({}). " + "And more. " * 20 + "End"),
    ],
)
def test_so_are_indented_code_bare_tables_and_long_lines(head, row):
    rows = [row.format(i) for i in range(40)]
    pieces = cut("\n".join([head, *rows]), words=10, markdown=True)
    lines = {line.strip() for _, piece in pieces for line in piece.split("\n")}
    assert lines >= {row.strip() for row in rows}
    assert len(pieces) > 10


def test_prose_that_is_indented_under_a_list_item_is_cut_at_its_sentences():
    pieces = cut("- Item\n\n    " + " ".join(sentences(20)), markdown=True)
    assert len(pieces) > 1
    assert all(piece.endswith(".") for _, piece in pieces)


def test_initials_and_abbreviations_end_no_sentence():
    text = 'Dr. J. Vask paid 3.50 (e.g. Monday). He said "Go!" Then:\n1. One\n2. Two'
    assert split_sentences(text) == [
        "Dr. J. Vask paid 3.50 (e.g. Monday).",
        'He said "Go!"',
        "Then:",
        "1. One",
        "2. Two",
    ]
