"""Runs PDFium for `pdf_pages`: reads a PDF on standard input, and prints JSON for each page."""

import json
import resource
import signal
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise

import pypdfium2 as pdfium
from pypdfium2 import raw

from lorakiln.formats import limits
from lorakiln.formats.errors import FormatError
from lorakiln.formats.pdf.content.annotations import form_fields, strikeouts
from lorakiln.formats.pdf.content.checkboxes import drawn_checkboxes
from lorakiln.formats.pdf.content.drawing import page_drawing
from lorakiln.formats.pdf.content.geometry import Box
from lorakiln.formats.pdf.content.glyphs import Glyph, page_glyphs
from lorakiln.formats.pdf.content.symbols import has_doubtful_digit, name_symbols
from lorakiln.formats.pdf.content.visibility import hidden_glyphs, struck_glyphs
from lorakiln.formats.pdf.doubts import doubts
from lorakiln.formats.pdf.layout.direction import in_reading_order
from lorakiln.formats.pdf.layout.forms import with_fields
from lorakiln.formats.pdf.layout.page import PageLayout, lay_out
from lorakiln.formats.pdf.layout.scripts import mark_scripts
from lorakiln.formats.pdf.pages import REFUSED, Omission, Page


def main() -> None:
    data = sys.stdin.buffer.read()
    with suppress(ValueError):  # macOS has no such limit, and a lower one may be in force
        resource.setrlimit(resource.RLIMIT_AS, (limits.PDF_MEMORY, limits.PDF_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(limits.PDF_PAGE_SECONDS)
    try:
        size = 0
        for page in _pages(data):
            size += sum(len(line.text) for line in page.lines)
            limits.check_size(size, limits.TEXT)
            print(json.dumps(asdict(page)))
            signal.alarm(limits.PDF_PAGE_SECONDS)
    except (ValueError, pdfium.PdfiumError) as error:
        print(_message(error), file=sys.stderr)
        sys.exit(REFUSED)


def _message(error: Exception) -> str:
    if isinstance(error, ValueError):
        return str(error)
    if getattr(error, "err_code", None) in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
        return "it is encrypted; save a copy without the password"
    return "it is not a PDF, or is damaged; export or copy it again"


def _pages(data: bytes) -> Iterator[Page]:
    document = pdfium.PdfDocument(data)
    if b"%%EOF" not in data[-limits.MIB :]:  # PDFium would make what it can of the rest
        raise FormatError("it is cut short; copy it again")
    document.init_forms()
    bookmarks = defaultdict(list)
    for bookmark in document.get_toc():
        if destination := bookmark.get_dest():
            bookmarks[destination.get_index()].append((bookmark.level + 1, bookmark.get_title()))
    layout = PageLayout()
    for number, page in enumerate(document):
        drawing = page_drawing(page)
        glyphs, quarters = page_glyphs(page.get_textpage(), drawing.layers)
        drawing, paper = drawing.turned(quarters), Box(*page.get_bbox()).turned(quarters)
        hidden = set(hidden_glyphs(page, quarters, glyphs, drawing))
        struck = set(struck_glyphs(glyphs, drawing.strokes, list(strikeouts(page, quarters))))
        glyphs = in_reading_order(_without(glyphs, hidden | struck))
        name_symbols(glyphs)
        mark_scripts(glyphs)
        fields = list(form_fields(page, quarters)) or drawn_checkboxes(drawing, glyphs)
        layout = lay_out(with_fields(glyphs, fields), drawing, layout)
        found: dict[Omission, object] = {
            "hidden": any(glyph.text.isalnum() for glyph in hidden),
            "struck": struck,
            "table": layout.has_lost_table,
            "digit": has_doubtful_digit(glyphs),
            "form": document.get_formtype() == raw.FORMTYPE_XFA_FULL,
            **doubts(glyphs, drawing, layout.lines, paper, page.get_rotation()),
        }
        area = paper.width * paper.height
        is_picture = any(image.width * image.height > area / 2 for image in drawing.images)
        omissions = [kind for kind, present in found.items() if present]
        yield Page(layout.lines, bookmarks[number], is_picture, paper.bottom, paper.top, omissions)
        page.close()


def _without(glyphs: list[Glyph], dropped: set[Glyph]) -> list[Glyph]:
    """Drops glyphs, and keeps the space before them."""
    for glyph, following in pairwise(glyphs):
        if glyph in dropped and glyph.spaced and following.text not in ".,;:!?)":
            following.spaced = True
    return [glyph for glyph in glyphs if glyph not in dropped]


if __name__ == "__main__":
    main()
