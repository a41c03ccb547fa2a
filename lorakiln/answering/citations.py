"""Cites and quotes stored sentences. Support is found by comparing words, with no logic."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from lorakiln.schemas.records import Passage
from lorakiln.schemas.results import Citation
from lorakiln.text.english import CODE, content_words, stems
from lorakiln.text.sentences import sentence_starts, sentences, words
from lorakiln.text.wraps import flowed, unwrapped

PERTINENCE = 0.5
"""Of the question's words that the passage's best sentence has, the share that a cited one needs.
An adapter that errs mostly gives some other phrase of its own passage."""
_PHRASE = 3
"""An answer of up to so many words needs them side by side in the sentence."""
_VERDICTS = {"yes", "no", "not", "true", "false"}
"""No word of a sentence supports one of these, not even that word."""
_LITERAL = re.compile(rf"{CODE.pattern}|\w+(?:[._]\w+)*\(\)|\b[a-z]\w+(?:[._][a-z]\w+)+")
"""Matches code, flags, calls and identifiers, which count only as they are spelled."""


def citation(source: int, passage: Passage, start: int, end: int) -> Citation:
    return Citation(source, passage.document, passage.position, passage.text[start:end], start, end)


def quote(passages: Sequence[Passage], cited: Sequence[Citation]) -> str:
    """Joins the sentences, without their file's line wraps. Rows stay a table."""
    runs: list[tuple[Passage, int, int]] = []
    for each in cited:
        passage, start = passages[each.source], each.start
        if runs and runs[-1][0] is passage and passage.text[runs[-1][2] : start].isspace():
            start = runs.pop()[1]
        runs.append((passage, start, each.end))
    said = ""
    for passage, start, end in runs:
        is_users = passage.kind == "pair"
        run = passage.text[start:end] if is_users else unwrapped(passage.text, start, end)
        said += ("\n" if said.endswith("|") and run.startswith("|") else "\n\n") + run
    return said.lstrip("\n")


def cite(question: str, answer: str, passages: dict[int, Passage]) -> list[Citation]:
    """Cites a sentence for each of the answer's, or else none. Earlier passages are preferred."""
    citations = []
    for claim in filter(words, sentences(flowed(answer))):
        each = (_support(question, claim, n, p) for n, p in passages.items())
        if not (found := next(filter(None, each), None)):
            return []
        citations.append(found)
    return list(dict.fromkeys(citations))


def _support(question: str, claim: str, source: int, passage: Passage) -> Citation | None:
    said, asked = content_words(claim), set(words(question))
    # What only repeats the question needs no support and is no answer, unless it was on offer.
    new = [word for word in said if word not in asked] or (said if "or" in asked else [])
    if not new or set(said) <= _VERDICTS:
        return None
    literals = [literal.strip("`") for literal in _LITERAL.findall(claim)]
    title, subject = stems(passage.title), stems(question)
    for start, end in _pertinent(passage, subject - stems(" ".join(new))):
        sentence = passage.text[start:end]
        is_on_it = not subject or subject & (title | stems(sentence))
        is_exact = all(
            literal.casefold() in " ".join(sentence.casefold().split()) for literal in literals
        )
        if is_on_it and is_exact and _holds(content_words(sentence), said, new):
            return citation(source, passage, start, end)
    return None


def excerpt(question: str, passage: Passage) -> Passage:
    """Cuts the passage down to the sentences that could support an answer."""
    spans = sorted(_pertinent(passage, stems(question)))
    return replace(passage, text=" ".join(passage.text[start:end] for start, end in spans))


def _pertinent(passage: Passage, sought: set[str]) -> list[tuple[int, int]]:
    """Returns the sentences with the sought words, best first. The title's words don't count."""
    sought = sought - stems(passage.title)
    shared = {s: len(sought & stems(passage.text[slice(*s)])) for s in _spans(passage.text)}
    least = PERTINENCE * max(shared.values(), default=0)
    return sorted((span for span in shared if shared[span] >= least), key=lambda s: -shared[s])


def _holds(sentence: Sequence[str], said: Sequence[str], new: Sequence[str]) -> bool:
    if said == new and len(said) <= _PHRASE:
        return f" {' '.join(said)} " in f" {' '.join(sentence)} "
    return set(new) <= set(sentence)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for start, end in pairwise([0, *sentence_starts(flowed(text)), len(text)]):
        piece = text[start:end]
        if piece.strip():
            yield end - len(piece.lstrip()), start + len(piece.rstrip())
