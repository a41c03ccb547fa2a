"""Tells the wrapped lines of a table's cells from its new rows, where no rule does."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low

from lorakiln.formats.pdf.layout.alignment import Column, overlapped
from lorakiln.formats.pdf.layout.spans import GlyphSpan, SpanRow, is_drawn_by_column, is_number

_MOST_LINES = 8  # that a row's first cell may start below its tallest


def wraps(rows: list[SpanRow], columns: list[Column]) -> Iterator[bool]:
    """Tells for each line whether it only continues the cells of the row above."""
    steps = [0, *(above[0].y - row[0].y for above, row in pairwise(rows))]
    named = [overlapped(row[0], columns)[:1] == [0] for row in rows]
    full = [n for n in range(1, len(rows)) if named[n] and 2 * len(rows[n]) > len(columns)]
    usual, by_row = median_low([steps[n] for n in full] or [0]), not is_drawn_by_column(rows)
    drawn = sorted((span for row in rows for span in row), key=lambda span: span.order)
    previous = {span: before for before, span in pairwise(drawn)}
    latest, first = 0.0, rows[0]
    for number, (row, step) in enumerate(zip(rows, steps, strict=True)):
        # Most programs finish a cell before the next, and a row before the next.
        ahead = min(span.order for each in rows[number : number + _MOST_LINES] for span in each)
        carried = step < 0.8 * row[0].size or any(_carries_on(previous.get(s), s) for s in row)
        begun = by_row and carried and ahead < latest
        lower = all(span.text[:1].islower() for span in row) and not first[0].text[:1].islower()
        tail = not named[number] and len(row) == 1 < len(first) and any(s.is_prose for s in first)
        is_tight = step < 0.85 * usual and not (
            named[number] and len(row) == len(columns) and number > 1
        )
        worded = not any(is_number(span.text) for span in row) and (lower or tail or is_tight)
        wrapped = number > 0 and step < 1.5 * row[0].size and (begun or worded)
        latest = max(latest if wrapped else 0, *(span.order for span in row))
        first = first if wrapped else row
        yield wrapped


def _carries_on(before: GlyphSpan | None, span: GlyphSpan) -> bool:
    if not before or (is_number(before.text) and is_number(span.text)):
        return False
    return before.y > span.y and before.left < span.right and span.left < before.right
