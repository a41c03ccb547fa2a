"""Lays out a page as lines and tables, in reading order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median_low

from lorakiln.formats.pdf.content.drawing import Drawing
from lorakiln.formats.pdf.content.geometry import Box, around
from lorakiln.formats.pdf.content.glyphs import Glyph, text_of
from lorakiln.formats.pdf.layout.alignment import Column, columns_of, overlapped
from lorakiln.formats.pdf.layout.columns import regions
from lorakiln.formats.pdf.layout.forms import join_late_values
from lorakiln.formats.pdf.layout.grid import Grid, crowded_lines, table_of
from lorakiln.formats.pdf.layout.ruled import ruled_grids
from lorakiln.formats.pdf.layout.spans import SpanRow, lines_of, rows_of, spans_of
from lorakiln.formats.pdf.layout.unruled import blocks, is_table, looks_tabular, unruled_grid
from lorakiln.formats.pdf.pages import CONTENTS_ENTRY, Line, Table

_PRIVATE = re.compile("[\ue000-\uf8ff]+")  # signs without a name


@dataclass
class PageLayout:
    lines: list[Line] = field(default_factory=list)
    has_lost_table: bool = False
    columns: list[Column] = field(default_factory=list)  # of the last table that has no rules


def lay_out(glyphs: list[Glyph], drawing: Drawing, before: PageLayout) -> PageLayout:
    layout, tables = PageLayout(), list[tuple[Table, set[Glyph]]]()
    free = set(glyphs)

    def take(grid: Grid, table: Table) -> None:
        inside = {glyph for row in grid for cell in row for glyph in cell.glyphs}
        if inside <= free:
            free.difference_update(inside)
            tables.append((table, inside))
            unnamed = any(_PRIVATE.fullmatch(cell) for row in table.rows for cell in row)
            layout.has_lost_table |= unnamed or crowded_lines(grid) > 0

    # A table within another comes first, so that the outer one is taken for a frame.
    for grid, edges in sorted(ruled_grids(glyphs, drawing), key=lambda g: g[1][1] - g[1][0]):
        take(grid, _ruled_table(grid, edges))
    lines = lines_of(glyphs)
    entries = {line[0].line for line in lines if _is_entry(line)}
    parts, known = list(regions(rows_of(spans_of(free)))), before.columns
    for rows in (rows for part in parts for rows in blocks(part)):
        if sum(row[0].line in entries for row in rows) > len(rows) / 3:
            continue
        continued = len(rows[0]) > 2 and _keeps_to(rows, known)
        columns = known if continued else columns_of(rows)
        found = None if _is_cut(rows, drawing.rules) else unruled_grid(rows, columns)
        if found and (continued or is_table(found, rows)):
            take(found, table_of(found, [columns[0][0], columns[-1][1]]))
            layout.columns, known = columns, []
            merged = (a for row in found[2:] for a, b in pairwise(row) if a is b)
            layout.has_lost_table |= any(re.search(r"\d", cell.text) for cell in merged)
        elif looks_tabular(rows):
            layout.has_lost_table = True
    for line in lines:  # of a row, only its leaders are left
        if not free.issuperset(line) and not any(g.text.isalnum() for g in free.intersection(line)):
            free.difference_update(glyph for glyph in line if glyph.text in ".\u00b7\u2024\u2026")
    for part in parts:
        join_late_values([span for row in part for span in row if span.glyphs[0] in free], lines)
    layout.lines = _in_order(list(_unbroken(lines_of(free))), tables, drawing)
    return layout


def _in_order(
    lines: list[list[Glyph]], tables: list[tuple[Table, set[Glyph]]], drawing: Drawing
) -> list[Line]:
    """Returns lines and tables in drawing order, but a wide table after all that is above it."""
    placed = [(line[0].order, _line(line, drawing)) for line in lines]
    for table, inside in sorted(tables, key=lambda pair: -max(glyph.y for glyph in pair[1])):
        ys, size = [glyph.y for glyph in inside], median_low(glyph.size for glyph in inside)
        left, right = table.edges
        top, order = max(ys), min(glyph.order for glyph in inside)
        above = [(place, line) for place, line in placed if line.bottom > top]
        if all(left - (right - left) / 4 < line.left < right for _, line in above):
            order = max([order, *(place for place, _ in above)])
        text = " ".join(cell for row in table.rows for cell in row)
        placed.append((order, Line(text, size, top, min(ys), left, table=table)))
    return [line for _, line in sorted(placed, key=lambda pair: pair[0])]


def _ruled_table(grid: Grid, edges: list[float]) -> Table:
    """Returns the table. Where few cells line up, as in a form, each row has only its own."""
    if len({cell for row in grid for cell in row}) > 0.5 * len(grid) * len(grid[0]):
        return table_of(grid, edges)
    firsts = {cell: number for number, row in reversed(list(enumerate(grid))) for cell in row}
    rows = [
        [cell.text for cell in dict.fromkeys(row) if firsts[cell] == number and cell.text]
        for number, row in enumerate(grid)
    ]
    return Table([row for row in rows if row], "none", edges)


def _is_cut(rows: list[SpanRow], rules: list[Box]) -> bool:
    """Tells whether rules run through several spans, which then aren't cells."""
    upright = [rule for rule in rules[:2000] if rule.height > 20]
    cores = [span.box.grown(-2) for row in rows for span in row] if upright else []
    return sum(any(rule.meets(core) for rule in upright) for core in cores) > len(rows) / 3


def _keeps_to(rows: list[SpanRow], columns: list[Column]) -> bool:
    """Tells whether each span has one of the columns to itself."""
    places = [[overlapped(span, columns) for span in row] for row in rows]
    return (
        all(
            all(len(met) == 1 for met in row) and len({met[0] for met in row}) == len(row)
            for row in places
        )
        and max(map(len, rows)) >= len(columns) - 1
    )


def _is_entry(line: list[Glyph]) -> bool:
    """Tells a line of a table of contents or of an index from a table's row with leaders."""
    return bool(CONTENTS_ENTRY.search(text_of(line[-20:]))) and len(spans_of(line)) <= 3


def _unbroken(lines: list[list[Glyph]]) -> Iterator[list[Glyph]]:
    """Joins each line that ends in the middle of a word to the next."""
    whole: list[Glyph] = []
    for line in lines:
        if whole:
            line[0].spaced = False
        whole += line
        if whole[-1].text != "\x02":
            yield whole
            whole = []
    if whole:
        yield whole


def _line(glyphs: list[Glyph], drawing: Drawing) -> Line:
    first, last = glyphs[0], glyphs[-1]
    text = first.text + "".join(_space(a, b) + b.text for a, b in pairwise(glyphs))
    size = sorted(glyph.size for glyph in (first, glyphs[len(glyphs) // 2], last))[1]
    line = Line(text.strip(), size, first.y, last.y, first.box.left)
    is_short = len(re.findall(r"\s+", text)) < 6
    in_figure = is_short and _is_in_figure(around(glyph.box for glyph in glyphs), size, drawing)
    return replace(line, in_figure=in_figure or not first.upright)


def _space(before: Glyph, glyph: Glyph) -> str:
    if glyph.spaced:
        return "\t" if glyph.box.left - before.box.right > 2 * glyph.size else " "
    return ""


def _is_in_figure(box: Box, size: float, drawing: Drawing) -> bool:
    """Tells whether shapes such as bars, slices or curves lie close by, and not just behind."""
    reach = box.grown(3 * size)
    shapes = (*drawing.curves[:500], *(fill.box for fill in drawing.fills[:500]))
    return (
        sum(
            shape.meets(reach)
            and not shape.meets(box.grown(-0.3 * size))
            and min(shape.width, shape.height) > 0.6 * size
            for shape in shapes
        )
        > 1
    )
