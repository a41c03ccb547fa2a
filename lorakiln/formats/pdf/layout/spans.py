"""Splits lines at their wide gaps into spans, and groups spans into rows by their baselines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

from lorakiln.formats.pdf.content.geometry import Box
from lorakiln.formats.pdf.content.glyphs import Glyph, text_of
from lorakiln.formats.text import word_count

WIDE_GAP = 0.8  # in ems: more than a space, and less than a gutter
_LEADER = re.compile("[.\u00b7\u2024]{5,}|\u2026{3,}")


@dataclass(eq=False)
class GlyphSpan:
    glyphs: list[Glyph]
    text: str
    left: float
    right: float
    y: float
    size: float

    @property
    def order(self) -> float:
        return self.glyphs[0].order

    @property
    def line(self) -> float:
        return self.glyphs[0].line

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    @property
    def box(self) -> Box:
        return Box(self.left, self.y, self.right, self.y + 0.7 * self.size)

    @property
    def is_prose(self) -> bool:
        letters = sum(map(str.isalpha, self.text))
        wide = self.right - self.left > 7 * self.size
        return wide and word_count(self.text) >= 3 and letters > 0.55 * len(self.text)


SpanRow = list[GlyphSpan]


def is_number(text: str) -> bool:
    """Tells a figure, an amount or a date from words."""
    return bool(re.match(r"[^\w]*\d", text)) and sum(map(str.isalpha, text)) <= 3


def span_of(glyphs: list[Glyph]) -> GlyphSpan:
    glyphs = sorted(glyphs, key=lambda glyph: glyph.order)
    left, right = min(each.box.left for each in glyphs), max(each.box.right for each in glyphs)
    y, size = median_low(each.y for each in glyphs), median_low(each.size for each in glyphs)
    return GlyphSpan(glyphs, text_of(glyphs), left, right, y, max(size, 1))


def lines_of(glyphs: Iterable[Glyph]) -> list[list[Glyph]]:
    lines = defaultdict(list)
    for glyph in sorted(glyphs, key=lambda glyph: glyph.order):
        lines[glyph.line].append(glyph)
    return list(lines.values())


def spans_of(glyphs: Iterable[Glyph], gap: float = WIDE_GAP) -> list[GlyphSpan]:
    """Returns the spans of the upright glyphs. A leader of dots counts as a gap."""
    lines = lines_of(glyph for glyph in glyphs if glyph.upright)
    levels = (level for line in lines for level in _levels(line))
    return [span_of(piece) for level in levels for piece in _pieces(level, gap)]


def rows_of(spans: Iterable[GlyphSpan]) -> list[SpanRow]:
    """Returns the rows from the top down, each from left to right."""
    rows: list[SpanRow] = []
    for span in sorted(spans, key=lambda span: -span.y):
        if not rows or rows[-1][0].y - span.y > 0.35 * min(span.size, rows[-1][0].size):
            rows.append([])
        rows[-1].append(span)
    return [sorted(row, key=lambda span: span.left) for row in rows]


def is_drawn_by_column(rows: list[SpanRow]) -> bool:
    """Tells whether the last rows are all begun before the first of them is finished."""
    full = [row for row in rows if len(row) > 1][-3:]
    ends = [sorted((row[0].order, row[-1].order)) for row in full]
    return len(ends) > 1 and max(first for first, _ in ends) < min(last for _, last in ends)


def _levels(line: list[Glyph]) -> list[list[Glyph]]:
    """Splits a line where its baseline jumps, since PDFium may take a column for a line."""
    levels = [line[:1]]
    for before, glyph in pairwise(line):
        if abs(glyph.y - before.y) > 0.9 * max(glyph.size, before.size):
            levels.append([])
        levels[-1].append(glyph)
    return levels


def _pieces(line: list[Glyph], gap: float) -> Iterator[list[Glyph]]:
    leaders = _LEADER.finditer("".join(glyph.text[:1] or " " for glyph in line))
    dots = {index for match in leaders for index in range(*match.span())}
    piece: list[Glyph] = []
    edge = 0.0
    for _, index in sorted((glyph.box.left, n) for n, glyph in enumerate(line) if n not in dots):
        glyph = line[index]
        if piece and glyph.box.left - edge > gap * max(glyph.size, piece[-1].size):
            yield piece
            piece = []
        edge = max(edge, glyph.box.right) if piece else glyph.box.right
        piece.append(glyph)
    if piece:
        yield piece
