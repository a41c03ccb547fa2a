"""Finds the text that a person would not read on a page: hidden, or struck through."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby

import pypdfium2 as pdfium

from lorakiln.formats.pdf.content.drawing import Drawing
from lorakiln.formats.pdf.content.geometry import Box, around
from lorakiln.formats.pdf.content.glyphs import Glyph, words_of

_WHITE = (255, 255, 255)
_MOST_FILLS = 500  # the largest are kept, since a chart may have many thousands of small ones
_RENDERED_SIDE = 1600  # pixels
_FAINTEST = 6  # grey levels, between a word and its background


def hidden_glyphs(
    page: pdfium.PdfPage, quarters: int, glyphs: list[Glyph], drawing: Drawing
) -> Iterator[Glyph]:
    """Yields the glyphs that leave no mark, except for the OCR layer of a scan."""
    paper = Box(*page.get_bbox()).turned(quarters)
    fills = sorted(drawing.fills, key=lambda fill: -fill.box.width * fill.box.height)[:_MOST_FILLS]
    plain_colour = cache(lambda: _plain_colours(page, quarters))
    is_ocr = sum(glyph.style.colour is None for glyph in glyphs) > len(glyphs) / 2
    for _, group in groupby(glyphs, lambda glyph: (glyph.line, glyph.style.layer)):
        run = list(group)
        box, style = around(glyph.box for glyph in run), run[0].style
        on_image = any(image.meets(box) for image in drawing.images[:_MOST_FILLS])
        if not paper.meets(box):
            yield from run
        elif style.colour is None:
            if not on_image and (not is_ocr or plain_colour()(box)):
                yield from run
        else:
            # The picture alone would not do: a font that this machine lacks leaves no mark either.
            near = [fill for fill in fills if fill.box.meets(box)]
            optional, white = style.layer in drawing.optional, _alike(style.colour, _WHITE)
            for word in words_of(run) if optional or white or near else ():
                here = [fill for fill in near if fill.box.holds(*word[len(word) // 2].centre)]
                covered = optional or any(fill.layer > style.layer >= 0 for fill in here)
                if covered or white or any(_alike(fill.colour, style.colour) for fill in here):
                    shown = plain_colour()(_core(word))
                    if shown and (covered or _alike(shown, style.colour)):
                        yield from word


def struck_glyphs(glyphs: list[Glyph], rules: list[Box], strikeouts: list[Box]) -> Iterator[Glyph]:
    """Yields the glyphs under a strikeout, or under a rule that starts and ends with its text."""
    level = sorted((glyph for glyph in glyphs if glyph.upright), key=lambda glyph: glyph.centre[1])
    heights = [glyph.centre[1] for glyph in level]
    for box in strikeouts:
        band = level[bisect_left(heights, box.bottom) : bisect_right(heights, box.top)]
        yield from (glyph for glyph in band if box.holds(*glyph.centre))
    for rule in {rule for rule in rules if rule.width}:
        band = level[bisect_left(heights, rule.top - 4) : bisect_right(heights, rule.top + 4)]
        crossed = [
            glyph
            for glyph in band
            if rule.left < glyph.centre[0] < rule.right
            and 0.15 * glyph.size < rule.top - glyph.y < 0.48 * glyph.size
        ]
        if any(glyph.text.isalnum() and glyph.style.colour for glyph in crossed):
            box, size = around(glyph.box for glyph in crossed), crossed[0].size
            fits = max(abs(box.left - rule.left), abs(box.right - rule.right)) < 0.7 * size
            if fits and sum(glyph.box.width for glyph in crossed) > rule.width / 2:
                yield from crossed


def _core(word: list[Glyph]) -> Box:
    """Returns the part of a word's box that its neighbours and a redaction's edge stay out of."""
    box, first = around(glyph.box for glyph in word), word[0]
    if first.upright and any(glyph.text.isalnum() for glyph in word):
        inset = min(0.2 * first.size, box.width / 8)
        return Box(box.left + inset, first.y, box.right - inset, first.y + 0.5 * first.size)
    return box


def _alike(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return all(abs(a - b) <= _FAINTEST for a, b in zip(one, other, strict=True))


def _plain_colours(page: pdfium.PdfPage, quarters: int) -> Callable[[Box], tuple[int, ...]]:
    """Renders the page, and returns a function that gives a box's colour if it has only one."""
    paper, rotation = Box(*page.get_bbox()), page.get_rotation()
    scale = _RENDERED_SIDE / max(*page.get_size(), 1)
    bitmap = page.render(
        scale, -rotation % 360, draw_annots=False, may_draw_forms=False, rev_byteorder=True
    )
    pixels, step = bytes(bitmap.buffer), bitmap.n_channels

    def plain_colour(box: Box) -> tuple[int, ...]:
        box = box.turned(-quarters)
        left, right = (int((x - paper.left) * scale) for x in (box.left, box.right))
        top, bottom = (int((paper.top - y) * scale) for y in (box.top, box.bottom))
        left, right = max(left, 0) * step, min(max(right, 0) + 1, bitmap.width) * step
        starts = (row * bitmap.stride for row in range(max(top, 0), min(bottom + 1, bitmap.height)))
        patch = b"".join(pixels[start + left : start + right] for start in starts)
        channels = [set(patch[channel::step]) or {255} for channel in range(3)]
        lightest, darkest = tuple(map(max, channels)), tuple(map(min, channels))
        return lightest if _alike(lightest, darkest) else ()

    return plain_colour
