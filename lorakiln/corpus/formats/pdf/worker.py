"""Runs PDFium for `pdf_pages`: reads a PDF on standard input, and prints JSON for each page."""

import ctypes
import json
import math
import resource
import signal
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

import pypdfium2 as pdfium
from pypdfium2 import raw

from lorakiln.corpus import limits
from lorakiln.corpus.formats.pdf.pages import REFUSED, Line, Page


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
        raise ValueError("it is cut short; copy it again")
    bookmarks = defaultdict(list)
    for bookmark in document.get_toc():
        if destination := bookmark.get_dest():
            bookmarks[destination.get_index()].append((bookmark.level + 1, bookmark.get_title()))
    for number, page in enumerate(document):
        yield Page(list(_lines(page.get_textpage())), bookmarks[number], _is_picture(page))
        page.close()


def _lines(page: pdfium.PdfTextPage) -> Iterator[Line]:
    codes = (raw.FPDFText_GetUnicode(page, index) for index in range(page.count_chars()))
    start = 0
    for text in "".join(chr(min(code, sys.maxunicode)) for code in codes).split("\n"):
        if text.strip():
            first, last = start + len(text) - len(text.lstrip()), start + len(text.rstrip()) - 1
            size = sorted(_size(page, index) for index in (first, _middle(text) + start, last))[1]
            yield Line(text.strip(), size, _baseline(page, first), _baseline(page, last))
        start += len(text) + 1


def _middle(text: str) -> int:
    """Returns the index of the middle non-space character. PDFium's added spaces have no font."""
    marks = [index for index, character in enumerate(text) if not character.isspace()]
    return marks[len(marks) // 2]


def _size(page: pdfium.PdfTextPage, index: int) -> float:
    """Returns the font size after scaling, since many programs set every font to one point."""
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(page, index, matrix)
    return round(abs(raw.FPDFText_GetFontSize(page, index)) * math.hypot(matrix.c, matrix.d), 1)


def _baseline(page: pdfium.PdfTextPage, index: int) -> float:
    x, y = ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetCharOrigin(page, index, x, y)
    return y.value


def _is_picture(page: pdfium.PdfPage) -> bool:
    width, height = page.get_size()
    bounds = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return any(
        (right - left) * (top - bottom) > width * height / 2 for left, bottom, right, top in bounds
    )


if __name__ == "__main__":
    main()
