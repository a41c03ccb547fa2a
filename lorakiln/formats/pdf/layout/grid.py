"""Turns a grid of cells into a table, and tells which of its rows name the columns."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from lorakiln.formats.headers import LONGEST_NAME, Header, guess_header
from lorakiln.formats.pdf.content.glyphs import Glyph, text_of
from lorakiln.formats.pdf.layout.direction import is_right_to_left
from lorakiln.formats.pdf.layout.forms import FIELD
from lorakiln.formats.pdf.layout.spans import is_number, lines_of, rows_of, spans_of
from lorakiln.formats.pdf.pages import Table

_YEAR = re.compile(r"(?:19|20)\d\d(?:[-/\u2013]\d{2,4})?\W*")
_PROMPT = re.compile(r"\D[:\uff1a]")
_MOST_HEADER_ROWS = 5
_LONGEST_REPEAT = 200  # characters of a merged cell that each of its places gets


@dataclass(eq=False)
class GridCell:
    """A table's cell. A merged one is the same object in several places of the grid."""

    glyphs: list[Glyph] = field(default_factory=list)
    text: str = ""

    def add(self, glyphs: list[Glyph]) -> "GridCell":
        self.glyphs += glyphs
        for line in lines_of(glyphs):
            text = re.sub(r"(?: ?\.){5,}| \.{2,}$", "", text_of(line))
            broken = re.search(r"\x02$|\w-$", self.text)
            self.text = re.sub(r"(?<=[^\W\d])-$", "\x02", self.text)
            self.text += text if broken else f" {text}"
        self.text = self.text.strip()
        return self


Grid = list[list[GridCell]]


def table_of(grid: Grid, edges: list[float]) -> Table:
    """Returns the table, with a header of several rows joined into one."""
    if is_right_to_left("".join(cell.text for row in grid for cell in row)):
        grid = [row[::-1] for row in grid]
    header = header_of(grid)
    depth = _header_depth(grid) if header != "none" else 0
    names = [
        " ".join(cell.text for cell in dict.fromkeys(column) if cell.text)
        for column in zip(*grid[:depth], strict=True)
    ]
    seen: set[GridCell] = set()
    rows = [names] if depth else []
    for row in grid[depth:]:
        rows.append([])
        for cell in row:
            once = len(cell.text) > _LONGEST_REPEAT or row[0] is row[-1]
            rows[-1].append("" if once and cell in seen else cell.text)
            seen.add(cell)
    return Table(rows, "sure" if depth > 1 else header, edges)


def header_of(grid: Grid) -> Header:
    first, body = grid[0], grid[1:]
    filled = [cell for cell in first if cell.text]
    is_form = any(glyph.style is FIELD for cell in first for glyph in cell.glyphs)
    is_form = is_form or sum(bool(_PROMPT.search(cell.text)) for cell in filled) > len(filled) / 2
    if not body or is_form or not filled or is_key_value(grid):
        return "none"
    below = [cell for row in body[:8] for cell in row[1:] if cell.text]
    names_all = len(filled) >= len(first) - 1
    has_blank_corner = names_all and not first[0].text and all(row[0].text for row in body)
    has_values = has_figures(first) or any(len(cell.text) > LONGEST_NAME for cell in first)
    figures = numeric_columns(body, share=1 if len(first) == 2 else 0.6)
    return guess_header(
        is_bold=all(map(_is_bold, filled)),
        is_body_bold=sum(map(_is_bold, below)) > len(below) / 2,
        could_name=has_blank_corner or not has_values,
        has_blank_corner=has_blank_corner,
        is_over_figures=names_all and any(first[index].text for index in figures),
        is_pairs=len(first) <= 2,
    )


def is_key_value(grid: Grid) -> bool:
    prompts = [row[0].text.endswith((":", "\uff1a")) for row in grid]
    return prompts[0] and sum(prompts) > len(grid) / 2


def numeric_columns(grid: Grid, share: float = 0.6) -> list[int]:
    columns = ([cell.text for cell in column if cell.text] for column in zip(*grid, strict=True))
    return [
        index
        for index, texts in enumerate(columns)
        if index and texts and sum(map(is_number, texts)) >= share * len(texts)
    ]


def crowded_lines(grid: Grid) -> int:
    """Counts the lines that have several columns within one cell."""
    cells = {cell for row in grid for cell in row if not _PROMPT.search(cell.text)}
    lines = (line for cell in cells for line in rows_of(spans_of(cell.glyphs, 1.2)))
    return sum(
        any(is_number(span.text) for span in line[1:]) and len(line[0].text) + len(line) > 3
        for line in lines
    )


def _header_depth(grid: Grid) -> int:
    depth = 1
    for above, row in pairwise(grid[: min(_MOST_HEADER_ROWS, len(grid) - 1)]):
        groups = any(
            a is b and a.text and c is not d
            for (a, b), (c, d) in zip(pairwise(above), pairwise(row), strict=True)
        )
        figures = numeric_columns(grid[depth + 1 :])
        over_figures = not (above[0].text and row[0].text) and any(row[n].text for n in figures)
        shares = above[0] is row[0] and above[0].text
        if not (groups and shares) and (has_figures(row) or not (groups or over_figures)):
            break
        depth += 1
    return depth


def has_figures(row: list[GridCell]) -> bool:
    numbers = [cell.text for cell in row if is_number(cell.text)]
    return bool(numbers) and not (len(numbers) > 1 and all(map(_YEAR.fullmatch, numbers)))


def _is_bold(cell: GridCell) -> bool:
    return 2 * sum(glyph.style.bold for glyph in cell.glyphs) > len(cell.glyphs)
