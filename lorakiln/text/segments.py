"""Splits a passage into segments: the smallest stretches that make sense when quoted alone.

A segment is a sentence, a table's row, or a list or code block with the sentence that introduces
it. Adapters are trained on the results, which must therefore never change.
"""

import math
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from string import ascii_uppercase
from typing import Literal, NamedTuple

from lorakiln.text.sentences import length, sentence_starts

LABELS = ascii_uppercase
"""An adapter knows its passage's segments by these letters, each of which is one token."""
MAX_RECITAL_TOKENS = 512
"""Of a longer segment, an adapter learns and recites only the start."""
_FRAGMENT_WORDS = 3
_LONGEST_BULLET_LIST = 80
"""The items of a bullet list with more words than this are segments by themselves."""

_FENCE = re.compile(r"\s*(`{3,}|~{3,})[^`]*$")
ITEM = re.compile(r"[ \t]*(?:([-*+\u2022])|\d+[.)]) ")
_TABLE_RULE = re.compile(r"[ |:]*-[ |:-]*")
_HEADING = re.compile(r"(?:#{1,6}|!!!|\?\?\?|===) .*")

Kind = Literal["sentence", "code", "list", "header", "row"]


class Segment(NamedTuple):
    start: int
    end: int
    kind: Kind

    def of(self, text: str) -> str:
        return text[self.start : self.end]


def segments(text: str) -> list[Segment]:
    """Returns the segments in order, at most one for each label. They leave out only spaces."""
    found: list[Segment] = []
    for piece in _pieces(text):
        if found and _belong_together(found[-1], piece, text):
            kind = found[-1].kind if piece.kind == "sentence" else piece.kind
            piece = Segment(found.pop().start, piece.end, kind)
        found.append(piece)
    size = max(1, math.ceil(len(found) / len(LABELS)))
    groups = (found[n : n + size] for n in range(0, len(found), size))
    return [Segment(group[0].start, group[-1].end, group[-1].kind) for group in groups]


def _belong_together(before: Segment, piece: Segment, text: str) -> bool:
    said = before.of(text)
    if before.kind == "sentence":
        is_fragment = length(said) <= _FRAGMENT_WORDS or bool(_HEADING.fullmatch(said))
        introduces = piece.kind in ("code", "list") or said.endswith(":")
        return piece.kind != "row" and (is_fragment or introduces)
    return piece.kind == "code" and before.kind in ("code", "list")


def _pieces(text: str) -> Iterator[Segment]:
    for kind, group in groupby(_lines(text), lambda line: line.kind):
        lines = list(group)
        start, end = lines[0].start, lines[-1].end
        cuts: list[int] = []
        if kind == "sentence":
            cuts = [start + n for n in sentence_starts(text[start:end])]
        elif kind == "row":
            cuts = [line.start for line in lines[1:]]
        elif kind == "list" and length(text[start:end]) > _LONGEST_BULLET_LIST:
            items = ((line, ITEM.match(line.of(text))) for line in lines[1:])
            cuts = [line.start for line, m in items if m and m[1] and m.start(1) == 0]
        for left, right in pairwise([start, *cuts, end]):
            if piece := text[left:right].strip():
                first = text.index(piece, left)
                yield Segment(
                    first, first + len(piece), "sentence" if cuts and kind == "list" else kind
                )


def _lines(text: str) -> Iterator[Segment]:
    """Yields each line with the kind of block that it is in."""
    lines, start, fence = text.split("\n"), 0, ""
    kind: Kind = "sentence"
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        marker = _FENCE.match(line)
        is_indented = line.startswith(("  ", "\t"))
        if fence:
            fence = "" if marker and marker[1].startswith(fence) else fence
        elif marker:
            fence, kind = marker[1], "list" if kind == "list" and is_indented else "code"
        elif line.lstrip().startswith("|"):
            is_header = _TABLE_RULE.fullmatch(line) or _TABLE_RULE.fullmatch(after)
            kind = "header" if is_header else "row"
        elif ITEM.match(line):
            kind = "list"
        elif line.strip() and not (kind == "list" and (is_indented or before.strip())):
            kind = "sentence"
        yield Segment(start, start + len(line), kind)
        start += len(line) + 1
