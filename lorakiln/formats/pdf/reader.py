"""Converts a PDF's text and tables to Markdown, with headings from bookmarks or larger type."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace

from lorakiln.formats.converted import Converted
from lorakiln.formats.errors import FormatError
from lorakiln.formats.markdown import escaped
from lorakiln.formats.office import table_row
from lorakiln.formats.pdf.contents import without_contents
from lorakiln.formats.pdf.headings import heading_levels
from lorakiln.formats.pdf.hyphens import Hyphens
from lorakiln.formats.pdf.margins import without_margins
from lorakiln.formats.pdf.pages import Line, Omission, Page, pdf_pages
from lorakiln.formats.pdf.spacing import apart, body_size, line_spacing
from lorakiln.formats.pdf.tables import with_tables_joined

_DOCLING = "--set source.converter=docling"
_OCR = f"run it through OCR first, or use {_DOCLING}"
_OMISSIONS: dict[Omission, str] = {
    "hidden": "left out text that can't be seen ({})",
    "struck": "left out struck-through text ({})",
    "table": f"a table may be misread ({{}}): check it, or use {_DOCLING}",
    "digit": "a number changes font midway, so a sign may be misread as a digit ({}): check it",
    "form": "can't read an XFA form ({}): print it to a new PDF",
    "formula": "a formula may be misread, as a fraction loses its bar ({}): check it",
    "picture": "left out small pictures that may be a table's ticks, or a diagram's ({}): check it",
    "margin": "text in a side margin may be mixed into the body ({}): check it, or crop the page",
    "inverted": "upside-down text may be read out of order ({}): rotate the page",
}
_MAX_SCAN_CHARACTERS = 50  # a scanned page may carry a little text, such as its number
_UNMAPPED = re.compile("[\0\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_SOFT_HYPHEN = re.compile("[\xad\ufffe]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")


def read_pdf(data: bytes) -> Converted:
    pages = pdf_pages(data)
    warnings = list(_check_legible(pages))
    pages = _rewritten(pages, _cleaned)
    hyphens = Hyphens(line.text for page in pages for line in page.lines)
    spacing = line_spacing(pages)
    pages = without_margins(pages, spacing)
    body = body_size(pages)
    pages = without_contents(pages)
    pages = _rewritten(
        pages, lambda text: " ".join(hyphens.mended(text).replace("\x02", "").split())
    )
    pages = with_tables_joined(pages)
    tables = (line.table for page in pages for line in page.lines if line.table)
    headers = frozenset(table_row(table.rows[0]) for table in tables if table.header != "none")
    text = "".join(_markdown(pages, heading_levels(pages, body), spacing))
    return Converted("", text, headers, (*warnings, *_omissions(pages)))


def _check_legible(pages: list[Page]) -> Iterator[str]:
    texts = ["".join(line.text for line in page.lines) for page in pages]
    scans = {
        n
        for n, page in enumerate(pages)
        if page.is_picture and len(texts[n]) < _MAX_SCAN_CHARACTERS
    }
    if all(number in scans or not text for number, text in enumerate(texts)):
        raise FormatError(
            "; ".join(["it has no text, so it may be scanned", _OCR, *_omissions(pages)])
        )
    unmapped = [len(_UNMAPPED.findall(text)) for text in texts]
    if sum(unmapped) > sum(map(len, texts)) / 5:
        raise FormatError(f"its fonts don't say which letters they draw; {_OCR}")
    if scans:
        yield f"skipped scanned {_named(sorted(scans))}: {_OCR}"
    if garbled := [n for n, text in enumerate(texts) if unmapped[n] > len(text) / 5]:
        yield f"fonts don't say which letters they draw ({_named(garbled)}): {_OCR}"
    if scrambled := [n for n, text in enumerate(texts) if _lacks_vowels(text)]:
        yield f"fonts may name the wrong letters ({_named(scrambled)}): check it, or {_OCR}"


def _lacks_vowels(text: str) -> bool:
    """Detects scrambled Latin letters, of which a third or more would otherwise be vowels."""
    letters = [each for each in unicodedata.normalize("NFD", text.lower()) if each.isalpha()]
    latin = [letter for letter in letters if letter.isascii()]
    is_latin = len(latin) > max(100, len(letters) * 0.9, len(text) / 2)
    return is_latin and sum(letter in "aeiouy" for letter in latin) < 0.22 * len(latin)


def _omissions(pages: list[Page]) -> Iterator[str]:
    for kind, message in _OMISSIONS.items():
        if numbers := [number for number, page in enumerate(pages) if kind in page.omissions]:
            yield message.format(_named(numbers))


def _named(numbers: list[int]) -> str:
    listed = ", ".join(str(number + 1) for number in numbers[:10])
    if len(numbers) > 10:
        listed += ", ..."
    return f"pages {listed}" if len(numbers) > 1 else f"page {listed}"


def _rewritten(pages: list[Page], rewrite: Callable[[str], str]) -> list[Page]:
    def rewritten(line: Line) -> Line:
        table = line.table
        table = table and replace(table, rows=[list(map(rewrite, row)) for row in table.rows])
        return replace(line, text=rewrite(line.text), table=table)

    return [replace(page, lines=list(map(rewritten, page.lines))) for page in pages]


def _cleaned(text: str) -> str:
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return _UNMAPPED.sub("", _SOFT_HYPHEN.sub("", text)).strip()


def _markdown(
    pages: list[Page], levels: dict[tuple[int, int], int], spacing: float
) -> Iterator[str]:
    before, level_before = None, None
    for number, page in enumerate(pages):
        for index, line in enumerate(page.lines):
            level = levels.get((number, index))
            if before is None or before.table:
                is_new = True
            elif index == 0 or line.top > before.bottom + line.size:
                # A new page or column says nothing of paragraphs, so punctuation must.
                is_new = before.text.endswith((".", "!", "?", "\u3002")) or bool(level)
            else:
                is_new = apart(before, line, spacing)
            if line.table:
                yield "\n\n" + "\n".join(map(table_row, line.table.rows))
            elif level and level == level_before and not is_new:
                yield f" {line.text}"
            elif level:
                yield f"\n\n{'#' * min(level, 6)} {line.text}"
            else:
                yield ("\n\n" if is_new or level_before else "\n") + escaped(line.text)
            before, level_before = line, level
