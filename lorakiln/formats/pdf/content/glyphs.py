"""Reads a page's characters, each with its place and style, in the order of PDFium's text."""

import ctypes
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import pypdfium2 as pdfium
from pypdfium2 import raw

from lorakiln.formats.pdf.content.geometry import Box

_BOLD = re.compile(rb"bold|black|heavy|demi|-medi$|bx\d", re.IGNORECASE)
_MONOSPACED = re.compile(rb"courier|mono(?!type)|monl|consol|menlo|tt\d+$", re.IGNORECASE)
_UNPAINTED = (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)


@dataclass(frozen=True)
class Style:
    size: float = 0  # after scaling, since many programs set every font to one point
    quarters: float = 0  # the quarter turns from horizontal, anticlockwise
    font: bytes = b""
    bold: bool = False
    monospaced: bool = False
    colour: tuple[int, ...] | None = (0, 0, 0)  # None where the text is not painted
    layer: int = -1  # the place in the drawing order


@dataclass(slots=True, eq=False)
class Glyph:
    text: str
    box: Box
    y: float  # of the baseline
    size: float
    style: Style
    line: float
    order: float
    spaced: bool  # a space comes before it
    upright: bool = True  # it runs the same way as most of the page

    @property
    def centre(self) -> tuple[float, float]:
        box = self.box
        y = self.y + 0.3 * self.size if self.upright else (box.bottom + box.top) / 2
        return (box.left + box.right) / 2, y


def text_of(glyphs: Iterable[Glyph]) -> str:
    return "".join(f" {each.text}" if each.spaced else each.text for each in glyphs).strip()


def words_of(glyphs: list[Glyph]) -> list[list[Glyph]]:
    words: list[list[Glyph]] = []
    for before, glyph in zip([None, *glyphs], glyphs, strict=False):
        touches = before and before.box.grown(0.2 * glyph.size).meets(glyph.box)
        if glyph.spaced or not (before and touches and _are_kin(before, glyph)):
            words.append([])
        words[-1].append(glyph)
    return words


def _are_kin(before: Glyph, glyph: Glyph) -> bool:
    """Tells whether glyphs that touch are of one word, and not figures drawn for two cells."""
    return before.style.layer == glyph.style.layer or (
        before.text.isalpha() and glyph.text.islower()
    )


def address(handle: ctypes.c_void_p) -> int:
    return int.from_bytes(bytes(handle), sys.byteorder)


def page_glyphs(page: pdfium.PdfTextPage, layers: dict[int, int]) -> tuple[list[Glyph], int]:
    """Returns the glyphs, turned so that most are horizontal, and the quarter turns that took."""
    glyphs, xs, styles = [], [], dict[int, Style]()
    line, spaced = 0, True
    handle, rect, x, y = page.raw, raw.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
    for index in range(page.count_chars()):
        text = chr(min(raw.FPDFText_GetUnicode(handle, index), sys.maxunicode))
        if text.isspace() and not "\x1c" <= text <= "\x1f":  # those are unmapped letters
            line, spaced = line + 1 if text == "\n" else line, True
            continue
        owner = address(raw.FPDFText_GetTextObject(handle, index))
        if owner not in styles:
            styles[owner] = _style(page, index, layers.get(owner, -1))
        raw.FPDFText_GetLooseCharBox(handle, index, rect)
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        box, style = Box(rect.left, rect.bottom, rect.right, rect.top), styles[owner]
        if not math.isfinite(sum(box) + x.value + y.value):
            box, x.value, y.value = Box(0, 0, 0, 0), 0, 0
        glyphs.append(Glyph(text, box, y.value, style.size, style, line, index, spaced))
        xs.append(x.value)
        # PDFium writes U+0002 for a hyphen at a line's end, and leaves out the line break.
        line, spaced = line + 1 if text == "\x02" else line, False
    turns = Counter(round(glyph.style.quarters) % 4 for glyph in glyphs)
    quarters = max(turns, key=turns.__getitem__, default=0)
    for glyph, origin in zip(glyphs, xs, strict=True):
        glyph.upright = abs((glyph.style.quarters - quarters + 2) % 4 - 2) < 0.1
        if quarters:
            glyph.box = glyph.box.turned(quarters)
            glyph.y = (-origin, -glyph.y, origin)[quarters - 1]
    return glyphs, quarters


def _style(page: pdfium.PdfTextPage, index: int, layer: int) -> Style:
    matrix, name = raw.FS_MATRIX(), ctypes.create_string_buffer(128)
    raw.FPDFText_GetMatrix(page, index, matrix)
    raw.FPDFText_GetFontInfo(page, index, name, len(name), None)
    size = raw.FPDFText_GetFontSize(page, index)
    mode = raw.FPDFTextObj_GetTextRenderMode(raw.FPDFText_GetTextObject(page, index))
    outlined = mode in (raw.FPDF_TEXTRENDERMODE_STROKE, raw.FPDF_TEXTRENDERMODE_STROKE_CLIP)
    *rgb, alpha = channels = [ctypes.c_uint(value) for value in (0, 0, 0, 255)]
    (raw.FPDFText_GetStrokeColor if outlined else raw.FPDFText_GetFillColor)(page, index, *channels)
    if not math.isfinite(size * (matrix.a + matrix.b + matrix.c + matrix.d)):
        return Style()
    return Style(
        size=round(abs(size) * math.hypot(matrix.c, matrix.d), 1),
        quarters=math.atan2(matrix.b * size, matrix.a * size) / (math.pi / 2),
        font=name.value,
        bold=bool(_BOLD.search(name.value)),
        monospaced=bool(_MONOSPACED.search(name.value)),
        colour=tuple(each.value for each in rgb) if alpha and mode not in _UNPAINTED else None,
        layer=layer,
    )
