"""Finds the stored sentences that support an answer. It compares words, and knows no logic."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from lorakiln.schemas.records import Passage
from lorakiln.schemas.results import Citation
from lorakiln.schemas.sentences import sentence_starts, sentences, words
from lorakiln.serving.english import content_words

PERTINENCE = 0.5
"""Of the question's words that the passage's best sentence has, the share that a cited one needs.
An adapter that errs mostly gives some other phrase of its own passage."""
_PHRASE = 3
"""So few words must stand together in the sentence, and more may be anywhere in it."""


def cite(
    question: str, answer: str, passages: dict[int, Passage], background: str = ""
) -> list[Citation]:
    """One for each of the answer's sentences, or else none. Earlier passages are preferred."""
    citations = []
    for claim in filter(words, sentences(answer)):
        each = (_support(question, background, claim, n, p) for n, p in passages.items())
        if not (citation := next(filter(None, each), None)):
            return []
        citations.append(citation)
    return list(dict.fromkeys(citations))


def _support(
    question: str, background: str, claim: str, source: int, passage: Passage
) -> Citation | None:
    said, asked = content_words(claim), words(question)
    # What only repeats the question needs no support and is no answer, unless it was on offer.
    new = [word for word in said if word not in asked] or said * ("or" in asked)
    if not new:
        return None
    title, subject = _stems(passage.title), _stems(f"{background} {question}")
    sought = _stems(question) - _stems(claim) - title
    spans = {span: passage.text[slice(*span)] for span in _spans(passage.text)}
    shared = {span: len(sought & _stems(sentence)) for span, sentence in spans.items()}
    least = PERTINENCE * max(shared.values(), default=0)
    for span in sorted(spans, key=shared.__getitem__, reverse=True):
        sentence = spans[span]
        is_apt = shared[span] >= least and subject & (title | _stems(sentence))
        if is_apt and _holds(content_words(sentence), said, new):
            return Citation(source, passage.document, passage.position, sentence, *span)
    return None


def _holds(sentence: Sequence[str], said: Sequence[str], new: Sequence[str]) -> bool:
    if said == new and len(said) <= _PHRASE:
        return f" {' '.join(said)} " in f" {' '.join(sentence)} "
    return set(new) <= set(sentence)


def _stems(text: str) -> set[str]:
    return {word[:5] if word.isalpha() else word for word in content_words(text)}


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for start, end in pairwise([0, *sentence_starts(text), len(text)]):
        piece = text[start:end]
        if piece.strip():
            yield end - len(piece.lstrip()), start + len(piece.rstrip())
