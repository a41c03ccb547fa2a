"""Finds the tables in a sheet, their headers, and the lines of text around them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from openpyxl.utils import get_column_letter

from lorakiln.formats.office import paragraph, table_row
from lorakiln.formats.xlsx.headers import (
    TALLEST,
    could_name,
    header_height,
    is_lone,
    names_anew,
    names_too_few,
)
from lorakiln.formats.xlsx.sheets import Sheet, SheetRow, SheetRows

_SPARSEST = 30  # places for each filled cell, past which a grid is nearly all bars
_LONGEST_NAME = 100


@dataclass
class _Table:
    header: list[SheetRow]
    body: list[SheetRow] = field(default_factory=list)


@dataclass
class Findings:
    """What writing a sheet finds out about its headers."""

    headers: set[str]
    """The lines that name columns, gathered from all sheets."""
    has_doubtful_header: bool = False


def sheet_blocks(rows: SheetRows, sheet: Sheet, findings: Findings) -> Iterator[str]:
    """Yields a sheet's paragraphs and tables as Markdown."""
    hidden = sorted(sheet.hidden_rows)  # they leave no gap
    shown = {number - bisect_left(hidden, number): row for number, row in rows.items()}
    for part in _apart(shown):
        yield from _blocks(part, sheet.header_row - bisect_left(hidden, sheet.header_row), findings)


def _apart(rows: SheetRows) -> list[SheetRows]:
    """Takes out each table that begins lower down beside another, past an empty column."""
    parts = [{number: dict(row) for number, row in rows.items()}]
    for band in _runs(rows):
        numbers = [number for number in band if not is_lone(rows[number])]
        spans = _runs(sorted({column for number in numbers for column in rows[number]}))
        span_of = {column: n for n, span in enumerate(spans) for column in span}
        beside: list[SheetRows] = [{} for _ in spans]
        for number in numbers:
            for column, cell in rows[number].items():
                beside[span_of[column]].setdefault(number, {})[column] = cell
        for part in beside[1:]:
            first, *below = part.values()
            has_figures = any(cell.is_number for row in below for cell in row.values())
            above = (rows[number] for number in numbers[:TALLEST] if number < min(part))
            is_lower = len(spans[0]) > 1 and not all(map(could_name, above))
            if is_lower and has_figures and len(first) > 1 and could_name(first):
                parts.append(part)
                for number, row in part.items():
                    for column in row:
                        del parts[0][number][column]
    return [{number: row for number, row in part.items() if row} for part in parts]


def _runs(numbers: Iterable[int]) -> list[list[int]]:
    """Groups ascending numbers into those that follow each other."""
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return [[number for _, number in run] for _, run in runs]


def _blocks(rows: SheetRows, header_row: int, findings: Findings) -> Iterator[str]:
    numbers, cells = list(rows), list(rows.values())
    table: _Table | None = None
    loose: list[SheetRow] = []  # lone cells, which may yet turn out to lie within the table
    position, is_parted = 0, False
    while position < len(cells):
        row = cells[position]
        is_parted |= numbers[position] - numbers[position - 1] > 1
        if is_lone(row) and not (_spans_columns(row, cells[position + 1 : position + 2])):
            if table and not is_parted and len(row) == 1:
                table.body.append(row)
            else:
                loose.append(row)
            position += 1
            continue
        height = 0
        if is_parted or not table:
            top = _top(numbers, cells, position)
            height = header_height(cells[top], [number == header_row for number in numbers[top]])
        if table and not (is_parted and _starts_anew(table, row, height)):
            table.body += [*loose, row]
            position += 1
        else:
            yield from _written(table, loose, findings)
            table = _Table(cells[position : position + height], [] if height else [row])
            position += max(height, 1)
        loose, is_parted = [], False
        if table.header and not table.body and position < len(cells):
            numbers[position - 1] = numbers[position] - 1  # a gap below a header ends nothing
    yield from _written(table, loose, findings)


def _top(numbers: list[int], cells: list[SheetRow], first: int) -> slice:
    """Returns the first rows of a table, enough to judge its header by, and none of the next."""
    last = min(first + TALLEST + 10, len(cells))
    for end in range(first + 2, last):
        if numbers[end] - numbers[end - 1] > 1 and not could_name(cells[end - 1]):
            return slice(first, end)
    return slice(first, last)


def _spans_columns(row: SheetRow, following: list[SheetRow]) -> bool:
    """Detects a merged cell that names some of the columns below it, and so is not their title."""
    return len(row) > 1 and any(min(below) < min(row) and not is_lone(below) for below in following)


def _starts_anew(table: _Table, row: SheetRow, height: int) -> bool:
    """Says whether a row after a gap begins another table, or only more rows of the same one."""
    earlier = [*table.header, *table.body[-10:]]
    if height:
        return not table.header or names_anew(row, earlier)
    return all(row.keys().isdisjoint(each) for each in earlier)


def _written(table: _Table | None, after: list[SheetRow], findings: Findings) -> Iterator[str]:
    if table:
        yield "\n".join(_lines(table, findings))
    yield from (paragraph(row[min(row)].text) for row in after)


def _lines(table: _Table, findings: Findings) -> Iterator[str]:
    body = [{min(row): row[min(row)]} if is_lone(row) else row for row in table.body]
    rows = [*table.header, *body]
    columns = sorted({column for row in rows for column in row})
    findings.has_doubtful_header |= bool(table.header) and names_too_few(table.header, columns)
    if len(rows) * len(columns) > _SPARSEST * sum(map(len, rows)):
        names = {c: " ".join(row[c].text for row in table.header if c in row) for c in columns}
        for row in body:
            named = (
                f"{names[c][:_LONGEST_NAME] or get_column_letter(c)}: {row[c].text}" for c in row
            )
            yield "- " + " ".join("; ".join(named).split())
        return
    for number, row in enumerate(rows):
        line = table_row(row[column].text if column in row else "" for column in columns)
        if number < len(table.header):
            findings.headers.add(line)
        yield line
