"""Splits text into sentences and words. Stores depend on the results, which must never change."""

import re
import unicodedata
from collections.abc import Iterator

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Covers Thai, Lao, kana and Han, as the inside of a character class."""

_UNSPACED = re.compile(f"[{UNSPACED}]")
_WORD = re.compile(rf"[{UNSPACED}]|\d+(?:[.,]\d+)+|[^\W_{UNSPACED}]+")
_END = re.compile(
    r"[.!?\u0964\u061f][\"'\u201d\u2019)\]*_]{0,4}\s+"
    r"|[\u3002\uff01\uff1f][\u300d\u300f\u201d]?\s*"
)
_ABBREVIATION = re.compile(
    r"(?:^|[\s(.])(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|No|Fig|vs|cf|ca?|v|e\.g|i\.e|approx)\Z"
    r"|(?:^|\n)[ \t]*\d{1,2}\Z"
)
_LINE_START = re.compile(r"\n\s*\n|\n(?=[ \t]*(?:[-*+|] |\d+[.)] ))")


def sentence_starts(text: str) -> Iterator[int]:
    """Yields where each sentence but the first begins. List items and table rows are sentences."""
    starts = {match.end() for match in _LINE_START.finditer(text)}
    for match in _END.finditer(text):
        before = text[max(0, match.start() - 12) : match.start()]
        abbreviated = text[match.start()] == "." and _ABBREVIATION.search(before)
        if not abbreviated and not text[match.end() : match.end() + 1].islower():
            starts.add(match.end())
    return (start for start in sorted(starts) if 0 < start < len(text))


def sentences(text: str) -> list[str]:
    starts = [0, *sentence_starts(text)]
    pieces = (text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True))
    return [" ".join(piece.split()) for piece in pieces if piece.strip()]


def words(text: str) -> list[str]:
    """Returns the words without case or punctuation, and unspaced scripts by the character."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def length(text: str) -> float:
    """Counts words. Two characters of an unspaced script, or 30 of any other, make one."""
    spaced, unspaced = _UNSPACED.subn(" ", text)
    if max(sizes := list(map(len, spaced.split())), default=0) <= 30:
        return unspaced / 2 + len(sizes)
    return unspaced / 2 + sum(max(1, size / 30) for size in sizes)
