"""Puts each value of a filled form after its label."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from lorakiln.formats.pdf.content.annotations import FormField
from lorakiln.formats.pdf.content.geometry import Box
from lorakiln.formats.pdf.content.glyphs import Glyph, Style
from lorakiln.formats.pdf.layout.spans import GlyphSpan, rows_of, spans_of

_PROMPT = re.compile(r"(?:[:\uff1a]|___)$")
FIELD = Style(size=10)  # the style of every value


def with_fields(glyphs: list[Glyph], fields: list[FormField]) -> list[Glyph]:
    spans = spans_of(glyphs) if fields else []
    values = []
    for field in sorted(fields, key=lambda field: (-round(field.box.top), field.box.left)):
        if field.value and (value := _placed(field, spans, fields)):
            values.append(value)
            value.order += len(values) * 1e-9
    return sorted(glyphs + values, key=lambda glyph: glyph.order)


def join_late_values(spans: list[GlyphSpan], lines: list[list[Glyph]]) -> None:
    """Moves text into the line of its label, as in a flattened form, which draws values last."""
    ranks = {glyph: rank for rank, line in enumerate(lines) for glyph in line}
    late = [
        (label, value)
        for row in rows_of(spans)
        for label, value in pairwise(row)
        if not 0 <= ranks[value.glyphs[0]] - ranks[label.glyphs[0]] <= 1
        if not _PROMPT.search(value.text)
    ]
    prompted = {round(label.left) for label, _ in late if _PROMPT.search(label.text)}
    # Without a colon, only its type tells a label from a line of a block beside another.
    typed = [(label, value) for label, value in late if _differ(label, value)]
    starts = Counter(round(label.left) for label, _ in typed)
    for label, value in late:
        is_prompt = round(label.left) in prompted and (
            _PROMPT.search(label.text) or not label.is_prose
        )
        if is_prompt or (starts[round(label.left)] > 1 and _differ(label, value)):
            value.glyphs[0].spaced = True
            for index, glyph in enumerate(value.glyphs, start=1):
                glyph.line, glyph.order = label.line, label.glyphs[-1].order + index * 1e-6


def _differ(label: GlyphSpan, value: GlyphSpan) -> bool:
    one, other = label.glyphs[0].style, value.glyphs[0].style
    is_short = len(label.text) < 40 and len(value.text) < 40 and label.text[:2].isalpha()
    is_level = abs(label.y - value.y) < 3 and label.order < value.order and label.right < value.left
    return is_short and is_level and (one.font, one.colour) != (other.font, other.colour)


def _placed(field: FormField, spans: list[GlyphSpan], fields: list[FormField]) -> Glyph | None:
    box = field.box
    level = [
        span for span in spans if box.bottom - 0.2 * span.size < span.y + 0.2 * span.size < box.top
    ]
    if level:  # of the lines beside a tall field, the label is the last of the first
        near = min(level, key=lambda span: max(span.left - box.right, box.left - span.right, 0))
        level = [span for span in level if abs(span.y - near.y) < 0.5 * near.size]
    row = [glyph for span in level for glyph in span.glyphs]
    row.sort(key=lambda glyph: glyph.centre[0])
    place = sum(glyph.centre[0] < box.left + 2 for glyph in row)
    while 0 < place < len(row) and row[place].text.isalnum() and not row[place].spaced:
        place -= 1  # a field that overlaps a word doesn't split it
    left, right = row[place - 1] if place else None, row[place] if place < len(row) else None
    if field.is_checkbox and right and right.box.left - box.right < 2 * right.size:
        right.spaced = True
        return _beside(right, field.value, box, -0.1)
    prompted = left is not None and left.text in ":\uff1a_?$€£"
    if not field.name and not prompted:
        return None
    if left and prompted and _is_clear(Box(left.box.right, left.y, box.left, left.y), fields):
        return _beside(left, field.value, box, 0.1)
    label = None if field.is_checkbox else _label_over_or_under(field, spans, fields, left)
    if label:
        last = label.glyphs[-1]
        colon = "" if last.text in ":?\uff1a" else ": "
        return _beside(last, field.value, last.box, 0.1, colon)
    if left:
        in_sentence = right and right.text.islower()
        if left.text.isalpha() and not (
            in_sentence or field.is_checkbox or _in_a_grid(field, fields)
        ):
            left.text += ":"
        return _beside(left, field.value, box, 0.1)
    higher = [span for span in spans if span.y > box.bottom]
    above = min(higher, key=lambda span: (span.y, -span.right), default=None)
    order = above.glyphs[-1].order + 0.2 if above else -1
    named = f"{field.name}: {field.value}"
    text = field.value if _in_a_grid(field, fields) else named
    return Glyph(text, box, box.bottom + 3, 10, FIELD, -1 - abs(box.bottom), order, True)


def _label_over_or_under(
    field: FormField, spans: list[GlyphSpan], fields: list[FormField], left: Glyph | None
) -> GlyphSpan | None:
    box = field.box
    aligned = [span for span in spans if box.left - span.size < span.left < box.right]
    if left:  # then only a label that starts where the field does is more likely
        aligned = [span for span in aligned if abs(span.left - box.left) < span.size]
    reach = 1 if left else 2.5
    over = [span for span in aligned if -1.2 < (span.y - box.top) / span.size < reach]
    under = [span for span in aligned if 0 < (box.bottom - span.y) / span.size < 1.5 and not left]
    labels = [(abs(span.y - box.top), span) for span in over if span.y > box.bottom + span.size]
    labels += [(box.bottom - span.y + 0.5 * span.size, span) for span in under]
    if not labels or _in_a_grid(field, fields):
        return None
    return min(labels, key=lambda label: (round(label[0]), label[1].left))[1]


def _in_a_grid(field: FormField, fields: list[FormField]) -> bool:
    """Tells whether a field has others beside it, and so close over or under that no label fits."""
    box, others = field.box, [other.box for other in fields if other is not field]
    stacked = (each.meets(box.grown(6)) and abs(each.left - box.left) < 2 for each in others)
    return any(stacked) and any(abs(each.top - box.top) < 2 for each in others)


def _is_clear(path: Box, fields: list[FormField]) -> bool:
    return not any(
        path.left <= each.box.right < path.right and each.box.meets(path) for each in fields
    )


def _beside(anchor: Glyph, text: str, box: Box, step: float, colon: str = "") -> Glyph:
    # The offset keeps several values after one label in their order from left to right.
    order = anchor.order + step + max(box.left - anchor.box.left, 0) * 1e-5
    width = min(box.width, 0.5 * anchor.size * len(text))
    box = box._replace(right=box.left + width)
    return replace(anchor, text=colon + text, box=box, style=FIELD, order=order, spaced=not colon)
