"""Finds checkboxes that are drawn as shapes, as Word exports them."""

from lorakiln.formats.pdf.content.annotations import FormField
from lorakiln.formats.pdf.content.drawing import Drawing
from lorakiln.formats.pdf.content.glyphs import Glyph
from lorakiln.formats.symbol_fonts import CHECKED, UNCHECKED

_MOST_SQUARES = 300  # more are a chart's markers


def drawn_checkboxes(drawing: Drawing, glyphs: list[Glyph]) -> list[FormField]:
    """Returns the empty or ticked squares that have a label, if any of them is ticked."""
    fields = []
    for box in drawing.squares if len(drawing.squares) <= _MOST_SQUARES else ():
        level = [g for g in glyphs if box.bottom < g.centre[1] < box.top and g.text.isalnum()]
        labels = [g.box.left for g in level if 0 <= g.box.left - box.right < 4 * g.size]
        if labels and not any(box.holds(*glyph.centre) for glyph in level):
            reach = box.grown(0.4 * box.width)
            is_ticked = any(
                reach.holds(each.left, each.bottom) and reach.holds(each.right, each.top)
                for each in drawing.curves
            )
            value = CHECKED if is_ticked else UNCHECKED
            to_label = box._replace(right=min(labels))
            fields.append(FormField(box=to_label, name="", value=value, is_checkbox=True))
    return fields if any(field.value == CHECKED for field in fields) else []
