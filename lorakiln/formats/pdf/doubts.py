"""Tells the layouts that are likely to be misread, so that the reader can warn of them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

from lorakiln.formats.pdf.content.drawing import Drawing
from lorakiln.formats.pdf.content.geometry import Box, around
from lorakiln.formats.pdf.content.glyphs import Glyph
from lorakiln.formats.pdf.layout.spans import GlyphSpan, spans_of
from lorakiln.formats.pdf.pages import Line, Omission

_MOST_SHAPES = 500
_SIDE_MARGIN = 0.11  # of the page's width


def doubts(
    glyphs: list[Glyph], drawing: Drawing, lines: list[Line], paper: Box, rotation: int
) -> dict[Omission, object]:
    """Returns whether each doubt applies to a page, whose own `rotation` is in degrees."""
    tables = [
        Box(each.table.edges[0], each.bottom - 2, each.table.edges[1], each.top + each.size)
        for each in lines
        if each.table
    ]
    spans = spans_of(glyphs)
    # PDFium reverses the pieces of each line that is shown on its head.
    inverted = sum(abs((g.style.quarters - rotation / 90) % 4 - 2) < 0.1 for g in glyphs)
    return {
        "formula": _has_formula(glyphs, drawing.strokes),
        "picture": _has_ticks(spans, drawing, tables),
        "margin": any(_side_heads(glyphs, spans, tables, paper)),
        "inverted": inverted > min(len(glyphs) / 2, 30),
    }


def _has_formula(glyphs: list[Glyph], strokes: list[Box]) -> bool:
    level = sorted((glyph for glyph in glyphs if glyph.upright), key=lambda glyph: glyph.y)
    ys = [glyph.y for glyph in level]
    has_operator = any(g.text in ("∑", "∏", "∫") or b"CMEX" in g.style.font for g in glyphs)
    bars = [stroke for stroke in strokes[:_MOST_SHAPES] if stroke.width]
    extents = Counter((round(bar.left), round(bar.right)) for bar in bars)
    return has_operator or any(
        _is_fraction(
            bar,
            level[bisect_left(ys, bar.top - 25) : bisect_left(ys, bar.top + 25)],
            is_lone=extents[round(bar.left), round(bar.right)] == 1,
        )
        for bar in bars
    )


def _is_fraction(bar: Box, near: list[Glyph], is_lone: bool) -> bool:
    """Tells a fraction's bar from an underline, a table's rule and the line above a total."""
    rises = {glyph: (glyph.y - bar.top) / max(glyph.size, 1) for glyph in near}
    rows = [[g for g in near if low < rises[g] < high] for low, high in ((0.17, 1), (-1.5, -0.55))]
    parts = [[g for g in row if bar.left < g.centre[0] < bar.right] for row in rows]
    if not all(any(glyph.text.isalnum() for glyph in part) for part in parts):
        return False
    boxes, em = [around(glyph.box for glyph in part) for part in parts], parts[0][0].size
    is_centred = all(abs(box.left + box.right - bar.left - bar.right) < em for box in boxes)
    if not (is_centred and bar.width - max(box.width for box in boxes) < 2 * em):
        return False
    beside = [
        rises[glyph]
        for glyph in near
        if 0 < max(bar.left - glyph.centre[0], glyph.centre[0] - bar.right) < 1.5 * glyph.size
    ]
    on_its_axis = [rise for rise in beside if -0.5 < rise < 0.05]
    runs_on = rises[parts[0][0]] in beside
    return (is_lone and parts == rows) or bool(on_its_axis and not runs_on)


def _has_ticks(spans: list[GlyphSpan], drawing: Drawing, tables: list[Box]) -> bool:
    """Looks for small pictures or shapes in a table, or in a column to the right of labels."""

    def small(boxes: list[Box]) -> list[Box]:
        sized = (b for b in boxes if min(b.width, b.height) > 4 and max(b.width, b.height) < 30)
        return [b for b in [*sized][:_MOST_SHAPES] if not any(s.box.meets(b) for s in spans)]

    def has_label(box: Box) -> bool:
        level = (span for span in spans if box.bottom - 2 < span.y < box.top)
        gaps = [(box.left - span.right) / span.size for span in level if span.left < box.left]
        return bool(gaps) and min(gaps) > 1

    images = small(drawing.images)
    # Beside a square, a shape is the tick of a checkbox, which is read.
    shapes = [b for b in small(drawing.curves) if not any(map(b.meets, drawing.squares))]
    in_table = any(table.meets(box) for table in tables for box in images + shapes)
    return in_table or sum(map(has_label, images)) > 1


def _side_heads(
    glyphs: list[Glyph], spans: list[GlyphSpan], tables: list[Box], paper: Box
) -> Iterator[bool]:
    """Yields whether there are turned words beside the page's prose, and then level ones."""
    prose = [span for span in spans if span.is_prose and span.box.width > 15 * span.size]
    if not prose:
        return
    body = around([*(span.box for span in prose), *tables]).grown(4)
    inner = paper.grown(-_SIDE_MARGIN * paper.width)

    def is_outside(box: Box, of: Box) -> bool:
        return box.right < of.left or box.left > of.right

    turned = (glyph.box for glyph in glyphs if not glyph.upright and glyph.text.isalpha())
    yield sum(is_outside(box, body) and is_outside(box, inner) for box in turned) > 3
    outside = [span for span in spans if is_outside(span.box, body)]
    for span in outside if len(outside) < 2 * len(prose) else ():  # more are a table's columns
        if sum(map(str.isalpha, span.text)) > 3:
            line = min(prose, key=lambda each: abs(each.y - span.y))
            # A list's term is drawn just before its line, and is read there.
            is_term = span.order < line.order and line.line - span.line <= 1
            is_beside = abs(line.y - span.y) < line.size and not is_term
            is_halfway = inner.bottom + 50 < span.y < inner.top - 50
            is_in_margin = is_outside(span.box, inner) and (is_halfway or is_beside)
            yield is_in_margin or (is_beside and span.right < body.left)
