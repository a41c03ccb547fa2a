"""Gives the signs in Symbol and Wingdings their Unicode. Word leaves them in the private area."""

from itertools import pairwise

from lorakiln.formats.pdf.content.glyphs import Glyph
from lorakiln.formats.symbol_fonts import BOXES, CHECKED, PRIVATE_START, TICKED, signs_of


def name_symbols(glyphs: list[Glyph]) -> None:
    """Rewrites signs in place, but not those that may only be a list's bullets."""
    private = [glyph for glyph in glyphs if 0 <= ord(glyph.text) - PRIVATE_START < 256]
    if not private:
        return
    firsts = {glyph.line: glyph for glyph in reversed(glyphs)}
    lasts = {glyph.line: glyph for glyph in glyphs}
    dingbats = [glyph for glyph in private if b"wingdings" in glyph.style.font.lower()]
    is_form = any(_sign(glyph, "wingdings") == CHECKED for glyph in dingbats)
    for glyph in private:
        is_bullet = firsts[glyph.line] is glyph and lasts[glyph.line].text.isascii()
        font = glyph.style.font.lower()
        if b"symbol" in font:
            sign = _sign(glyph, "symbol")
            if not (is_bullet and sign == "-"):
                glyph.text = sign
        elif b"wingdings" in font and not font.rstrip(b"-regular").endswith((b"2", b"3")):
            sign = _sign(glyph, "wingdings")
            # Boxes are bullets too, on a page where none is checked.
            is_decoration = not is_form if sign in BOXES else is_bullet
            if not is_decoration:
                glyph.text = sign


def _sign(glyph: Glyph, font: str) -> str:
    """Returns what a font draws for a glyph, or else its text. A ticked box counts as checked."""
    return glyph.text.translate(signs_of(font, "pdf")).replace(TICKED, CHECKED)


def has_doubtful_digit(glyphs: list[Glyph]) -> bool:
    """Detects a number that changes font midway. Publishers' symbol fonts call a minus sign 2."""
    return any(
        first.text.isdecimal()
        and second.text.isdecimal()
        and not second.spaced
        and first.style.font != second.style.font
        and (first.size, first.y, first.style.bold) == (second.size, second.y, second.style.bold)
        and first.box.grown(0.2 * first.size).meets(second.box)
        for first, second in pairwise(glyphs)
    )
