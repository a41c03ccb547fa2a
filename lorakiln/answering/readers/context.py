"""Puts a passage's segments among their neighbours, and words them for a model."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from lorakiln.schemas.records import Hit, Passage
from lorakiln.text.english import plain
from lorakiln.text.segments import ITEM, Segment, segments
from lorakiln.text.wraps import flowed

_LIST = re.compile(rf"\n{ITEM.pattern}")
_HEADING = re.compile(r"\A#{1,6} (.*)")
_TERM = re.compile(r"^(`[^`\n]+` *|\*\*[^*\n]+\*\* *)\n(?!\s*\n)", re.MULTILINE)
"""Begins an item of a definition list: a line of code or in bold, right above its meaning."""
_LEANS_BACK = re.compile(r"(?:This|These|That|It|They|Instead|However|The (?:former|latter))\b")
_MARKS = re.compile(r"[`*]|^[>+]+ ", re.MULTILINE)
_CELL_EDGE = re.compile(r"(?<!\\)\|")


class Piece(NamedTuple):
    """A segment, with its passage."""

    passage: Passage
    segment: Segment
    heading: str
    """The last heading in the passage's own text, up to here. A short document keeps those."""
    header: "Piece | None"
    """The header of its table, if it is a row."""

    @property
    def about(self) -> str:
        return " > ".join(filter(None, (self.passage.about, self.heading)))

    @property
    def text(self) -> str:
        return self.segment.of(self.passage.text)

    @property
    def is_item(self) -> bool:
        """Says whether it begins with a list's item or a table's line, or in a definition."""
        is_marked = self.text.startswith("|") or bool(ITEM.match(self.text))
        return is_marked or self._is_defining(self.segment.start)

    @property
    def is_listing(self) -> bool:
        """Says whether it has a list or table, or a part of one."""
        leads_to_one = bool(_LIST.search(self.text)) or self._is_defining(self.segment.end)
        return self.is_item or self.segment.kind == "header" or leads_to_one

    @property
    def leans_back(self) -> bool:
        """Says whether it can't be understood without the piece before it."""
        return bool(_LEANS_BACK.match(self.text))

    @property
    def cells(self) -> list[tuple[str, str]]:
        """Returns a row's cells, each after the name of its column."""
        if not self.header:
            return []
        *_, names, _ = ["", *self.header.text.splitlines()]
        return list(zip(_cells(names), _cells(self.text.partition("\n")[0]), strict=False))

    @property
    def prose(self) -> str:
        """Returns it without markup. A row becomes sentences, which models read far better."""
        if self.segment.kind == "header":
            text = self.text.partition("|")[0]
        elif (cells := self.cells)[1:] and "\n" not in self.text:
            (_, key), *values = cells
            text = " ".join(f"The {name} of {key} is {value}." for name, value in values if value)
        else:
            text = self.text
        return _MARKS.sub("", plain(_HEADING.sub("", text))).strip()

    def _is_defining(self, offset: int) -> bool:
        earlier, gap, _ = self.passage.text[:offset].rpartition("\n\n")
        return bool(_TERM.match(self.passage.text, len(earlier + gap)))


def segments_of(passage: Passage) -> list[Segment]:
    """Returns the passage's segments. The answer of a user's own pair is never split."""
    if passage.kind == "pair":
        return [Segment(0, len(passage.text), "sentence")]
    return segments(flowed(passage.text))


def pieces_of(passage: Passage) -> list[Piece]:
    pieces, heading, header = [], "", None
    for segment in segments_of(passage):
        if opening := _HEADING.match(segment.of(passage.text)):
            heading = opening[1]
        pieces.append(Piece(passage, segment, heading, header if segment.kind == "row" else None))
        header = pieces[-1] if segment.kind == "header" else pieces[-1].header
    return pieces


def surroundings(passage: Passage, neighbours: Iterable[Hit]) -> list[Piece]:
    """Returns the pieces of the passage and of those beside it, in the document's order."""
    own = (hit.passage for hit in neighbours if hit.passage.document == passage.document)
    at = {each.position: each for each in [*own, passage]}
    first = last = passage.position
    while first - 1 in at:
        first -= 1
    while last + 1 in at:
        last += 1
    return [piece for position in range(first, last + 1) for piece in pieces_of(at[position])]


def window(
    pieces: Sequence[Piece], chosen: Sequence[Piece], before: int, after: int
) -> list[Piece]:
    """Returns the chosen pieces, with so many of those before the first and after the last."""
    first, last = pieces.index(chosen[0]), pieces.index(chosen[-1])
    return [*pieces[max(0, first - before) : first], *chosen, *pieces[last + 1 : last + 1 + after]]


def prose(pieces: Iterable[Piece]) -> str:
    """Returns the pieces as a model reads them, each under what it is about."""
    lines = []
    for about, own in groupby(pieces, lambda piece: piece.about):
        lines += [f"{about}:" if about else "", *(piece.prose for piece in own)]
    return "\n".join(filter(None, lines))


def one_line_an_item(text: str) -> str:
    """Joins each defined term to its meaning. Offsets stay as they are."""
    return _TERM.sub(r"\1 ", text)


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in _CELL_EDGE.split(row.strip().strip("|"))]
