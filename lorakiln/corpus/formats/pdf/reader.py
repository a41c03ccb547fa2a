"""Converts a PDF's text to Markdown, with headings from bookmarks or larger type."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

from lorakiln.corpus.formats.converted import Converted
from lorakiln.corpus.formats.markdown import escaped
from lorakiln.corpus.formats.pdf.pages import Line, Page, pdf_pages

_OCR = "run it through OCR first"
_MAX_SCAN_CHARACTERS = 50  # a scanned page may carry a little text, such as its number
_UNMAPPED = re.compile("[\0\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_JOINED_HYPHEN = re.compile("[\x02\xad\ufffe]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_LONGEST_HEADING = 200


def read_pdf(data: bytes) -> Converted:
    pages = pdf_pages(data)
    warnings = tuple(_check_legible(pages))
    pages = [replace(page, lines=[_cleaned(line) for line in page.lines]) for page in pages]
    spacing = _line_spacing(pages)
    pages = _without_margins(pages, spacing)
    levels = _levels_from_bookmarks(pages) or _levels_from_font_size(pages)
    return Converted("", "".join(_markdown(pages, levels, spacing)), warnings=warnings)


def _check_legible(pages: list[Page]) -> Iterator[str]:
    texts = ["".join(line.text for line in page.lines) for page in pages]
    scans = [
        n
        for n, page in enumerate(pages)
        if page.is_picture and len(texts[n]) < _MAX_SCAN_CHARACTERS
    ]
    if all(number in scans or not text for number, text in enumerate(texts)):
        raise ValueError(f"it has no text, so it may be scanned; {_OCR}")
    if sum(len(_UNMAPPED.findall(text)) for text in texts) > sum(map(len, texts)) / 5:
        raise ValueError(f"its fonts don't say which letters they draw; {_OCR}")
    if scans:
        numbers = ", ".join(str(number + 1) for number in scans[:10]) + ", ..." * (len(scans) > 10)
        yield f"skipped scanned pages ({numbers}): {_OCR}"


def _cleaned(line: Line) -> Line:
    text = line.text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = _UNMAPPED.sub("", _JOINED_HYPHEN.sub("", text))
    return replace(line, text=" ".join(text.split()))


def _line_spacing(pages: list[Page]) -> float:
    """Returns the usual distance between a paragraph's lines, as a multiple of the font size."""
    pairs = (pair for page in pages for pair in pairwise(page.lines))
    steps = [(a.bottom - b.top) / b.size for a, b in pairs if b.size and a.size == b.size]
    return median_low([step for step in steps if 0.8 < step < 2.5] or [1.2])


def _apart(above: Line, below: Line, spacing: float) -> bool:
    return abs(above.bottom - below.top) > 1.25 * spacing * min(above.size, below.size)


def _without_margins(pages: list[Page], spacing: float) -> list[Page]:
    """Drops running heads and page numbers: lines that stand apart, and recur but for digits."""

    def margins(page: Page) -> dict[Line, tuple[str, int]]:
        lines = sorted(page.lines, key=lambda line: -line.top)
        ends = [(lines[0], lines[:2]), (lines[-1], lines[-2:])] if len(lines) > 2 else []
        return {
            line: (re.sub(r"\d+", "0", line.text), round(line.top))
            for line, (above, below) in ends
            if _apart(above, below, spacing) and line.size <= body
        }

    body = _body_size(pages)
    found = [margins(page) for page in pages]
    counts = Counter(mark for marks in found for mark in marks.values())
    running = {mark for mark, count in counts.items() if count >= max(2, min(3, len(pages)))}
    return [
        replace(page, lines=[line for line in page.lines if marks.get(line) not in running])
        for page, marks in zip(pages, found, strict=True)
    ]


def _body_size(pages: list[Page]) -> float:
    sizes: Counter[float] = Counter()
    for page in pages:
        for line in page.lines:
            sizes[line.size] += len(line.text)
    return sizes.most_common(1)[0][0]


def _levels_from_bookmarks(pages: list[Page]) -> dict[tuple[int, int], int]:
    """Returns heading levels, keyed by page and line."""
    levels = {}
    for number, page in enumerate(pages):
        for level, name in page.bookmarks:
            matches = [
                i for i, line in enumerate(page.lines) if _key(line.text) == _key(name) != ""
            ]
            if matches:
                levels[number, max(matches, key=lambda i: page.lines[i].size)] = level
    return levels


def _key(heading: str) -> str:
    """Reduces a heading to its letters, since a bookmark may lack the heading's number."""
    return "".join(re.findall(r"[^\W\d_]+", heading.casefold()))


def _levels_from_font_size(pages: list[Page]) -> dict[tuple[int, int], int]:
    body = _body_size(pages)
    sizes = {
        (number, index): line.size
        for number, page in enumerate(pages)
        for index, line in enumerate(page.lines)
        if line.size > 1.12 * body and len(line.text) < _LONGEST_HEADING and _key(line.text)
    }
    ranks = sorted(set(sizes.values()), reverse=True)
    return {place: ranks.index(size) + 1 for place, size in sizes.items()}


def _markdown(
    pages: list[Page], levels: dict[tuple[int, int], int], spacing: float
) -> Iterator[str]:
    before, level_before = None, None
    for number, page in enumerate(pages):
        for index, line in enumerate(page.lines):
            level = levels.get((number, index))
            if before is None or index == 0 or line.top > before.bottom + line.size:
                # A new page or column says nothing of paragraphs, so punctuation must.
                apart = before is None or before.text.endswith((".", "!", "?", "\u3002"))
                apart = apart or bool(level)
            else:
                apart = _apart(before, line, spacing)
            if level and level == level_before and not apart:
                yield f" {line.text}"
            elif level:
                yield f"\n\n{'#' * min(level, 6)} {line.text}"
            else:
                yield ("\n\n" if apart or level_before else "\n") + escaped(line.text)
            before, level_before = line, level
