"""Finds the tables that only the alignment of their text shows."""

import re
from collections.abc import Iterator

from lorakiln.formats.pdf.layout.alignment import (
    Column,
    grouped,
    overlapped,
    placed,
)
from lorakiln.formats.pdf.layout.grid import (
    Grid,
    GridCell,
    header_of,
    is_key_value,
    numeric_columns,
)
from lorakiln.formats.pdf.layout.spans import SpanRow, is_drawn_by_column, is_number, span_of
from lorakiln.formats.pdf.layout.wrapping import wraps

_MARKER = re.compile(r"\W{1,2}|\(?(?:[\d.]+|[a-zA-Z]|[ivxIVX]+)[.)]|\[\w+\]|o")
_CURRENCY = ("$", "€", "£", "¥")
_MOST_COLUMNS = 60


def blocks(rows: list[SpanRow]) -> Iterator[list[SpanRow]]:
    """Yields the runs of rows that have several spans, with the short rows among them."""
    block: list[SpanRow] = []
    for row in map(_with_signs_joined, rows):
        if block and not _belongs(row, block):
            yield _trimmed(block)
            block = []
        if block or 1 < len(row) <= _MOST_COLUMNS:
            block.append(row)
    if block:
        yield _trimmed(block)


def unruled_grid(rows: list[SpanRow], columns: list[Column]) -> Grid | None:
    """Returns the cells, or None where the spans don't keep to the columns."""
    places = [list(placed(row, columns)) for row in rows]
    body = [met for row in places[1:] for _, met in row] or [met for _, met in places[0]]
    if len(columns) < 2 or sum(len(met) != 1 for met in body) > len(body) / 5:
        return None
    if len(rows) > 2 and not any(is_number(span.text) for span in rows[1][1:]):
        places[0] = grouped(rows[0], rows[1], columns) or places[0]
    grid: Grid = []

    for row, wrapped in zip(places, wraps(rows, columns), strict=True):
        if not wrapped:
            grid.append([GridCell() for _ in columns])
        for span, met in row:
            if not met:
                return None
            cell = grid[-1][met[0]].add(span.glyphs)
            if not wrapped and (len(row) > 1 or met[0] > 0):
                for index in met[1:]:
                    grid[-1][index] = cell
    return grid


def is_table(grid: Grid, rows: list[SpanRow]) -> bool:
    """Tells a table from a list, code, a formula, a chart's labels and a letterhead."""
    cells = {cell for row in grid for cell in row if cell.text}
    full = [row for row in grid if len({cell for cell in row if cell.text}) > 1]
    worded = sum(bool(re.search(r"[^\W\d]{2}|[\u3040-\u9fff]", cell.text)) for cell in cells)
    if len(full) < max(2, len(grid) / 2) or worded < 2 or len(cells) < len(grid) * len(grid[0]) / 4:
        return False
    if sum("=" in cell.text or "\u2208" in cell.text for cell in cells) > len(full) / 3:
        return False
    header, figures = header_of(grid), numeric_columns(grid[1:])
    if is_drawn_by_column(rows):
        return len(full) > 2 and bool(figures) and not is_key_value(grid)
    if all(glyph.style.monospaced for cell in cells for glyph in cell.glyphs):
        return header == "sure" and len(full) > 2
    if len(grid[0]) == 2:
        return header == "sure" and len(full) > 2
    if header == "none":
        return len(full) > 2 and len(figures) > 1 and not is_key_value(grid)
    return len(full) > 2 or header == "sure"


def looks_tabular(rows: list[SpanRow]) -> bool:
    """Tells whether figures stand in rows, so that losing their columns is worth a warning."""
    counts = [sum(is_number(span.text) for span in row) for row in rows if len(row) > 2]
    return sum(count > 1 for count in counts) >= max(3, len(rows) / 4)


def _with_signs_joined(row: SpanRow) -> SpanRow:
    """Joins a list's marker to its item, and a currency's sign to its amount."""
    joined = row[:1]
    for span in row[1:]:
        last = joined[-1]
        is_marker = len(row) == 2 and _MARKER.fullmatch(last.text)
        if is_marker or last.text in _CURRENCY or span.left - last.right < 0.25 * span.size:
            joined[-1] = span_of(last.glyphs + span.glyphs)
        else:
            joined.append(span)
    return joined


def _belongs(row: SpanRow, block: list[SpanRow]) -> bool:
    last, size = block[-1][0], max(block[-1][0].size, row[0].size)
    steps = [a[0].y - b[0].y for a, b in zip(block[-9:], block[-9:][1:], strict=False)]
    if last.y - row[0].y > (max(2.7 * size, 1.3 * max(steps)) if steps else 3.3 * size):
        return False
    if len(row) > _MOST_COLUMNS or size > (1.5 if steps else 1.3) * min(last.size, row[0].size):
        return False
    widest = max(block[-30:], key=len)
    met = [overlapped(span, [(each.left, each.right) for each in widest]) for span in row]
    if len(row) == 1:
        lone = all(len(each) == 1 for each in block[-8:]) and len(block) > 8
        return not lone and (len(met[0]) < 2 or (met[0][0] > 0 and not row[0].is_prose))
    return True


def _trimmed(block: list[SpanRow]) -> list[SpanRow]:
    """Drops the lone spans at the end, but for the wrapped lines of the last row."""
    end = max(number for number, row in enumerate(block) if len(row) > 1) + 1
    second = min(row[1].left for row in block if len(row) > 1)
    while end < len(block):
        span = block[end][0]
        is_close = block[end - 1][0].y - span.y < 1.5 * span.size
        if not is_close or not (span.right > second or span.text[:1].islower()):
            break
        end += 1
    return block[:end]
