"""Finds the tables whose cells are drawn, with pdfplumber's geometry."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

from lorakiln.corpus.formats.pdf.content.geometry import Box, around
from lorakiln.corpus.formats.pdf.content.glyphs import Glyph
from lorakiln.corpus.formats.pdf.layout.grid import Cell, Grid
from lorakiln.corpus.formats.pdf.layout.spans import is_number, rows_of, spans_of

_TOLERANCE = 3  # points
_MOST_CROSSINGS = 6000  # pdfplumber's time grows with their square
_MOST_RULES = 20_000
_LONGEST_CELL = 1500  # characters; a longer one is a frame around prose


def ruled_grids(glyphs: list[Glyph], rules: list[Box]) -> Iterator[tuple[Grid, list[float]]]:
    """Yields each table's cells, and the edges of its columns."""
    for boxes in _cell_boxes(rules):
        xs = sorted({x for box in boxes for x in (box.left, box.right)})
        ys = sorted({y for box in boxes for y in (box.bottom, box.top)})
        if len(xs) > 2 and len(xs) * len(ys) < 10 * _MOST_CROSSINGS:
            grid = _filled(boxes, xs, ys, glyphs)
            if _is_table(grid):
                few = len(grid) <= 3
                yield [part for row in grid for part in _unruled_rows(row, few)], [xs[0], xs[-1]]


def _cell_boxes(rules: list[Box]) -> list[list[Box]]:
    across = len({round(rule.top) for rule in rules if rule.width})
    if across < 2 or all(rule.width for rule in rules) or len(rules) > _MOST_RULES:
        return []
    from pdfplumber import table

    edges = table.merge_edges([_edge(rule) for rule in set(rules)], *[_TOLERANCE] * 4)
    edges = [edge for edge in edges if max(edge["width"], edge["height"]) > 2 * _TOLERANCE]
    level = [edge for edge in edges if edge["orientation"] == "h"]
    if len(level) * (len(edges) - len(level)) > 100 * _MOST_CROSSINGS:
        return []
    edges = table.merge_edges([*edges, *map(_edge, _open_sides(edges))], *[_TOLERANCE] * 4)
    crossings = table.edges_to_intersections(edges, _TOLERANCE, _TOLERANCE)
    cells = table.intersections_to_cells(crossings) if len(crossings) < _MOST_CROSSINGS else []
    return [[Box(*cell) for cell in group] for group in table.cells_to_tables(cells)]


def _edge(rule: Box) -> dict[str, Any]:
    """Returns a rule as pdfplumber has it. It only needs `top` to be the lesser."""
    sides = {"x0": rule.left, "x1": rule.right, "top": rule.bottom, "bottom": rule.top}
    sizes = {"width": rule.width, "height": rule.height}
    return sides | sizes | {"orientation": "h" if rule.width else "v"}


def _open_sides(edges: list[dict[str, Any]]) -> Iterator[Box]:
    """Yields the frame of each table that is ruled only inside."""
    boxes = [Box(edge["x0"], edge["top"], edge["x1"], edge["bottom"]) for edge in edges]
    level = [box for box in boxes if box.width]
    for upright in (box for box in boxes if not box.width):
        reach = upright.grown(_TOLERANCE)
        crossed = [
            b for b in level if b.meets(reach) and b.left < reach.left < reach.right < b.right
        ]
        if len(crossed) > 1:
            left, right = max(box.left for box in crossed), min(box.right for box in crossed)
            frame = around([upright, Box(left, upright.top, right, upright.top)])
            yield from (frame._replace(left=x, right=x) for x in (left, right))
            if all(upright.bottom + 6 < box.top < upright.top - 6 for box in crossed):
                yield from (frame._replace(bottom=y, top=y) for y in (frame.bottom, frame.top))


def _filled(boxes: list[Box], xs: list[float], ys: list[float], glyphs: list[Glyph]) -> Grid:
    """Returns the cells from the top down, without the rows and columns in which none starts."""
    grid = [[Cell() for _ in xs[1:]] for _ in ys[1:]]
    for box in sorted(boxes, key=lambda box: -box.width * box.height):
        rows = range(bisect_left(ys, box.bottom), bisect_left(ys, box.top))
        cell = Cell()
        for y, x in product(rows, range(bisect_left(xs, box.left), bisect_left(xs, box.right))):
            grid[y][x] = cell
    contents = defaultdict(list)
    for glyph in glyphs:
        across, up = glyph.centre
        if xs[0] <= across < xs[-1] and ys[0] <= up < ys[-1]:
            contents[grid[bisect_right(ys, up) - 1][bisect_right(xs, across) - 1]].append(glyph)
    for cell, inside in contents.items():
        cell.add(inside)
    columns = _distinct([list(column) for column in zip(*grid[::-1], strict=True)])
    return _distinct([list(row) for row in zip(*columns, strict=True)])


def _distinct(grid: Grid) -> Grid:
    """Drops the rows that say no more than a neighbour does."""
    kept: Grid = []
    for row in grid:
        cells, last = (
            {cell for cell in each if cell.text} for each in (row, kept[-1] if kept else [])
        )
        if last < cells and kept:
            kept[-1] = row
        elif not cells <= last:
            kept.append(row)
    return kept


def _is_table(grid: Grid) -> bool:
    """Tells a table from a chart, a frame, and a table with only some of its columns ruled."""
    cells = {cell for row in grid for cell in row}
    filled = [cell for cell in cells if cell.text]
    full_rows = sum(len({cell for cell in row if cell.text}) > 1 for row in grid)
    if not full_rows or len(filled) < len(cells) / 6:
        return False
    if any(len(cell.text) > _LONGEST_CELL for cell in filled):
        return False
    lines = [row for cell in filled for row in rows_of(spans_of(cell.glyphs))]
    split = [
        row
        for row in lines
        if sum(is_number(span.text) for span in row[1:]) and len(row[0].text) > 1
    ]
    return len(grid) > 1 and (len(split) < 3 or len(split) < len(grid) / 2)


def _unruled_rows(row: list[Cell], few_rules: bool) -> Grid:
    """Splits a band that holds several rows, with no rule between them."""
    spans = {span: cell for cell in dict.fromkeys(row) for span in spans_of(cell.glyphs)}
    lines = rows_of(spans)
    first = next((cell for cell in row if cell.text), None)
    figures = {cell for cell in row if cell is not first} - {
        cell for span, cell in spans.items() if not is_number(span.text)
    }
    starts = [
        index
        for index, line in enumerate(lines)
        if spans[line[0]] is first
        and not line[0].text[:1].islower()
        and any(spans[span] in figures or (few_rules and spans[span] is not first) for span in line)
    ]
    has_figures = any(cell.text for cell in figures)
    if len(starts) < (2 if has_figures else 4) or any(not g.upright for c in row for g in c.glyphs):
        return [row]
    parts = []
    for start, end in pairwise([0, *starts[1:], len(lines)]):
        cells = {cell: Cell() for cell in row}
        for span in (span for line in lines[start:end] for span in line):
            cells[spans[span]].add(span.glyphs)
        parts.append([cells[cell] for cell in row])
    return parts
