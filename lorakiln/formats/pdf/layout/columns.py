"""Finds columns of prose, and reorders those that are not drawn one after the other."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby, pairwise
from operator import attrgetter

from lorakiln.formats.pdf.layout.direction import is_right_to_left
from lorakiln.formats.pdf.layout.spans import GlyphSpan, SpanRow, is_drawn_by_column, rows_of

_MOST_GUTTERS = 12
_SENTENCE_END = re.compile(r"[.!?\u3002]\W?$")


def regions(rows: list[SpanRow]) -> Iterator[list[SpanRow]]:
    """Yields the parts of a page that no gutter divides."""
    starts = Counter(round(span.left) for row in rows for span in row[1:])
    shifted = Counter(round(row[0].left) for row in rows if row[0].is_prose)
    ends = Counter(round(span.right + 0.6 * span.size) for row in rows for span in row[:-1])
    for x, _ in [*(starts + shifted).most_common(_MOST_GUTTERS), *ends.most_common(2)]:
        runs = [(is_open, list(run)) for is_open, run in groupby(rows, partial(_is_open, x=x))]
        splits = [_split(run, x) if is_open else None for is_open, run in runs]
        if any(splits):
            for is_split, group in groupby(zip(runs, splits, strict=True), lambda p: bool(p[1])):
                parts = list(group)
                whole = [[row for (_, run), _ in parts for row in run]]
                for part in (parts[0][1] or []) if is_split else whole:
                    yield from regions(part)
            return
    yield rows


def _is_open(row: SpanRow, x: float) -> bool:
    return not any(span.left < x - 1 and span.right > x - 0.15 * span.size for span in row)


def _split(rows: list[SpanRow], x: float) -> list[list[SpanRow]] | None:
    """Returns the rows on each side of a gutter, in reading order, unless they are a table's."""
    left = [span for row in rows for span in row if span.left < x - 1]
    right = [span for row in rows for span in row if span.left >= x - 1]
    if len(left) < 2 or len(right) < 2:
        return None
    backwards = is_right_to_left("".join(span.text for span in left + right))
    first, second = (right, left) if backwards else (left, right)
    sides = [rows_of(first), rows_of(second)]
    drawn = sorted(left + right, key=lambda span: span.order)
    switches = sum((a.left < x - 1) != (b.left < x - 1) for a, b in pairwise(drawn))
    fewest = min(map(len, sides))
    flowing = [_flows(side) for side in sides]
    widths = sorted(max(s.right - s.left for s in side) for side in (left, right))
    twins = all(flowing) and widths[1] < 2 * widths[0]
    swapped = switches == 1 and drawn[0] in second and fewest > 2 and _are_level(*sides)
    if twins and (switches > 1.2 * fewest or swapped):
        _renumber(sides)
        return sides
    stands_alone = all(flowing) or any(map(_stands_alone, sides, flowing))
    return sides if stands_alone and switches <= max(1, fewest / 5) else None


def _are_level(first: list[SpanRow], second: list[SpanRow]) -> bool:
    return abs(first[0][0].y - second[0][0].y) < 3 * first[0][0].size


def _stands_alone(rows: list[SpanRow], flows: bool) -> bool:
    """Tells a column of prose, or a whole table, from some of a table's columns."""
    wide = [row for row in rows if len(row) > 1]
    return (flows and len(rows) > 3) or (len(wide) > 3 and not is_drawn_by_column(wide))


def _flows(rows: list[SpanRow]) -> bool:
    """Tells whether sentences run from line to line, as they don't down a table's column."""
    firsts = [max(row, key=lambda span: len(span.text)) for row in rows]
    prose = [span for span in firsts if span.is_prose]
    if len(prose) < max(2, 0.4 * len(rows)):
        return False
    if len(rows) > 2 and all(span.is_prose and span.text.endswith(".") for span in firsts):
        return True  # a table would have a header
    runs_on = sum(_runs_on(above, below) for above, below in pairwise(firsts))
    has_sentences = any(re.search(r"[.!?,\u3002\u060c](\s|$)", span.text) for span in firsts)
    return runs_on >= 0.4 * (len(prose) - 1) and (has_sentences or len(prose) > 8)


def _runs_on(above: GlyphSpan, below: GlyphSpan) -> bool:
    start = below.text[:1]
    unended = above.is_prose and not _SENTENCE_END.search(above.text)
    return unended and start.isalpha() and not start.isupper()


def _renumber(sides: list[list[SpanRow]]) -> None:
    rows = [
        sorted((g for s in row for g in s.glyphs), key=attrgetter("order"))
        for side in sides
        for row in side
    ]
    orders = iter(sorted(glyph.order for row in rows for glyph in row))
    for row in rows:
        for glyph in row:
            glyph.order = next(orders)
            glyph.line = row[0].order + 0.5  # PDFium's own lines have whole numbers
        row[0].spaced = True
