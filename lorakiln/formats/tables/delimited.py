"""Reads the rows of CSV and TSV, as programs, spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from lorakiln.formats import limits, suffix_of
from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.columns import Columns, check_header
from lorakiln.formats.tables.rows import Row, Values, check_distinct, column_name
from lorakiln.formats.text import check_text

_DELIMITERS = ",;\t|"
_WHOLE = re.compile(r"\d+\.0")
_HEADER_WITHIN = 50  # lines, from the first that is not blank
_QUOTING = 'put the whole cell in quotes, and write a quote inside it as ""'


@dataclass(frozen=True)
class _Header:
    names: list[str]
    delimiter: str
    end: int  # the number of lines up to and including the header
    is_widest: bool  # every row above it has fewer filled cells


def delimited_rows(uri: str, lines: Iterator[str], columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.ROW))
    blank, first = next(((n, line) for n, line in enumerate(lines) if line.strip()), (0, ""))
    if not first:
        return
    head = [first, *islice(lines, _HEADER_WITHIN - 1)]
    header = _header(head, columns, "\t" if suffix_of(uri) == ".tsv" else ",")
    wanted = {name: n for n, name in enumerate(header.names) if name in columns.wanted}
    body = chain(head[header.end :], lines)
    for start, source, cells in _records(body, header.delimiter, blank + header.end + 1):
        try:
            if row := _cells(source, cells, header):
                values = {name: row[n] if n < len(row) else None for name, n in wanted.items()}
                yield f"{uri}, line {start}", _with_whole_ids(values, columns)
        except ValueError as error:
            yield f"{uri}, line {start}", error


def _header(head: list[str], columns: Columns, usual: str) -> _Header:
    """Finds the first row that has the needed columns, trying each delimiter."""
    found = []
    for delimiter in dict.fromkeys(usual + _DELIMITERS):
        widest = 0
        reader = csv.reader(
            (f"{line}\n" for line in head), delimiter=delimiter, skipinitialspace=True
        )
        with suppress(csv.Error):
            for cells in reader:
                names = [column_name(cell) for cell in cells]
                while names and not names[-1]:
                    names.pop()
                width = sum(map(bool, names))
                found.append(_Header(names, delimiter, reader.line_num, width > widest))
                widest = max(widest, width)

    def distance(header: _Header) -> tuple[int, bool, int, int, int]:
        width, missing = sum(map(bool, header.names)), len(columns.missing(header.names))
        return missing + columns.lacks_id(header.names), width < 2, missing, header.end, -width

    # One cell that says "text" doesn't make a header of a row in the middle of a table.
    likely = [each for each in found if each.is_widest or not columns.lacks_id(each.names)]
    header = min(likely or found, key=distance)
    check_text("".join(header.names))
    check_header(header.names, columns)
    check_distinct(header.names, columns.wanted)
    return header


def _records(
    lines: Iterable[str], delimiter: str, number: int
) -> Iterator[tuple[int, list[str], list[str] | None]]:
    """Yields each row's first line number, its lines, and its cells (None if badly quoted)."""
    source: list[str] = []
    size = 0

    def feed() -> Iterator[str]:
        nonlocal size
        for line in lines:
            source.append(line)
            if (size := size + len(line) + 1) > limits.ROW + 1:
                raise limits.too_long(f"the row at line {number}, which may lack a closing quote,")
            yield f"{line}\n"

    reader = csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        yield number, source, cells
        number, source, size = number + len(source), [], 0


def _cells(source: list[str], cells: list[str] | None, header: _Header) -> list[str] | None:
    """Returns the checked cells, or None for a blank row or a repeated header."""
    width = len(header.names)
    # Many programs write tabs with no quoting at all, and then a quote is only a character.
    unquoted = header.delimiter == "\t" and all(line.count("\t") == width - 1 for line in source)
    if unquoted and cells is None and len(source) == 1:
        cells = source[0].split("\t")
    if len(source) > 1 and (cells is None or unquoted):
        raise FormatError(f"a quote is not closed, and hides {len(source)} lines; {_QUOTING}")
    if cells is None:
        raise FormatError(f"a quote is not closed, or text follows it; {_QUOTING}")
    cells = [check_text(cell).strip() for cell in cells]
    if any(cells[width:]):
        raise FormatError(f"it has more cells than the header's {width}; {_QUOTING}")
    if not any(cells) or all(
        column_name(a) == b for a, b in zip(cells, header.names, strict=False)
    ):
        return None
    return cells


def _with_whole_ids(values: Values, columns: Columns) -> Values:
    """Turns the id 7.0 back into 7, as a data frame saves it once its column has a gap."""
    for name in columns.ids:
        if _WHOLE.fullmatch(values.get(name) or ""):
            values[name] = values[name].removesuffix(".0")
    return values
