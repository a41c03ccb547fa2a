"""Finds the tables whose cells are drawn."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product

from lorakiln.formats.pdf.content.drawing import Drawing
from lorakiln.formats.pdf.content.geometry import Box, around
from lorakiln.formats.pdf.content.glyphs import Glyph, words_of
from lorakiln.formats.pdf.layout.bands import rows_in_band
from lorakiln.formats.pdf.layout.forms import FIELD
from lorakiln.formats.pdf.layout.grid import (
    Grid,
    GridCell,
    crowded_lines,
    has_figures,
    header_of,
)
from lorakiln.formats.pdf.layout.rules import cell_boxes
from lorakiln.formats.pdf.layout.spans import GlyphSpan, rows_of, spans_of

_MOST_PLACES = 50_000
_LONGEST_CELL = 1500  # characters; a longer one is a frame around prose


def ruled_grids(glyphs: list[Glyph], drawing: Drawing) -> Iterator[tuple[Grid, list[float]]]:
    """Yields each table's cells, and its left and right edges."""
    for boxes in cell_boxes(drawing.rules):
        xs = sorted({x for box in boxes for x in (box.left, box.right)})
        ys = sorted({y for box in boxes for y in (box.bottom, box.top)})
        if len(xs) < 3 or len(xs) * len(ys) > _MOST_PLACES:
            continue
        frame = around(boxes)
        words = words_of([glyph for glyph in glyphs if frame.holds(*glyph.centre)])
        if words and not _is_figure(boxes, xs, words, drawing.curves):
            grid = _filled(boxes, xs, ys, words)
            if has_figures(next((row for row in grid if any(cell.text for cell in row)), [])):
                grid.insert(0, _header_above(xs, ys[-1], glyphs))
            columns = _distinct([list(column) for column in zip(*grid, strict=True)])
            grid = _distinct([list(row) for row in zip(*columns, strict=True)])
            if _is_table(grid):
                grid = _without_caption(grid)
                rows = [row for band in grid for row in rows_in_band(band, len(grid) <= 3)]
                yield rows, [frame.left, frame.right]


def _is_figure(
    boxes: list[Box], xs: list[float], words: list[list[Glyph]], curves: list[Box]
) -> bool:
    """Tells a chart or a diagram by its holes, by curves over cells, or by rules through words."""
    frame = around(boxes)
    if sum(box.width * box.height for box in boxes) < 0.7 * frame.width * frame.height:
        return True

    def is_cut(box: Box) -> bool:
        crosses = bisect_left(xs, box.left) != bisect_left(xs, box.right)
        y = (box.bottom + box.top) / 2
        return crosses and not any(b.holds(box.left, y) and b.holds(box.right, y) for b in boxes)

    inside = [box for box in curves[:500] if around([box, frame.grown(1)]) == frame.grown(1)]
    plotted = [
        box for box in inside if min(box.width, box.height) > 10 and box.width < frame.width - 9
    ]
    cores = (around(Box(*g.centre, *g.centre) for g in word) for word in words)
    return (
        any(is_cut(box.grown(-4)) for box in plotted) or sum(map(is_cut, cores)) > len(words) / 30
    )


def _filled(boxes: list[Box], xs: list[float], ys: list[float], words: list[list[Glyph]]) -> Grid:
    grid = [[GridCell() for _ in xs[1:]] for _ in ys[1:]]
    for box in sorted(boxes, key=lambda box: -box.width * box.height):
        rows = range(bisect_left(ys, box.bottom), bisect_left(ys, box.top))
        cell = GridCell()
        for y, x in product(rows, range(bisect_left(xs, box.left), bisect_left(xs, box.right))):
            grid[y][x] = cell
    contents = defaultdict[GridCell, list[Glyph]](list)
    for word in words:
        across, up = word[len(word) // 2].centre
        contents[grid[bisect_right(ys[1:-1], up)][bisect_right(xs[1:-1], across)]] += word
    for cell, inside in contents.items():
        cell.add(inside)
    return grid[::-1]


def _header_above(xs: list[float], top: float, glyphs: list[Glyph]) -> list[GridCell]:
    """Returns the names that stand over the columns, outside the rules, or else blank cells."""
    cells, lines = [GridCell() for _ in xs[1:]], list[list[tuple[GlyphSpan, int]]]()
    near = (
        g for g in glyphs if top <= g.centre[1] < top + 5 * g.size and xs[0] < g.centre[0] < xs[-1]
    )
    for row in reversed(rows_of(spans_of(near, 0.5))):
        places = [
            (bisect_right(xs, span.left + 2), bisect_left(xs, span.right - 2)) for span in row
        ]
        fits = all(0 < first == last < len(xs) for first, last in places)
        if (
            not fits
            or row[0].y - top > 1.5 * row[0].size
            or len(row) < (2 if lines else len(xs) / 2)
        ):
            break
        lines.append([(span, first - 1) for span, (first, _) in zip(row, places, strict=True)])
        top = row[0].y
    for span, index in (pair for line in reversed(lines) for pair in line):
        cells[index].add(span.glyphs)
    return cells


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


def _without_caption(grid: Grid) -> Grid:
    while len(grid) > 2 and grid[0][0] is grid[0][-1]:
        caption = grid[0][0]
        grid = [[GridCell() if cell is caption else cell for cell in row] for row in grid]
        if not any(cell.text for cell in grid[0]):
            grid = grid[1:]
    return grid


def _is_table(grid: Grid) -> bool:
    """Tells a table from a bar chart, boxes, a frame, and a table with few of its columns ruled."""
    cells = {cell for row in grid for cell in row}
    filled = [cell for cell in cells if cell.text]
    counts = [len({cell for cell in row if cell.text}) for row in grid]
    if len(grid) < 2 or max(counts) < 2 or any(len(cell.text) > _LONGEST_CELL for cell in filled):
        return False
    if len(filled) < len(cells) / 2 and max(counts) <= len(grid[0]) / 2:
        return False
    if sum(count > 1 for count in counts) == 1 and any(len(cell.text) > 200 for cell in filled):
        return False
    places = Counter(cell for row in grid for cell in row)
    plain = sum(places[cell] == 1 for cell in filled)
    is_form = any(glyph.style is FIELD for cell in filled for glyph in cell.glyphs)
    if plain < places.total() / 5 and not is_form and header_of(grid) != "sure":
        return False
    return crowded_lines(grid) < len(grid) / 2
