"""Puts each value of a filled form after its label."""

import re
from dataclasses import replace

from lorakiln.corpus.formats.pdf.content.annotations import FormField
from lorakiln.corpus.formats.pdf.content.geometry import Box
from lorakiln.corpus.formats.pdf.content.glyphs import Glyph, Style
from lorakiln.corpus.formats.pdf.layout.spans import Span, rows_of, spans_of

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


def join_late_values(glyphs: list[Glyph], spans: list[Span]) -> None:
    """Moves text into the line of its prompt, as in a flattened form, which draws values last."""
    ends = {glyph.line: index for index, glyph in enumerate(glyphs)}
    ranks = {line: rank for rank, line in enumerate(ends)}
    for row in rows_of(spans):
        for prompt, value in zip(row, row[1:], strict=False):
            late = not 0 <= ranks[value.line] - ranks[prompt.line] <= 1
            if late and _PROMPT.search(prompt.text) and not _PROMPT.search(value.text):
                value.glyphs[0].spaced = True
                for index, glyph in enumerate(value.glyphs, start=1):
                    glyph.line, glyph.order = prompt.line, prompt.glyphs[-1].order + index * 1e-6


def _placed(field: FormField, spans: list[Span], fields: list[FormField]) -> Glyph | None:
    box = field.box
    level = [
        span for span in spans if box.bottom - 0.2 * span.size < span.y + 0.2 * span.size < box.top
    ]
    if level:  # of the lines beside a tall field, the label is the last of the first
        near = min(level, key=lambda span: max(span.left - box.right, box.left - span.right, 0))
        level = [span for span in level if abs(span.y - near.y) < 0.5 * near.size]
    row = [glyph for span in level for glyph in span.glyphs]
    before = [glyph for glyph in row if glyph.centre[0] < box.left + 2]
    left = max(before, key=lambda glyph: glyph.centre[0], default=None)
    right = min((g for g in row if g.centre[0] >= box.left + 2), key=_x, default=None)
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
        return _beside(last, field.value, last.box, 0.1, ": " * (last.text not in ":?\uff1a"))
    if left:
        return _beside(left, field.value, box, 0.1)
    higher = [span for span in spans if span.y > box.bottom]
    above = min(higher, key=lambda span: (span.y, -span.right), default=None)
    order = above.glyphs[-1].order + 0.2 if above else -1
    named = f"{field.name}: {field.value}"
    text = field.value if _in_a_grid(field, fields) else named
    return Glyph(text, box, box.bottom + 3, 10, FIELD, -1 - abs(box.bottom), order, True)


def _label_over_or_under(
    field: FormField, spans: list[Span], fields: list[FormField], left: Glyph | None
) -> Span | None:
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
    """Tells whether fields lie beside this one, and so close over or under that no label fits."""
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


def _x(glyph: Glyph) -> float:
    return glyph.centre[0]
