"""Gives the signs in Symbol and Wingdings their Unicode. Word leaves them in the private area."""

from itertools import pairwise

from lorakiln.formats.pdf.content.glyphs import Glyph

_PRIVATE = 0xF000
_SYMBOL = {
    **dict(zip(b"abdglmpsDW", "αβδγλμπσΔΩ", strict=True)),
    **dict(zip(b"-+<=>\xa3\xb0\xb1\xb3\xb4\xb9\xbb", "-+<=>≤°±≥×≠≈", strict=True)),  # noqa: RUF001
}
_TICKS = {0xFB: "✗", 0xFC: "✓"}
_CHECKED = dict.fromkeys((0x78, 0xFD, 0xFE), "☒")
_UNCHECKED = dict.fromkeys((0x6F, 0x71, 0x72, 0xA8), "☐")


def name_symbols(glyphs: list[Glyph]) -> None:
    """Rewrites signs in place, but not those that may only be a list's bullets."""
    private = [glyph for glyph in glyphs if 0 <= _code(glyph) < 256]
    if not private:
        return
    firsts = {glyph.line: glyph for glyph in reversed(glyphs)}
    lasts = {glyph.line: glyph for glyph in glyphs}
    dingbats = [glyph for glyph in private if b"wingdings" in glyph.style.font.lower()]
    boxes = _CHECKED | _UNCHECKED if any(_code(glyph) in _CHECKED for glyph in dingbats) else {}
    for glyph in private:
        is_bullet = firsts[glyph.line] is glyph and lasts[glyph.line].text.isascii()
        font, names = glyph.style.font.lower(), {}
        if b"symbol" in font and not (is_bullet and _code(glyph) == ord("-")):
            names = _SYMBOL
        elif b"wingdings" in font and not font.rstrip(b"-regular").endswith((b"2", b"3")):
            names = boxes if is_bullet else boxes | _TICKS
        glyph.text = names.get(_code(glyph), glyph.text)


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


def _code(glyph: Glyph) -> int:
    return ord(glyph.text) - _PRIVATE
