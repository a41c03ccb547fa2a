"""Drops running heads, running feet and page numbers."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise, takewhile

from lorakiln.formats.pdf.pages import Line, Page
from lorakiln.formats.pdf.spacing import apart, body_size

_MARGIN = 0.15  # of the page's height
_NUMBER = re.compile(r"\d{1,9}")
_FOLIO = re.compile(r"^(\d{1,4})\t|\t(\d{1,4})$")
_PAGE_NUMBER = re.compile(r"\b(?:page|p\.|seite|p[aá]gina) ?\d|\d ?(?:of|/) ?\d|^\W*\d+\W*$", re.I)

Mark = tuple[object, ...]  # what a line has in common with the same line on other pages


def without_margins(pages: list[Page], spacing: float) -> list[Page]:
    body, least = body_size(pages), max(2, min(3, len(pages)))
    lone = [dict(_lone_lines(page, spacing, body)) for page in pages]
    lone_counts = Counter(mark for marks in lone for mark in marks.values())
    outer = [dict(_outer_lines(page, number, body)) for number, page in enumerate(pages)]
    counts = Counter(mark for marks in outer for mark in set().union(*marks.values()))

    def recurs(line: Line, marks: set[Mark]) -> bool:
        # A heading or a table may well come again on a few pages.
        needed = max(least, 0.4 * len(pages)) if line.size > body or line.table else least
        return any(counts[mark] >= needed for mark in marks)

    kept = []
    for page, alone, marks in zip(pages, lone, outer, strict=True):
        running = {line for line, mark in alone.items() if lone_counts[mark] >= least}
        recurring = running | {line for line in marks if recurs(line, marks[line])}
        sides = _sides(page)
        for side, opposite, sign in zip(sides, sides[::-1], (-1, 1), strict=True):
            block = list(takewhile(recurring.__contains__, side))
            inward = sorted(page.lines, key=lambda line: sign * line.top)[: len(block) + 1]
            ends = [
                end
                for end, pair in enumerate(pairwise(inward), start=1)
                if _is_gap(pair, spacing)
                if not (pair[1] in recurring and pair[1] in opposite)  # that would be all the page
            ]
            running.update(block[: max(ends, default=0)])
        kept.append(replace(page, lines=[line for line in page.lines if line not in running]))
    return kept if any(page.lines for page in kept) else pages


def _lone_lines(page: Page, spacing: float, body: float) -> Iterator[tuple[Line, Mark]]:
    """Yields the first and last lines if they stand apart. Any of their digits may change."""
    lines = sorted(page.lines, key=lambda line: -line.top)
    ends = [(lines[0], lines[:2]), (lines[-1], lines[-2:])] if len(lines) > 2 else []
    for line, (above, below) in ends:
        if apart(above, below, spacing) and line.size <= body and not line.table:
            yield line, (re.sub(r"\d+", "0", " ".join(line.text.split())), round(line.top))


def _sides(page: Page) -> tuple[list[Line], list[Line]]:
    """Returns the lines in the top margin and those in the bottom one, from the edge inwards."""
    depth = _MARGIN * (page.head - page.foot)
    heads = takewhile(
        lambda line: line.bottom > page.head - depth, sorted(page.lines, key=lambda line: -line.top)
    )
    feet = takewhile(
        lambda line: line.top < page.foot + depth, sorted(page.lines, key=lambda line: line.top)
    )
    return list(heads), list(feet)


def _outer_lines(page: Page, number: int, body: float) -> Iterator[tuple[Line, set[Mark]]]:
    """Yields the margins' lines. PDFium may part a row on one page and not on the next."""
    for side in _sides(page):
        for _, group in groupby(side, lambda line: round(line.top)):
            row = sorted(group, key=lambda line: line.left)
            whole = replace(row[0], text="\t".join(line.text for line in row))
            shared = set(_marks(whole, number, body)) if len(row) < 5 else set()
            yield from ((line, shared | set(_marks(line, number, body))) for line in row)


def _marks(line: Line, number: int, body: float) -> Iterator[Mark]:
    """Yields the line's text and height, also with each number counted from the page's own."""
    text, shapes = line.text, list[Mark]()
    shapes.append((text,))
    if line.size <= body or _PAGE_NUMBER.search(text):  # "Chapter 2" may be on page 2
        shapes += [
            (text[: match.start()], int(match[0]) - number, text[match.end() :])
            for match in list(_NUMBER.finditer(text))[:12]
        ]
    if line.size <= body and (folio := _FOLIO.search(text)):  # beside a section's changing name
        shapes.append((int(folio[1] or folio[2]) - number,))
    for shape in shapes:
        yield from ((*shape, round(line.top) + slack) for slack in (0, 1))


def _is_gap(pair: tuple[Line, Line], spacing: float) -> bool:
    below, above = sorted(pair, key=lambda line: line.top)
    return above.bottom > below.top and apart(above, below, spacing)
