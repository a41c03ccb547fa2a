"""Reads the rows of CSV and TSV, as programs, spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from lorakiln.formats import limits, suffix_of
from lorakiln.formats.converted import Converted
from lorakiln.formats.errors import FormatError, NoRowsError
from lorakiln.formats.office import paragraph, table_row
from lorakiln.formats.tables.columns import Columns, check_header
from lorakiln.formats.tables.rows import Row, Values, check_distinct, column_name
from lorakiln.formats.text import check_text

_DELIMITERS = ",;\t|"
_WHOLE = re.compile(r"\d+\.0")
_AMOUNT = re.compile(r"(?!(?:19|20)\d\d$)-?\d[\d.,]*")  # a year may name a column
_LONGEST_VALUE = 300  # characters; a longer cell is a text
_HEADER_WITHIN = 50  # lines, from the first that is not blank
_QUOTING = 'put the whole cell in quotes, and write a quote inside it as ""'


@dataclass(frozen=True)
class _Header:
    names: list[str]
    cells: list[str]  # the names as they are written
    delimiter: str
    end: int  # the number of lines up to and including the header
    is_widest: bool  # every row above it has fewer filled cells

    @property
    def has_names(self) -> bool:
        return not any(map(_AMOUNT.fullmatch, self.names))


class Delimited:
    """Finds a file's header, and then reads the rest once: as rows, or as a plain table."""

    def __init__(self, uri: str, lines: Iterator[str], columns: Columns) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.ROW))
        self._uri, self._lines, self._columns = uri, lines, columns
        self._blank, first = next(((n, x) for n, x in enumerate(lines) if x.strip()), (0, ""))
        self._head = [first, *islice(lines, _HEADER_WITHIN - 1)] if first else []
        self._found = _possible_headers(self._head, "\t" if suffix_of(uri) == ".tsv" else ",")

    def rows(self) -> Iterator[Row]:
        if not self._head:
            return
        columns, header = self._columns, _header(self._found, self._columns)
        check_text("".join(header.names))
        check_header(header.names, columns)
        check_distinct(header.names, columns.wanted)
        wanted = {name: n for n, name in enumerate(header.names) if name in columns.wanted}
        for start, source, cells in self._records(header):
            try:
                if row := _cells(source, cells, header):
                    values = {name: row[n] if n < len(row) else None for name, n in wanted.items()}
                    yield f"{self._uri}, line {start}", _with_whole_ids(values, columns)
            except ValueError as error:
                yield f"{self._uri}, line {start}", error

    def plain_table(self) -> Converted | None:
        """Returns a table of values as one text, like a sheet; None if rows may be documents."""
        if not self._head or not self._columns.missing(_header(self._found, self._columns).names):
            return None
        header = _plain_header(self._found)
        if header is None:
            return None
        head = [each for each in self._found if each.delimiter == header.delimiter]
        if _may_be_documents(header.names, head, self._columns):
            return None
        titles = [" ".join(each.cells).strip() for each in head if each.end < header.end]
        width, rows = len(header.names), [table_row(header.cells)]
        size = 0
        for start, source, cells in self._records(header):
            try:
                if row := _cells(source, cells, header):
                    rows.append(table_row(row[:width]))
            except ValueError as error:
                raise FormatError(f"line {start}: {error}") from None
            limits.check_size(size := size + sum(map(len, source)), limits.TEXT)
        if len(rows) == 1:
            raise NoRowsError("it has no rows")
        text = "\n\n".join([*map(paragraph, filter(None, titles)), "\n".join(rows)])
        return Converted("", check_text(text), frozenset(rows[:1] if header.has_names else ()))

    def _records(self, header: _Header) -> Iterator[tuple[int, list[str], list[str] | None]]:
        body = chain(self._head[header.end :], self._lines)
        return _records(body, header.delimiter, self._blank + header.end + 1)


def _possible_headers(head: list[str], usual: str) -> list[_Header]:
    """Returns each of the first rows, as each delimiter would split it."""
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
                written = cells[: len(names)]
                found.append(_Header(names, written, delimiter, reader.line_num, width > widest))
                widest = max(widest, width)
    return found


def _header(found: list[_Header], columns: Columns) -> _Header:
    """Returns the first row that has the needed columns, or else the nearest to that."""

    def distance(header: _Header) -> tuple[int, bool, int, int, int]:
        width, missing = sum(map(bool, header.names)), len(columns.missing(header.names))
        return missing + columns.lacks_id(header.names), width < 2, missing, header.end, -width

    # One cell that says "text" doesn't make a header of a row in the middle of a table.
    likely = [each for each in found if each.is_widest or not columns.lacks_id(each.names)]
    return min(likely or found, key=distance)


def _plain_header(found: list[_Header]) -> _Header | None:
    """Returns the row that is wider than any above it, and has most rows of its width below."""
    ranks = {}
    for number, row in enumerate(found):
        width, same = len(row.names), [e for e in found if e.delimiter == row.delimiter]
        above = max((len(each.names) for each in same if each.end < row.end), default=0)
        if width > max(1, above) and (above < 2 or row.has_names):
            below = sum(len(each.names) == width for each in same if each.end > row.end)
            ranks[number] = below, -row.end, width
    return found[max(ranks, key=ranks.__getitem__)] if ranks else None


def _may_be_documents(names: list[str], head: list[_Header], columns: Columns) -> bool:
    """Detects questions, ids with texts under another name, and numbered texts with no header."""
    has_id = not set(names).isdisjoint(columns.ids)
    has_texts = any(len(cell) > _LONGEST_VALUE for row in head for cell in row.cells)
    is_bare = len(set(names) - {*columns.ids, "title"}) < 2
    is_numbered = names[0].isdigit() and len(names) <= 3
    return "question" in names or (has_id and (has_texts or is_bare)) or is_numbered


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
